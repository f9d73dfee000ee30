"""The private ops behind keras.ops and keras.random."""

import numpy as np

from renom_like.core._op import constant
from renom_like.layers._more_activations import SquarePlus, TanhShrink
from renom_like.operation import _numeric
from renom_like.operation._noise import SeededUniform, StreamUniform
from renom_like.operation._reductions import Length, Spread, SumOfSquares
from renom_like.operation._sources import Broadcast, Ramp, filled
from tests.ops.case import OpCase, normal, positive

FLOAT64 = np.dtype(float)


def splitmix(seed, draw, count):
    """SplitMix64 on Python's integers, as values within (0, 1)."""

    def mixed(word):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            word = (word % 2**64 ^ word % 2**64 >> shift) * factor % 2**64
        return word ^ word >> 31

    gamma = 0x9E3779B97F4A7C15
    start = mixed(mixed(seed) + gamma * draw)
    return np.array([(mixed(start + gamma * (k + 1)) >> 41) + 0.5 for k in range(count)]) / 2**23


def is_within_0_and_1(x):
    values = StreamUniform(x.shape)
    return (values > 0) & (values < 1)


def rounded(x):
    """Three ops in one row, since each row costs kernels for every type."""
    return _numeric.Floor(x) + _numeric.Round(x * 1.25) * 4 + _numeric.Sign(x) * 8 + x


def on_integers(a, b):
    a, b = (_numeric.cast(constant(each) * 4, np.dtype(np.int32)) for each in (a, b))
    return (a - 3) @ b


PAIRS = [(normal(3, 4), normal(3, 4, seed=1) + 1 / 128), (normal(2, 1), 0.1)]
CASES = [
    OpCase("maximum", _numeric.Maximum, lambda a, b: np.where(a > b, a, b), PAIRS),
    OpCase("minimum", _numeric.Minimum, lambda a, b: np.where(a < b, a, b), PAIRS),
    OpCase(
        "divided",
        lambda a, b: constant(a) % b + constant(a) // b,
        lambda a, b: a + np.floor(a / b) * (1 - b),
        [(np.array([[-1.75], [0.25], [1.0]]), np.array([0.625, -0.375]))],
    ),
    OpCase(
        "integers",
        on_integers,
        lambda a, b: (np.trunc(a * 4) - 3) @ np.trunc(b * 4),
        [(normal(2, 3, 4), normal(4, 2)), (normal(3), normal(2, 3, 1))],
        differentiable=False,
    ),
    OpCase(
        "integer_power",
        lambda x: _numeric.cast(2 ** _numeric.cast(constant(x), np.dtype("int32")), x.dtype),
        lambda x: 2 ** np.trunc(x),
        [(np.array([[0.5, 1.5], [3.25, 2.0]]),)],
        differentiable=False,
    ),
    OpCase(
        "length",
        lambda x, axis: _numeric.cast(Length(x, axis), x.dtype),
        lambda x, axis: np.linalg.norm(x, axis=axis),
        [(normal(3, 4), 1), (normal(2, 3), None)],
    ),
    OpCase(
        "sum_of_squares",
        lambda x, axis: _numeric.cast(SumOfSquares(x, axis), x.dtype),
        lambda x, axis: np.sum(x * x, axis=axis),
        [(normal(3, 4), 1)],
    ),
    OpCase(
        "spread",
        lambda x, axis, squared: Spread(x, axis, False, squared),
        lambda x, axis, squared: (np.var if squared else np.std)(x, axis=axis),
        [(normal(3, 4), 1, True), (normal(2, 3, 4), (0, 2), False), (normal(5), None, False)],
    ),
    OpCase("tanh_shrink", TanhShrink, lambda x: x - np.tanh(x), [(normal(3, 4),)]),
    OpCase(
        "squareplus",
        SquarePlus,
        lambda x, b: (x + np.sqrt(x * x + b)) / 2,
        [(normal(3, 4), 4), (normal(3), positive(3))],
    ),
    OpCase("log1p", _numeric.Log1p, lambda x: np.log(1 + x), [(positive(3, 4),)]),
    OpCase("expm1", _numeric.Expm1, lambda x: np.exp(x) - 1, [(normal(3, 4),)]),
    OpCase("sin", _numeric.Sin, lambda x: np.exp(1j * x).imag, [(normal(3, 4),)]),
    OpCase("cos", _numeric.Cos, lambda x: np.exp(1j * x).real, [(normal(3, 4),)]),
    OpCase(
        "rounded",
        rounded,
        lambda x: x // 1 + (x * 1.25 + 0.5) // 1 * 4 + x / abs(x) * 8 + x,
        [(np.array([[-1.75, -0.25], [0.75, 1.5]]),)],
    ),
    OpCase(
        "cast",
        lambda x: _numeric.cast(_numeric.cast(+x, FLOAT64), x.dtype),
        lambda x: x,
        [(normal(2, 3),)],
    ),
    OpCase(
        "broadcast",
        lambda x, shape: Broadcast(constant(x), shape),
        np.broadcast_to,
        [(normal(3, 1), (2, 3, 4)), (normal(), (2,)), (normal(2), (0, 2))],
        [((normal(3, 1), (3,)), ValueError, "cannot be broadcast")],
    ),
    OpCase(
        "ramp",
        lambda x, start, step: Ramp(start, step, x.shape, x.dtype),
        lambda x, start, step: start + step * np.arange(x.size).reshape(x.shape),
        [(normal(2, 3), -1, 0.5), (normal(), 2, 0), (normal(0, 2), 1, 1)],
        differentiable=False,
    ),
    OpCase(
        "seeded_uniform",
        lambda x, seed, draw: SeededUniform(filled((), draw, FLOAT64), seed, x.shape),
        lambda x, seed, draw: splitmix(seed, draw, x.size).reshape(x.shape),
        [(normal(2, 3), 5, 0), (normal(4), 2**64 - 1, 7)],
        differentiable=False,
    ),
    # Its values are compared with the stream's in tests/keras/test_random.py.
    OpCase(
        "stream_uniform",
        is_within_0_and_1,
        lambda x: np.ones(x.shape, bool),
        [(normal(2, 3),)],
        differentiable=False,
    ),
]
