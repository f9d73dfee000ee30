"""The product's graphs and its choice of engines, judged by the real cuDNN.

A plan shows that cuDNN accepts a problem and how it reads it, but nothing of results or speed.
"""

import itertools
from unittest import mock

import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy as np
import pytest

from renom_like import config
from renom_like._window import Window
from renom_like.cuda import _convolution, _convolution_graphs, _cudnn_graph
from renom_like.errors import CudaError
from tests.cudasim.planner.devices import DEVICES

from .isolation import isolated

DIRECTIONS = ("FORWARD", "BACKWARD_DATA", "BACKWARD_FILTER")
TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}


def layer(x, w, y, stride=1, before=0, after=None, dilation=1):
    """The output's shape is written out, so that cuDNN judges numbers that are not ours."""
    after = before if after is None else after
    geometry = {"stride": stride, "before": before, "after": after, "dilation": dilation}
    per_axis = {key: np.broadcast_to(value, len(x) - 2).tolist() for key, value in geometry.items()}
    return {"shapes": [x, w, y], **per_axis}


LAYERS = {
    "3x3": layer([32, 64, 56, 48], [128, 64, 3, 3], [32, 128, 56, 48], before=1),
    "one channel": layer([16, 1, 28, 28], [32, 1, 3, 3], [16, 32, 26, 26]),
    "one filter": layer([4, 6, 9, 7], [1, 6, 3, 2], [4, 1, 7, 6]),
    "stem": layer([8, 3, 224, 224], [64, 3, 7, 7], [8, 64, 112, 112], stride=2, before=3),
    "1x1": layer([8, 64, 7, 7], [16, 64, 1, 1], [8, 16, 4, 4], stride=2),
    "one pixel": layer([5, 8, 1, 1], [16, 8, 1, 1], [5, 16, 1, 1]),
    "one row": layer([1, 3, 1, 9], [5, 3, 1, 3], [1, 5, 1, 7]),
    "one output": layer([2, 3, 5, 4], [7, 3, 5, 4], [2, 7, 1, 1]),
    "all ones": layer([1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]),
    "unequal axes": layer(
        [2, 5, 17, 19], [7, 5, 3, 2], [2, 7, 8, 7], stride=(2, 3), before=(1, 2), dilation=(2, 4)
    ),
    "uneven padding": layer([4, 8, 8, 8], [8, 8, 3, 3], [4, 8, 4, 4], stride=2, after=1),
    "padding past the filter": layer([4, 8, 8, 8], [8, 8, 1, 1], [4, 8, 14, 14], before=3),
    "groups": layer([4, 12, 9, 9], [18, 4, 3, 3], [4, 18, 7, 7]),
    "depthwise": layer([4, 16, 9, 9], [16, 1, 3, 3], [4, 16, 9, 9], before=1),
    "1-D": layer([4, 6, 50], [10, 6, 5], [4, 10, 24], stride=2, before=3, dilation=2),
    "3-D": layer([2, 8, 6, 9, 11], [16, 8, 3, 2, 3], [2, 16, 6, 4, 9], (1, 2, 1), (1, 0, 0)),
    "3-D, one channel": layer([2, 1, 6, 7, 8], [4, 1, 3, 3, 3], [2, 4, 4, 5, 6]),
}


def cases(layers, dtypes, flips=(True,), deterministic=(False,), allow_tf32=(False,)):
    keys = ("layer", "dtype", "direction", "flip", "deterministic", "allow_tf32")
    choices = itertools.product(layers, dtypes, DIRECTIONS, flips, deterministic, allow_tf32)
    found = [dict(zip(keys, choice, strict=True)) for choice in choices]
    return [case for case in found if case["dtype"] == "float32" or not case["allow_tf32"]]


def problem_of(case):
    given = LAYERS[case["layer"]]
    shapes = tuple(map(tuple, given["shapes"]))
    geometry = (tuple(given[key]) for key in ("stride", "before", "after", "dilation"))
    dtype = np.dtype(case["dtype"])
    with config.using(deterministic=case["deterministic"], allow_tf32=case["allow_tf32"]):
        refused = _cudnn_graph.refused_notes(dtype)
    return _convolution_graphs.Problem(
        getattr(_convolution_graphs, case["direction"]),
        dtype,
        shapes,
        Window(shapes[1][2:], *geometry),
        case["flip"],
        refused,
        tuple(case.get("epilogue", ())),
    )


def plan_each(device, wanted):
    """For each case, what cuDNN says of the product's first plan, or why there is none."""
    from . import deviceless

    handle = deviceless.handle_for(device)

    def answer(problem):
        try:
            plan = next(problem.plans(handle), None)
        except CudaError as error:
            return {"error": str(error)}
        if plan is None:
            return {"error": "no engine"}
        return {
            "notes": deviceless.notes_of(plan),
            "behavior": deviceless.notes_of(plan, "BEHAVIOR"),
            **deviceless.echo(plan)["operationGraph"],
        }

    return [answer(problem_of(case)) for case in wanted]


def intended(case):
    """The convolution that a case means, in the words of `understood`."""
    given = LAYERS[case["layer"]]
    front = len(given["stride"]) == 1  # one axis is given to cuDNN as one row
    meant = {
        "operation": f"CUDNN_BACKEND_OPERATION_CONVOLUTION_{case['direction']}_DESCRIPTOR",
        "mode": "CUDNN_CONVOLUTION" if case["flip"] else "CUDNN_CROSS_CORRELATION",
        "arithmetic": "CUDNN_DATA_DOUBLE" if case["dtype"] == "float64" else "CUDNN_DATA_FLOAT",
        "scales": [1, 0],
        **{key: [1] * front + given[key] for key in ("stride", "dilation")},
        **{key: [0] * front + given[key] for key in ("before", "after")},
    }
    for position, (name, shape) in enumerate(zip("XWY", given["shapes"], strict=True)):
        batch, channels, *sizes = shape[:2] + [1] * front + shape[2:]
        stored = np.moveaxis(np.empty((batch, *sizes, channels), np.uint8), -1, 1)
        data_type = f"CUDNN_DATA_{TYPES[case['dtype']]}"
        meant[name] = [str(position + 1), data_type, list(stored.shape), list(stored.strides)]
    return meant


def understood(answer):
    [node] = answer["nodes"]
    tensors = {tensor["name"]: tensor for tensor in answer["tensors"]}
    read = {
        "arithmetic": node["mathPrec"],
        "scales": [node["alpha"], node["beta"]],
        "before": node.get("pad") or node["pad_lower"],
        "after": node.get("pad") or node["pad_upper"],
        **{key: node[key] for key in ("operation", "mode", "stride", "dilation")},
    }
    for name in "XWY":
        tensor = tensors[node.get(name) or node[f"d{name}"]]
        read[name] = [tensor[key] for key in ("name", "dataType", "dim", "stride")]
    return read


def faults_of(case, answer):
    if "error" in answer:
        return [answer["error"]]
    meant, read = intended(case), understood(answer)
    faults = [f"{key} is {read[key]}, not {meant[key]}" for key in meant if read[key] != meant[key]]
    banned = {"DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"}
    if case["dtype"] == "float32" and not case["allow_tf32"]:
        banned |= {"TENSOR_CORE", "WINOGRAD"}
    if case["deterministic"]:
        banned.add("NONDETERMINISTIC")
    return faults + sorted(banned.intersection(answer["notes"]))


def judge(device, wanted):
    """The notes of each case's engine, if no case has a fault."""
    answers = isolated(plan_each, device, wanted)
    judged = [(case, faults_of(case, answer)) for case, answer in zip(wanted, answers, strict=True)]
    assert [(case, faults) for case, faults in judged if faults] == []
    return [answer["notes"] for answer in answers]


@pytest.mark.parametrize("device", DEVICES)
def test_each_layer_and_each_setting_gets_a_fitting_plan(device):
    # Depthwise engines are compiled while planning, which takes seconds.
    wanted = cases([name for name in LAYERS if name != "depthwise"], ["float32"])
    wanted += cases(["3x3"], TYPES, (True, False), (False, True), (False, True))
    for case, notes in zip(wanted, judge(device, wanted), strict=True):
        if case["layer"] == "3x3" and (case["allow_tf32"] or "16" in case["dtype"]):
            assert "TENSOR_CORE" in notes, f"the filters leave only slow engines for {case}"


@pytest.mark.full
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("device", DEVICES)
def test_the_whole_matrix_gets_fitting_plans(device, dtype):
    judge(device, cases(LAYERS, [dtype], (True, False), (False, True), (False, True)))


EPILOGUES = [["bias"], ["bias", "relu"], ["addend", "bias"], ["addend", "bias", "relu"]]


def as_the_product_flips(layers, dtypes):
    """Cases of ReNom's layers, whose narrow filters a copy has flipped."""
    return [
        case | {"flip": not _convolution._we_flip(problem.shapes[1], problem.dtype)}
        for case in cases(layers, dtypes)
        for problem in [problem_of(case)]
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_each_epilogue_gets_an_engine_that_needs_no_compiling(device):
    layers = ["3x3", "one channel", "stem", "1x1", "uneven padding", "1-D", "3-D"]
    wanted = [
        case | {"epilogue": epilogue}
        for case in as_the_product_flips(layers, ["float32", "float16", "bfloat16"])
        for epilogue in EPILOGUES
        if case["direction"] == "FORWARD"
    ]
    answers = isolated(plan_each, device, wanted)
    assert [case for case, answer in zip(wanted, answers, strict=True) if "error" in answer] == []
    for case, answer in zip(wanted, answers, strict=True):
        assert len(answer["nodes"]) == 1 + len(case["epilogue"])
        assert ("TENSOR_CORE" in answer["notes"]) == ("16" in case["dtype"]), case
        assert "RUNTIME_COMPILATION" not in answer["behavior"]


@pytest.mark.parametrize("device", DEVICES)
def test_an_epilogue_does_not_take_the_place_of_a_better_convolution(device):
    """cuDNN's engines for depthwise filters have no epilogue, and float64 has only fallbacks."""
    wanted = [cases(["depthwise"], ["float32"]), cases(["depthwise"], ["bfloat16"])]
    wanted.append(cases(["3x3"], ["float64"]))
    answers = isolated(plan_each, device, [each[0] | {"epilogue": ["bias"]} for each in wanted])
    assert answers == [{"error": "no engine"}] * 3


@pytest.mark.parametrize("device", DEVICES)
def test_three_channels_in_16_bits_reach_tensor_cores(device):
    for notes in judge(device, as_the_product_flips(["stem"], ["float16", "bfloat16"])):
        assert "TENSOR_CORE" in notes


def plan_with_planted_mistakes():
    """The faults found in the product with each of four mistakes."""
    large = cases(["3x3"], ["float32"])
    swapped = _convolution_graphs.FORWARD._replace(
        alpha=_convolution_graphs.FORWARD.beta, beta=_convolution_graphs.FORWARD.alpha
    )
    mistakes = {
        "no filter": mock.patch.object(_cudnn_graph, "_notes", lambda engine: ()),
        "swapped": mock.patch.object(_convolution_graphs, "FORWARD", swapped),
        "layout": mock.patch("renom_like._layout.channels_last", lambda rank: tuple(range(rank))),
        "size": mock.patch.dict(LAYERS["3x3"], before=[0, 0], after=[0, 0]),
    }
    found = {}
    for name, mistake in mistakes.items():
        with mistake:
            found[name] = list(map(faults_of, large, plan_each("H100", large)))
    return found


def test_planted_mistakes_are_each_found():
    found = isolated(plan_with_planted_mistakes)
    assert ["TENSOR_CORE"] in found["no filter"]
    assert found["swapped"] == [["scales is [0.0, 1.0], not [1, 0]"], [], []]
    assert [[fault[0] for fault in faults] for faults in found["layout"]] == [["X", "W", "Y"]] * 3
    for [fault] in found["size"]:
        assert fault.startswith("cuDNN: cudnnBackendFinalize failed with CUDNN_STATUS_BAD_PARAM")
