"""The update of all Variables at once, against the formula applied to each."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like import _changes
from renom_like.cuda import _nvrtc
from renom_like.optimizer import _launches
from tests.support import assert_close, normal
from tests.test_optimizers import RULES, each_rule

SHAPES = [(), (0, 2), (3,), (2, 3, 2, 5), (2051,), (4, 6), (7, 5), (5, 4), (8,)]


def variables(shapes=SHAPES, dtype=np.float32):
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape) for shape in shapes]
    arrays = [
        np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1) if a.ndim == 4 else a for a in arrays
    ]
    return [rm.Variable(np.asarray(array), dtype=dtype) for array in arrays]


def strided_gradients():
    """The last are transposed, reversed with gaps, broadcast, and off the 16-byte grid."""
    on_device = (lambda a: rm.GPUValue(a)) if rm.is_cuda_active() else (lambda a: a)
    plain = [on_device(normal(*shape)) for shape in SHAPES[:-4]]
    row = on_device(normal(4))
    return [
        *plain,
        on_device(normal(6, 4)).T,
        on_device(normal(7, 10))[::-1, ::2],
        row._broadcast_to((5, 4)) if rm.is_cuda_active() else np.broadcast_to(row, (5, 4)),
        on_device(normal(9))[1:],
    ]


def apply(optimizer, weights, gradients, **more):
    optimizer._apply(
        [pair for pair in zip(weights, gradients, strict=True) if pair[1] is not None], **more
    )


@each_rule
def test_it_equals_the_formula_for_each_variable(make, reference, device):
    joint, single, weights, expected = make(), make(), variables(), variables()
    for step in range(3):
        gradients = strided_gradients()
        gradients[2] = gradients[2] if step else None  # so that its count is behind
        apply(joint, weights, gradients)
        with rm.use_cuda(False):
            for w, gradient in zip(expected, gradients, strict=True):
                if gradient is not None:
                    w.copy_from(w - single(rm.to_value(gradient), w))
    for pair in zip(weights, expected, strict=True):
        assert_close(*pair, 1e-6)


@pytest.mark.parametrize(("name", "items"), [("sgd", 1), ("adam", 2)])
def test_a_resnets_worth_of_tensors_is_one_launch(name, items, simulator, pool):
    weights, optimizer = variables([(2, 3)] * 161), RULES[name][0]()
    gradients = [rm.GPUValue(normal(3, 2)).T for _ in weights]
    apply(optimizer, weights, gradients)
    version = _changes.Version()
    version.watch([optimizer, *weights])
    with simulator.counting() as added:
        apply(optimizer, weights, gradients)
    assert added["kernel_launches"] == items and not version.changes
    assert not any(added[key] for key in ("synchronizations", "bytes_to_device", "allocations"))


def test_each_array_is_moved_once(simulator):
    (w,), optimizer = variables([(5000,)]), rm.Adam()
    apply(optimizer, [w], [gradient := rm.GPUValue(normal(5000))])
    with simulator.counting() as added:
        apply(optimizer, [w], [gradient])
        rm.cuDeviceSynchronize()
    assert 7 * 20_000 <= added["kernel_bytes"] < 1.5 * 7 * 20_000


@pytest.mark.parametrize("narrow", [np.float32, bfloat16])
def test_the_kernel_moves_16_bytes_at_a_time_and_spills_nothing(narrow, simulator):
    recipe = _launches.Recipe(rm.Adam._formula, 2, rm.Adam._corrections)
    types = np.dtype(np.float32), np.dtype(narrow)
    source = _launches._specialised("update", _launches.FEW_WORDS, *types, recipe).source

    def compiled(*options):
        return _nvrtc.Program(source, "update.cu", [*options, "--std=c++17", "-default-device"])

    ptx = compiled("--gpu-architecture=compute_90").image().decode()
    # Weights, two slots and a gradient or a total; with 16 bits, twice that and one more.
    for kind in ("ld", "st"):
        assert len(re.findall(rf"\b{kind}\.global\S*\.v4\.[fu]32", ptx)) >= (
            9 if narrow is bfloat16 else 4
        )
    log = compiled("--gpu-architecture=sm_90", "--ptxas-options=-v").log()
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log


def clipped(gradients, name, most):
    if name == "_clipvalue":
        return [np.clip(each, -most, most) for each in gradients]
    norms = np.array([np.linalg.norm(each.ravel()) for each in gradients])
    norms = norms if name == "_clipnorm" else np.full(len(norms), np.linalg.norm(norms))
    return [each * min(1, most / norm) for each, norm in zip(gradients, norms, strict=True)]


@pytest.mark.parametrize("name", ["_clipvalue", "_clipnorm", "_global_clipnorm"])
def test_decay_accumulation_and_clipping_over_several_launches(name, device, monkeypatch):
    """As with a driver before CUDA 12.1, whose parameters are small."""
    monkeypatch.setattr(_launches, "_most_words", lambda device: _launches.FEW_WORDS)
    weights = variables([(2,)] * 55 + [(2500,)])
    optimizer = rm.Sgd(1, 0, gradient_accumulation_steps=2)
    setattr(optimizer, name, 0.75)
    weights[-1].weight_decay = 0.5
    for _ in range(2):
        before = [np.array(w) for w in weights]
        batches = [[normal(*w.shape) for w in weights] for _ in range(2)]
        means = [(a + b) / 2 for a, b in zip(*batches, strict=True)]
        means[0], batches[1][0] = batches[0][0] / 2, None
        means[-1] += 0.5 * before[-1]
        for batch in batches:
            apply(optimizer, weights, batch, is_raw=True)
        for w, old, step in zip(weights, before, clipped(means, name, 0.75), strict=True):
            assert_close(w, old - step, 1e-6)


def test_waiting_gradients_follow_a_switch_of_device_and_a_freeze(gpu):
    layer = rm.Dense(1, input_size=1, ignore_bias=True)
    layer.set_weights([np.zeros((1, 1))])
    optimizer, w = rm.Sgd(1, 0, gradient_accumulation_steps=2), layer.params.w
    for value, on_gpu in [(1, True), (3, False), (4, False), (8, True), (64, True)]:
        with rm.use_cuda(on_gpu):
            apply(optimizer, [w], [np.full((1, 1), value, np.float32)])
    layer.trainable = False
    apply(optimizer, [], [])
    layer.trainable = True
    for _ in range(2):
        apply(optimizer, [w], [np.ones((1, 1), np.float32)])
    assert float(w) == -2 - 6 - 1


@pytest.mark.full
def test_weights_of_several_types_in_one_update(device):
    types = [np.float32, np.float64, np.float16, bfloat16]
    weights = [rm.Variable(np.full(19, 2), dtype=each) for each in types]
    apply(rm.Sgd(0.5, 0), weights, [np.ones(19, each) for each in types])
    assert [(w.dtype, set(np.array(w).tolist())) for w in weights] == [(t, {1.5}) for t in types]


def test_the_phase_tells_accumulating_from_applying():
    optimizer, (w,), phases = rm.Adam(gradient_accumulation_steps=3), variables([(2,)]), []
    for _ in range(6):
        phases.append(optimizer._phase())
        apply(optimizer, [w], [normal(2)])
    assert phases[:3] == phases[3:] and phases[0] == phases[1] != phases[2]
    assert len({*phases, rm.Adam()._phase()}) == 3

    class Own(rm.Adam):
        def _get_gpu(self, dy, node):
            return dy

    assert Own()._phase() is None is rm.Optimizer()._phase()


def test_what_a_prepared_step_is_told_of(gpu):
    optimizer, (w,) = rm.Adam(), variables([(2,)])
    apply(optimizer, [w], [normal(2)])

    version = _changes.Version()
    version.watch([optimizer, w, rm.config])

    def is_noted(change):
        before = version.changes
        change()
        return version.changes != before

    assert not is_noted(lambda: setattr(optimizer, "learning_rate", 0.5))
    assert not is_noted(lambda: apply(optimizer, [w], [normal(2)]))
    assert is_noted(lambda: optimizer._restore([w], *optimizer._export([w])))
    assert is_noted(optimizer.reset)
    assert is_noted(lambda: setattr(w, "weight_decay", 0.5))
    assert is_noted(lambda: setattr(rm.config, "allow_tf32", True))
