"""Activations, softmax and LRN where their formulas alone do not say what is right."""

import copy

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

import renom_like as rm
from renom_like.cuda import _kernel
from tests.ops.table import activations as reference
from tests.ops.test_edges import INF, NAN, value_and_gradient
from tests.support import assert_close, normal

SELU = 1.0507009873554805
# Each activation's values at -1000 and 1000, its limits, and its slopes out there.
FAR = {
    "relu": ([0, 1000], [0, INF], [0, 1]),
    "relu6": ([0, 6], [0, 6], [0, 0]),
    "sigmoid": ([0, 1], [0, 1], [0, 0]),
    "hard_sigmoid": ([0, 1], [0, 1], [0, 0]),
    "tanh": ([-1, 1], [-1, 1], [0, 0]),
    "hard_tanh": ([-1, 1], [-1, 1], [0, 0]),
    "leaky_relu": ([-10, 1000], [-INF, INF], [0.01, 1]),
    "elu": ([-0.01, 1000], [-0.01, INF], [0, 1]),
    "selu": ([-1.7580993, 1000 * SELU], [-1.7580993, INF], [0, SELU]),
    "softplus": ([0, 1000], [0, INF], [0, 1]),
    "softsign": ([-1000 / 1001, 1000 / 1001], [-1, 1], [0, 0]),
    "swish": ([0, 1000], [0, INF], [0, 1]),
    "mish": ([0, 1000], [0, INF], [0, 1]),
}


def check_far_from_zero(name):
    far, limits, slopes = FAR[name]
    y, dx = value_and_gradient(getattr(rm, name), [-1000, 1000, -INF, INF, NAN])
    np.testing.assert_allclose(y, [*far, *limits, NAN], rtol=1e-6)
    np.testing.assert_allclose(dx[:4], slopes * 2, atol=1e-6)


@pytest.mark.parametrize("name", FAR)
def test_activations_reach_their_limits_and_keep_nan(device, name):
    check_far_from_zero(name)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "tanh"])
def test_cudnn_activations_reach_their_limits_and_keep_nan(gpu, name):
    rm.config.use_cudnn = "always"
    check_far_from_zero(name)


def test_a_saturated_sigmoid_has_no_slope(device):
    np.testing.assert_array_equal(value_and_gradient(rm.sigmoid, [-200, 0, 200])[1], [0, 0.25, 0])


def test_tiny_results_keep_their_digits(device):
    np.testing.assert_allclose(rm.softplus(np.array([-40.0])), np.exp(-40), rtol=1e-5)
    np.testing.assert_allclose(rm.sigmoid(np.array([-40.0])), np.exp(-40), rtol=1e-5)
    np.testing.assert_allclose(rm.elu(np.array([-1e-9]), 1), -1e-9, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "kinks", "slopes"),
    [
        ("relu6", [0, 6], [0, 0]),
        ("hard_tanh", [-1, 1], [0, 0]),
        ("hard_sigmoid", [-2.5, 2.5], [0, 0]),
        ("leaky_relu", [0], [0.01]),
        ("elu", [0], [0.01]),
    ],
)
def test_slopes_at_the_kinks(device, name, kinks, slopes):
    assert_close(value_and_gradient(getattr(rm, name), kinks)[1], slopes)


def test_selu_has_its_true_slope_below_zero(device):
    assert_close(value_and_gradient(rm.selu, [-1])[1], [1.7580993 / np.e])


def test_maxout_cuts_the_axis_that_it_is_given_and_a_tie_goes_to_the_first(device):
    y, dx = value_and_gradient(rm.Maxout(2, axis=2), [[[1, 5, 3, 3, 9]]])
    np.testing.assert_array_equal(y, [[[5, 3]]])
    np.testing.assert_array_equal(dx, [[[0, 1, 1, 0, 0]]])


@pytest.mark.parametrize(
    ("layer", "function", "settings"),
    [
        *[(name.title().replace("_", ""), name, ()) for name in FAR if name != "hard_tanh"],
        ("Hard_Tanh", "hard_tanh", ()),
        ("LeakyRelu", "leaky_relu", (0.3,)),
        ("Elu", "elu", (2,)),
        ("Swish", "swish", (3,)),
        ("Softmax", "softmax", ()),
        ("Softmax", "softmax", (-1,)),
        ("LogSoftmax", "log_softmax", (0,)),
        ("Maxout", "maxout", (2, 0)),
        ("Lrn", "lrn", ()),
        ("Lrn", "lrn", (3, 1, 0.5, 2)),
    ],
)
def test_a_layer_is_its_function(layer, function, settings):
    x, layer = normal(4, 3, 2) * 4, copy.deepcopy(getattr(rm, layer)(*settings))
    np.testing.assert_array_equal(layer(x), getattr(rm, function)(x, *settings))


@pytest.mark.parametrize("name", ["Relu", "LeakyRelu", "Swish", "Softmax", "Maxout", "Lrn"])
def test_a_layer_refuses_data_in_place_of_its_settings(name):
    with pytest.raises(TypeError, match=r"takes no arguments|must be a"):
        getattr(rm, name)(normal(2, 2))


def check_softmax_of_extremes():
    x = np.array([[1000, 0, -1000], [-INF, 0, 0], [0, NAN, 0], [1, 1, 1]])
    half, third = np.log(1 / 2), np.log(1 / 3)
    expected = np.array([[0, -1000, -2000], [-INF, half, half], [NAN] * 3, [third] * 3])
    np.testing.assert_allclose(rm.log_softmax(x), expected, rtol=1e-6)
    np.testing.assert_allclose(rm.softmax(x), np.exp(expected), rtol=1e-6)
    np.testing.assert_array_equal(value_and_gradient(rm.softmax, x[:2])[1], np.zeros((2, 3)))


def test_softmax_is_stable_and_a_nan_stays_in_its_row(route):
    check_softmax_of_extremes()
    with rm.use_cuda(False):
        check_softmax_of_extremes()


def check_softmax(shape):
    x, dy = rm.Variable(normal(*shape)), normal(*shape)
    expected = special.softmax(x.as_ndarray().astype(float), 1)
    y = rm.softmax(x)
    np.testing.assert_allclose(y, expected, rtol=1e-4)
    dx = expected * (dy - (dy * expected).sum(1, keepdims=True))
    assert_close(y.grad(dy).get(x).as_ndarray() * shape[1], dx * shape[1])


@pytest.mark.parametrize("shape", [(70_000, 2), (2, 70_000)])
def test_softmax_ties_no_size_to_a_launch_limit(route, shape):
    check_softmax(shape)


def test_threads_take_several_turns_and_index_in_64_bits(gpu, monkeypatch):
    monkeypatch.setattr(_kernel, "MOST_BLOCKS", 1)
    check_softmax((301, 3))
    x = rm.GPUValue(normal(301, 3))
    monkeypatch.setattr(_kernel, "NARROW_INDEX_LIMIT", 0)
    roots = rm.layers._lrn.Response.of(5, 1, 1, 1).roots(x)
    assert_close(roots, np.tile(np.sqrt(1 + (x.new_array() ** 2).sum(1, keepdims=True)), 3))


def test_lrn_does_not_divide_a_by_n_on_any_route(route):
    x = np.array([[1.0, 2.0, 3.0]])
    assert_close(rm.lrn(x, n=3, k=1, a=1, b=1), x / [6, 15, 14])
    assert_close(rm.lrn(x, n=2, k=1, a=1, b=1), x / [6, 15, 14])


def test_lrn_of_more_samples_than_one_cudnn_call_takes(route):
    x = normal(2**16 + 1, 2)
    assert_close(rm.lrn(x, a=1), reference.lrn(x, a=1))


def test_lrn_rounds_no_setting_and_no_square_to_16_bits(route):
    x, settings = np.full((1, 3), 1000.0), {"k": 1e-5, "a": 1e-9, "b": 0.5}
    assert_close(rm.lrn(rm.Node(x, np.float16), **settings), reference.lrn(x, **settings), 1e-3)


@pytest.mark.parametrize("settings", [{"n": 17}, {"k": 0}, {"b": 0.001}])
def test_lrn_beyond_the_limits_of_cudnn_runs_on_our_kernels_unless_forbidden(gpu, settings):
    x = normal(2, 20)
    assert_close(rm.lrn(x, a=1, **settings), reference.lrn(x, a=1, **settings))
    rm.config.use_cudnn = "always"
    with pytest.raises(rm.CudaError, match=r'n up to 16.*use_cudnn = "auto"'):
        rm.lrn(x, **settings)


@pytest.mark.parametrize("function", [rm.relu, rm.sigmoid, rm.softmax, rm.log_softmax, rm.lrn])
def test_auto_takes_our_kernels(simulator, function):
    with simulator.counting() as added:
        value_and_gradient(function, normal(2, 3))
    assert added["kernel_launches"]
    assert not any(name.startswith("cudnn") for name in added)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16])
@pytest.mark.parametrize("function", [rm.tanh, rm.log_softmax, rm.lrn])
def test_cudnn_takes_every_type_and_odd_strides(gpu, function, dtype):
    def results(device):
        x = rm.Variable(reference.IMAGES[:, :, 0], dtype=dtype)
        with rm.use_cuda(device == "gpu"):
            y = function(x.T)
            return y, y.grad(reference.IMAGES[:, :, 1].T).get(x)

    rm.config.use_cudnn = "always"
    for actual, expected in zip(results("gpu"), results("cpu"), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, expected, 1e-12 if dtype == np.float64 else 1e-2)


@pytest.mark.parametrize("function", [rm.sigmoid, rm.softmax, rm.lrn])
def test_the_route_may_change_between_the_passes(route, function):
    x, dy = rm.Variable(normal(2, 3)), normal(2, 3)
    y = function(x)
    rm.config.use_cudnn = "never" if route == "always" else "always"
    actual = y.grad(dy).get(x)
    with rm.use_cuda(False):
        assert_close(actual, function(x).grad(dy).get(x))
