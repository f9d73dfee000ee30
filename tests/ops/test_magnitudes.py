"""Values and gradients in float32 against float64 formulas, at every size from 1e-30 to 1e30.

Errors are relative to each element, so an overflow, an underflow or a cancellation shows.
"""

import math

import numpy as np
import pytest
from numpy import abs, exp, expm1, log, log1p, sign, sqrt, tanh, where

import renom_like as rm
from renom_like.keras import activations, ops
from tests.export.support import Of

POWERS = 10.0 ** np.arange(-30, 31)
SIZES = np.concatenate([POWERS * 0.73, POWERS[28:33] * 0.21, POWERS[28:33] * 0.44])
X = np.concatenate([SIZES, -SIZES]).astype(np.float32).astype(float)
ROUNDINGS = 2e-5  # exp(-70) passes on 70 times the rounding of its argument
# Slopes that are computed from a saturated result, as in Keras, are right to its last digit.
SATURATED = 3e-7
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:tests")


def check(actual, wanted, slack=0.0):
    actual = np.asarray(actual)
    assert actual.dtype == np.float32
    wanted = np.broadcast_to(wanted, actual.shape).astype(float)
    wanted = where(abs(wanted) > np.finfo(np.float32).max, wanted * np.inf, wanted)
    is_near = np.isclose(actual, wanted, ROUNDINGS, slack + 2e-38, equal_nan=True)
    assert is_near.all(), (np.argwhere(~is_near)[:3], actual[~is_near][:3], wanted[~is_near][:3])


def logistic(x):
    return exp(-np.logaddexp(0, -x))


def normal_share(x):
    return np.vectorize(math.erfc)(-x / sqrt(2)) / 2


def cubic(x):
    return sqrt(8 / np.pi) * (x + 0.044715 * x**3)


def soft(x):
    return np.logaddexp(0, x)


def leaky(slope):
    return lambda x: where(x > 0, x, slope * x), lambda x: where(x > 0, 1, slope)


def exponential(alpha, scale=1.0, width=1.0):
    return (
        lambda x: scale * where(x > 0, x, alpha * expm1(x / width)),
        lambda x: scale * where(x > 0, 1, alpha / width * exp(x / width)),
    )


def within(low, high, slope=1.0, shift=0.0):
    return (
        lambda x: np.clip(slope * x + shift, low, high),
        lambda x: slope * ((slope * x + shift > low) & (slope * x + shift < high)),
    )


def flat(x):
    return 0


HARD, HARD_SLOPE = within(0, 1, 1 / 6, 0.5)
# The function, its value, its slope, and the slack of that slope.
UNARY = {
    "exp": (ops.exp, exp, exp),
    "expm1": (ops.expm1, expm1, exp),
    "log": (ops.log, log, lambda x: 1 / x),
    "log1p": (ops.log1p, log1p, lambda x: 1 / (1 + x)),
    "log2": (ops.log2, np.log2, lambda x: 1 / x / log(2)),
    "log10": (ops.log10, np.log10, lambda x: 1 / x / log(10)),
    "sqrt": (ops.sqrt, sqrt, lambda x: 0.5 / sqrt(x)),
    "rsqrt": (ops.rsqrt, lambda x: x**-0.5, lambda x: -0.5 * x**-1.5),
    "square": (ops.square, np.square, lambda x: 2 * x),
    "reciprocal": (ops.reciprocal, lambda x: 1 / x, lambda x: -(x**-2)),
    "abs": (ops.abs, abs, sign),
    "negative": (ops.negative, np.negative, lambda x: -1),
    "sin": (ops.sin, np.sin, np.cos),
    "cos": (ops.cos, np.cos, lambda x: -np.sin(x)),
    "tan": (ops.tan, np.tan, lambda x: np.cos(x) ** -2),
    "sign": (ops.sign, sign, flat),
    "floor": (ops.floor, np.floor, flat),
    "ceil": (ops.ceil, np.ceil, flat),
    "round": (ops.round, np.round, flat),
    "round to 12": (lambda x: ops.round(x, 12), lambda x: np.round(x, 12), flat),
    "round to -2": (lambda x: ops.round(x, -2), lambda x: np.round(x, -2), flat),
    "clip": (lambda x: ops.clip(x, -1e-9, 1e20), *within(-1e-9, 1e20)),
    "cube": (lambda x: x**3, lambda x: x**3, lambda x: 3 * x**2),
    "root": (lambda x: x**0.25, lambda x: x**0.25, lambda x: 0.25 * x**-0.75),
    "2 ** x": (lambda x: 2**x, np.exp2, lambda x: log(2) * np.exp2(x)),
    "relu": (ops.relu, *leaky(0)),
    "leaky_relu": (ops.leaky_relu, *leaky(0.2)),
    "relu6": (ops.relu6, *within(0, 6)),
    "relu to 2": (lambda x: activations.relu(x, max_value=2), *within(0, 2)),
    "hard_tanh": (ops.hard_tanh, *within(-1, 1)),
    "hard_sigmoid": (ops.hard_sigmoid, HARD, HARD_SLOPE),
    "rm.hard_sigmoid": (rm.hard_sigmoid, *within(0, 1, 0.2, 0.5)),
    "sparse_sigmoid": (activations.sparse_sigmoid, *within(0, 1, 0.5, 0.5)),
    "hard_silu": (ops.hard_silu, lambda x: x * HARD(x), lambda x: HARD(x) + x * HARD_SLOPE(x)),
    "elu": (ops.elu, *exponential(1)),
    "celu": (lambda x: ops.celu(x, 2.0), *exponential(2, width=2)),
    "selu": (ops.selu, *exponential(1.6732632423543772, 1.0507009873554805)),
    "sigmoid": (ops.sigmoid, logistic, lambda x: logistic(x) * logistic(-x), SATURATED),
    "tanh": (ops.tanh, tanh, lambda x: np.cosh(x) ** -2, SATURATED),
    "softplus": (ops.softplus, soft, logistic),
    "log_sigmoid": (ops.log_sigmoid, lambda x: -soft(-x), lambda x: logistic(-x)),
    "softsign": (ops.softsign, lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2),
    "silu": (ops.silu, lambda x: x * logistic(x), lambda x: logistic(x) * (1 + x * logistic(-x))),
    "mish": (
        activations.mish,
        lambda x: x * tanh(soft(x)),
        lambda x: tanh(soft(x)) + x * logistic(x) * np.cosh(soft(x)) ** -2,
    ),
    "gelu": (
        activations.gelu,
        lambda x: x * normal_share(x),
        lambda x: normal_share(x) + x * exp(x * x / -2) / sqrt(2 * np.pi),
        SATURATED,  # it crosses 0 near -0.75
    ),
    "gelu's estimate": (
        ops.gelu,
        lambda x: x * logistic(cubic(x)),
        lambda x: logistic(u := cubic(x)) * (1 + (3 * u - sqrt(32 / np.pi) * x) * logistic(-u)),
        SATURATED,
    ),
    "tanh_shrink": (
        ops.tanh_shrink,
        lambda x: where(abs(x) < 1e-3, x**3 / 3, x - tanh(x)),
        lambda x: tanh(x) ** 2,
    ),
    "soft_shrink": (ops.soft_shrink, lambda x: x - np.clip(x, -0.5, 0.5), lambda x: abs(x) > 0.5),
    "hard_shrink": (ops.hard_shrink, lambda x: x * (abs(x) > 0.5), lambda x: abs(x) > 0.5),
    "squareplus": (
        activations.squareplus,
        lambda x: exp(np.arcsinh(x / 2)),
        lambda x: exp(np.arcsinh(x / 2)) / np.hypot(x, 2),
    ),
    "sparse_plus": (
        activations.sparse_plus,
        lambda x: where(x < 1, np.maximum(x + 1, 0) ** 2 / 4, x),
        lambda x: np.clip(x / 2 + 0.5, 0, 1),
    ),
}
# The function, its value, and its two slopes.
BINARY = {
    "add": (ops.add, np.add, lambda a, b: (1, 1)),
    "subtract": (ops.subtract, np.subtract, lambda a, b: (1, -1)),
    "multiply": (ops.multiply, np.multiply, lambda a, b: (b, a)),
    "divide": (ops.divide, np.divide, lambda a, b: (1 / b, -a / b**2)),
    "divide_no_nan": (ops.divide_no_nan, np.divide, lambda a, b: (1 / b, -a / b**2)),
    "mod": (ops.mod, np.mod, lambda a, b: (1, -(a // b))),
    "floor_divide": (ops.floor_divide, np.floor_divide, lambda a, b: (0, 0)),
    "maximum": (ops.maximum, np.maximum, lambda a, b: (a > b, a < b)),
    "minimum": (ops.minimum, np.minimum, lambda a, b: (a < b, a > b)),
}


def softmax(x):
    terms = exp(x - x.max(1, keepdims=True))
    return terms / terms.sum(1, keepdims=True)


def centred(x):
    return x - x.mean(1, keepdims=True)


def norm(order):
    def value(x):
        return np.linalg.norm(x, order, 1, keepdims=True)

    return (
        lambda x: ops.norm(x, order, 1, keepdims=True),
        value,
        lambda x, dy: dy * sign(x) * (abs(x) / value(x)) ** (order - 1),
    )


def unit(function, length):
    def gradient(x, dy):
        size = np.linalg.norm(x, axis=1, keepdims=True)
        slope = (length(size * 1.000001) - length(size)) / (size * 0.000001)
        along = (dy * x).sum(1, keepdims=True) / size
        return (dy - x * along * slope / length(size)) / length(size)

    return function, lambda x: x / length(np.linalg.norm(x, axis=1, keepdims=True)), gradient


def over_rows(name, gradient):
    return (
        lambda x: getattr(ops, name)(x, 1, keepdims=True),
        lambda x: getattr(np, name)(x, 1, keepdims=True),
        gradient,
    )


# Functions of each row: the function, its value, and the gradient for a given dy.
ROWS = {
    "sum": over_rows("sum", lambda x, dy: dy),
    "mean": over_rows("mean", lambda x, dy: dy / 5),
    "max": over_rows("max", lambda x, dy: dy * (x == x.max(1, keepdims=True))),
    "var": over_rows("var", lambda x, dy: dy * 2 / 5 * centred(x)),
    "std": over_rows("std", lambda x, dy: dy / 5 * centred(x) / x.std(1, keepdims=True)),
    "prod": over_rows("prod", lambda x, dy: dy * x.prod(1, keepdims=True) / x),
    "cumsum": (
        lambda x: ops.cumsum(x, 1),
        lambda x: x.cumsum(1),
        lambda x, dy: dy[:, ::-1].cumsum(1)[:, ::-1],
    ),
    "cumprod": (
        lambda x: ops.cumprod(x, 1),
        lambda x: x.cumprod(1),
        lambda x, dy: (dy * x.cumprod(1))[:, ::-1].cumsum(1)[:, ::-1] / x,
    ),
    "norm 1": norm(1),
    "norm 2": norm(2),
    "norm 3": norm(3),
    "norm -2": norm(-2),
    "normalize": unit(ops.normalize, lambda size: np.maximum(size, 1e-7)),
    "l2_norm": unit(lambda x: rm.l2_norm(x, np.ones(5)), lambda size: size + 1e-5),
    "logsumexp": (
        lambda x: ops.logsumexp(x, 1, keepdims=True),
        lambda x: np.logaddexp.reduce(x, 1, keepdims=True),
        lambda x, dy: dy * softmax(x),
    ),
}
# Those whose terms sum to 1, and are right to the last digit of that.
SHARES = {
    "softmax": (
        ops.softmax,
        softmax,
        lambda x, dy: softmax(x) * (dy - (dy * softmax(x)).sum(1, keepdims=True)),
    ),
    "log_softmax": (
        ops.log_softmax,
        lambda x: (z := x - x.max(1, keepdims=True)) - log(exp(z).sum(1, keepdims=True)),
        lambda x, dy: dy - softmax(x) * dy.sum(1, keepdims=True),
    ),
}


def each_of(table, quick):
    """Every kernel costs the simulated device a compilation, so it runs the rest with --full."""
    cases = [(name, "cpu") for name in table]
    for name in table:
        marks = [pytest.mark.gpu] if name in quick else [pytest.mark.gpu, pytest.mark.full]
        cases.append(pytest.param(name, "gpu", marks=marks))
    return pytest.mark.parametrize(("name", "device"), cases, indirect=["device"])


@each_of(UNARY, [])
def test_functions_of_each_element(name, device):
    function, value, slope, *slack = UNARY[name]
    x = rm.Variable(X)
    y = function(x)
    check(y, value(X))
    check(Of(function).predict_on_batch(X), value(X))
    has_slope = np.isfinite(np.asarray(y))
    check(np.asarray(y.grad(1).get(x))[has_slope], (slope(X) + 0 * X)[has_slope], *slack)


@each_of(BINARY, ["mod", "floor_divide"])
def test_functions_of_two(name, device):
    function, value, slopes = BINARY[name]
    pairs = np.broadcast_arrays(X[::3, None], (X[::5] * 0.875).astype(np.float32).astype(float))
    a, b = map(rm.Variable, pairs)
    y = function(a, b)
    check(y, value(*pairs))
    grads, has_slope = y.grad(1), np.isfinite(np.asarray(y))
    for operand, slope in zip((a, b), slopes(*pairs), strict=True):
        check(np.asarray(grads.get(operand))[has_slope], (slope + 0 * pairs[0])[has_slope])


@each_of(ROWS | SHARES, ["std"])
def test_functions_of_rows(name, device):
    function, value, gradient = (ROWS | SHARES)[name]
    rows = (POWERS[:, None] * [0.9, -0.25, 0.6, 0.45, -0.7]).astype(np.float32).astype(float)
    x, slack = rm.Variable(rows), 1e-6 * (name in SHARES)
    y = function(x)
    check(y, value(rows), slack)
    check(Of(function).predict_on_batch(rows), value(rows), slack)
    dy = np.array([1.0, 3.0, -2.0, 0.5, 4.0])[: y.shape[1]] + np.zeros(y.shape)
    check(y.grad(dy).get(x), gradient(rows, dy), slack)


def test_a_large_mean_costs_a_variance_no_digits(device):
    x = np.float32([[1e7, 1e7 + 1] * 3, [3e30] * 6])
    check(ops.var(x, 1), [0.25, 0])
    check(ops.std(np.int32([1_700_000_000, 1_700_000_002])), 1)


def test_products_pass_through_extremes(device):
    x = np.float32([1e-30, 1e30, 1e30, 1e-30] * 20)
    check(ops.prod(x), x.astype(float).prod())
    check(ops.cumprod(x), x.astype(float).cumprod())


def test_a_norm_of_zeros_has_the_slope_0(device):
    for function in (ops.norm, ops.std, lambda x: ops.norm(x, 3)):
        x = rm.Variable(np.zeros(3))
        check(function(x).grad().get(x), 0)


def test_results_that_are_exact():
    assert ops.mod(1e8, 7) == 2
    assert (ops.log10(10.0 ** np.arange(11)).numpy() == np.arange(11)).all()
    assert (ops.log2(2.0 ** np.arange(-99, 99)).numpy() == np.arange(-99, 99)).all()
    assert ops.linspace(1e30, 1, 7)[-1] == 1
    check(ops.logsumexp([0.0, -20.0]), exp(-20))
