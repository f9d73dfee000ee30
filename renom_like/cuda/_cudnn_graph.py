"""Turns a graph of cuDNN operations into a plan, and runs it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, _layout, config
from renom_like._layout import Shape
from renom_like.cuda import _constants as c
from renom_like.cuda._array import DeviceArray
from renom_like.cuda._cudnn import Descriptor, Handle
from renom_like.cuda._device import Device
from renom_like.cuda._routes import concerns_one_engine, is_unsupported
from renom_like.errors import CudaError, OutOfMemoryError

DATA_TYPES = _dtypes.ByType(
    {
        _dtypes.FLOAT16: c.CUDNN_DATA_HALF,
        "bfloat16": c.CUDNN_DATA_BFLOAT16,
        _dtypes.FLOAT32: c.CUDNN_DATA_FLOAT,
        _dtypes.FLOAT64: c.CUDNN_DATA_DOUBLE,
    }
)
# No engine asks for more alignment than this.
ALIGNMENT = 16
# Room for an engine's notes of one kind; cuDNN 9.29 knows 11 numerical ones.
_MOST_NOTES = 64


def integers(*values: int) -> tuple[int, Sequence[int]]:
    return c.CUDNN_TYPE_INT64, values


def descriptors(*values: Descriptor) -> tuple[int, Sequence[Descriptor]]:
    return c.CUDNN_TYPE_BACKEND_DESCRIPTOR, values


def tensor(position: int, shape: Shape, dtype: np.dtype, virtual: bool = False) -> Descriptor:
    """The channels-last array at `position` among the arguments of `Plan.run`.

    A `virtual` one only joins two operations. Its position is one that no argument has.
    """
    strides = _layout.dense_strides(shape, _layout.channels_last(len(shape)))
    return Descriptor(
        c.CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        {
            c.CUDNN_ATTR_TENSOR_UNIQUE_ID: integers(position + 1),
            c.CUDNN_ATTR_TENSOR_DATA_TYPE: (c.CUDNN_TYPE_DATA_TYPE, [DATA_TYPES[dtype]]),
            c.CUDNN_ATTR_TENSOR_DIMENSIONS: integers(*shape),
            c.CUDNN_ATTR_TENSOR_STRIDES: integers(*strides),
            c.CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT: integers(ALIGNMENT),
            c.CUDNN_ATTR_TENSOR_IS_VIRTUAL: (c.CUDNN_TYPE_BOOLEAN, [virtual]),
        },
    )


def pointwise(x: Descriptor, term: Descriptor | None, y: Descriptor, real: np.dtype) -> Descriptor:
    """The operation y = x + term or, with no term, y = ReLU(x)."""
    mode = c.CUDNN_POINTWISE_RELU_FWD if term is None else c.CUDNN_POINTWISE_ADD
    function: dict[int, tuple[int, Sequence[Any]]] = {
        c.CUDNN_ATTR_POINTWISE_MODE: (c.CUDNN_TYPE_POINTWISE_MODE, [mode]),
        c.CUDNN_ATTR_POINTWISE_MATH_PREC: (c.CUDNN_TYPE_DATA_TYPE, [DATA_TYPES[real]]),
    }
    ends = {
        c.CUDNN_ATTR_OPERATION_POINTWISE_XDESC: descriptors(x),
        c.CUDNN_ATTR_OPERATION_POINTWISE_YDESC: descriptors(y),
    }
    if term is None:
        keep_nan = c.CUDNN_TYPE_NAN_PROPOGATION, [c.CUDNN_PROPAGATE_NAN]
        function[c.CUDNN_ATTR_POINTWISE_NAN_PROPAGATION] = keep_nan
    else:
        ends[c.CUDNN_ATTR_OPERATION_POINTWISE_BDESC] = descriptors(term)
    described = descriptors(Descriptor(c.CUDNN_BACKEND_POINTWISE_DESCRIPTOR, function))
    return Descriptor(
        c.CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
        {c.CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR: described, **ends},
    )


def refused_notes(dtype: np.dtype) -> frozenset[int]:
    """The numerical notes that rule an engine out under the present settings."""
    notes = {
        c.CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        c.CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    }
    if dtype == _dtypes.FLOAT32 and not config.allow_tf32:
        # Only engines with this note use TF32: PyTorch filters by it too, in Conv_v8.cpp.
        notes.add(c.CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
        # These can be off by over 1e-5 (Theano/Theano#5932 allows one 1e-4).
        notes.add(c.CUDNN_NUMERICAL_NOTE_WINOGRAD)
    if config.deterministic:
        notes.add(c.CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
    return frozenset(notes)


class Choice(NamedTuple):
    """Which engines may run a graph: those with none of the `refused` notes and all the `needed`.

    With `only_fast`, neither the fallback engines nor those that compile while they plan.
    """

    refused: frozenset[int]
    needed: frozenset[int] = frozenset()
    only_fast: bool = False


class Plan(NamedTuple):
    """One engine's way to run a graph. `position` is its place in the heuristics' lists."""

    descriptor: Descriptor
    workspace_size: int
    position: int
    engine: int

    def run(self, device: Device, arrays: Sequence[DeviceArray]) -> None:
        """The caller holds the device's lock."""
        workspace = device.pool.workspace(self.workspace_size)
        # A pack may be destroyed once its call has returned, as in cudnn-frontend's plans.h.
        pack = Descriptor(
            c.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            {
                c.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS: integers(*range(1, len(arrays) + 1)),
                c.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS: (
                    c.CUDNN_TYPE_VOID_PTR,
                    [array._ptr for array in arrays],
                ),
                c.CUDNN_ATTR_VARIANT_PACK_WORKSPACE: (c.CUDNN_TYPE_VOID_PTR, [workspace.address]),
            },
        )
        device.pool.retrying(lambda: device.cudnn.execute(self.descriptor, pack))


def plans(
    handle: Handle,
    operations: Sequence[Descriptor],
    choice: Choice,
    position: int | None = None,
    compile_later: bool = True,
) -> Iterator[Plan]:
    """The plans for a graph, from the one that cuDNN expects to be the fastest.

    A `position` asks for that plan alone. Without `compile_later`, an engine that compiles while it
    plans, which takes seconds, is left out unless it comes first.
    """
    graph = Descriptor(
        c.CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        {
            c.CUDNN_ATTR_OPERATIONGRAPH_OPS: descriptors(*operations),
            c.CUDNN_ATTR_OPERATIONGRAPH_HANDLE: (c.CUDNN_TYPE_HANDLE, [handle]),
        },
    )
    failures: list[CudaError] = []
    # Mode A knows no engine for some graphs, those in float64 among them.
    modes = (c.CUDNN_HEUR_MODE_A, c.CUDNN_HEUR_MODE_FALLBACK)[: 1 if choice.only_fast else 2]
    configurations = (each for mode in modes for each in _configurations(graph, mode))
    may_compile = not choice.only_fast
    for place, configuration in enumerate(configurations):
        try:
            if position in (None, place) and _is_allowed(configuration, choice, may_compile):
                yield _plan(handle, configuration, place)
                may_compile &= compile_later
        except CudaError as error:
            if not concerns_one_engine(error):
                raise
            if not is_unsupported(error):
                failures.append(error.with_traceback(None))
    if failures:  # more telling than that there is no engine
        raise failures.pop(0)


def another_may_work(error: CudaError) -> bool:
    """`concerns_one_engine` for a plan that failed to run, perhaps for want of its workspace."""
    return isinstance(error, OutOfMemoryError) or concerns_one_engine(error)


def _configurations(graph: Descriptor, mode: int) -> list[Descriptor]:
    try:
        heuristics = Descriptor(
            c.CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
            {
                c.CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH: descriptors(graph),
                c.CUDNN_ATTR_ENGINEHEUR_MODE: (c.CUDNN_TYPE_HEUR_MODE, [mode]),
            },
        )
        results = c.CUDNN_ATTR_ENGINEHEUR_RESULTS
        count = heuristics.count(results, c.CUDNN_TYPE_BACKEND_DESCRIPTOR)
        kind = c.CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
        return heuristics.descriptors(results, kind, count) if count else []
    except CudaError as error:
        if mode == c.CUDNN_HEUR_MODE_FALLBACK or not concerns_one_engine(error):
            raise
        return []


def _engine(configuration: Descriptor) -> Descriptor:
    kind = c.CUDNN_BACKEND_ENGINE_DESCRIPTOR
    return configuration.descriptors(c.CUDNN_ATTR_ENGINECFG_ENGINE, kind, 1)[0]


def _notes(engine: Descriptor) -> Sequence[int]:
    return engine.numbers(
        c.CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, c.CUDNN_TYPE_NUMERICAL_NOTE, _MOST_NOTES
    )


def _is_allowed(configuration: Descriptor, choice: Choice, may_compile: bool) -> bool:
    engine = _engine(configuration)
    notes = _notes(engine)
    if not choice.refused.isdisjoint(notes) or not choice.needed.issubset(notes):
        return False
    return may_compile or c.CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION not in engine.numbers(
        c.CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, c.CUDNN_TYPE_BEHAVIOR_NOTE, _MOST_NOTES
    )


def _plan(handle: Handle, configuration: Descriptor, position: int) -> Plan:
    plan = Descriptor(
        c.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
        {
            c.CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG: descriptors(configuration),
            c.CUDNN_ATTR_EXECUTION_PLAN_HANDLE: (c.CUDNN_TYPE_HANDLE, [handle]),
        },
    )
    (size,) = plan.numbers(c.CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, c.CUDNN_TYPE_INT64, 1)
    (index,) = _engine(configuration).numbers(
        c.CUDNN_ATTR_ENGINE_GLOBAL_INDEX, c.CUDNN_TYPE_INT64, 1
    )
    return Plan(plan, size, position, index)
