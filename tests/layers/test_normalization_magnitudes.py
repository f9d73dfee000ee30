"""Normalisations give float64's values and gradients where float32 cannot hold the squares."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.core._op import constant
from renom_like.layers._fused_batch_norm import FusedBatchNorm, Norm
from renom_like.layers._masked_statistics import standardized_where
from renom_like.layers._standardize import Running, Standardize

SHAPE = (3, 4, 2, 4)
SCALES = [1e-30, 1e-21, 1.0, 1e19, 1e30]
MASK = (np.arange(24) % 3 > 0).reshape(3, 1, 2, 4)


def fused(x, epsilon):
    w = rm.Node(np.ones((1, 4, 1, 1)), x.dtype)
    return FusedBatchNorm([x, w, *[None] * 4], (Norm(epsilon),), True)


def masked(x):
    def track(device, count):
        arrays = (rm.Node(np.zeros((1, 4, 1, 1)), x.dtype)._for_writing(device) for _ in "mv")
        return Running(*arrays, 0.5, 0.5, 0.5)

    return standardized_where(x, None, None, constant(MASK), (0, 2, 3), 0.0, track)


NORMS = {
    "columns": lambda x: Standardize(x, None, None, (0, 2, 3), 1e-5),
    "rows": lambda x: Standardize(x, None, None, (1, 2, 3), margin=1e-5),
    "no epsilon": lambda x: Standardize(x, None, None, (1, 2, 3)),
    "fused": lambda x: fused(x, 1e-5),
    "fused, no epsilon": lambda x: fused(x, 0.0),
    "masked": masked,
    "lrn": lambda x: rm.lrn(x, n=3, b=0.5),
    "lrn, no k": lambda x: rm.lrn(x, n=3, k=0, a=1, b=0.6),
    "std": lambda x: x.std(axis=(0, 2, 3), keepdims=True),
}


def results(function, x, dy, dtype):
    x = rm.Variable(x, dtype=dtype)
    y = function(x)
    gradient = y.grad(dy[tuple(map(slice, y.shape))]).get(x)
    return y.as_ndarray(), gradient.as_ndarray()


@pytest.mark.parametrize("name", NORMS)
def test_values_and_gradients(name, device):
    x, dy = np.random.default_rng(0).normal(size=(2, *SHAPE))
    for scale in SCALES:
        values = (x * scale).astype(np.float32)
        found = results(NORMS[name], values, dy, np.float32)
        with rm.use_cuda(False):
            expected = results(NORMS[name], values, dy, np.float64)
        for ours, exact in zip(found, expected, strict=True):
            assert ours.dtype == np.float32
            assert np.isfinite(exact).all()
            np.testing.assert_allclose(ours, exact, rtol=0, atol=2e-5 * abs(exact).max())


@pytest.mark.parametrize("capture", [False, "auto"])
def test_a_running_variance_that_overflows_shows(capture, device):
    x = np.random.default_rng(0).normal(size=(8, 4))
    losses = []
    for scale in (1e3, 1e25):
        rm.set_renom_seed(0)
        model = rm.Sequential([rm.BatchNormalize(), rm.Relu()])
        model.compile("sgd", "mse", capture=capture)
        losses.append(model.train_on_batch(x * scale, x))
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert np.isnan(model.l0._mov_std.as_ndarray()).all()


def test_a_variance_keeps_no_array_of_float64(device):
    x = rm.Variable(np.ones((4, 8)))
    for y in (keras.ops.var(x, axis=1), x.std(axis=1)):
        assert [each.dtype for each in rm.core._backward.graph_of(y)] == [np.float32]


def test_tiny_values_are_told_from_equal_ones(device):
    x = np.float32([[0, 1e-30, -1e-30, 0], [0] * 4, [1e-30] * 4, [5] * 4])
    np.testing.assert_allclose(rm.Node(x).std(axis=1), [1e-30 / 2**0.5, 0, 0, 0], rtol=1e-6)
