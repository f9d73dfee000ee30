"""The activations that only Keras's names reach."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from renom_like import _layout
from renom_like.core._elementwise import Elementwise
from renom_like.core._node import Node
from renom_like.layers._activation import gated, sigmoid


class Rectifier(Elementwise):
    """x above `low` and slope * (x - low) elsewhere, but no more than `top`. Only x is trained."""

    value = lambda x, slope, top, low: np.where(x <= low, gated(x - low, slope), np.minimum(x, top))
    gradients = (
        lambda x, slope, top, low, dy: np.where(x <= low, slope * dy, np.where(x < top, dy, 0)),
        *[lambda dy: 0 * dy] * 3,
    )


@functools.cache
def _tail_polynomial() -> list[float]:
    """P, from its highest power: the normal tail beyond z is t exp(-z ** 2 / 2) P(2 t - 1).

    t is 5 / (5 + z). NumPy has no erfc, and this serves formulas on both devices, to 1e-13.
    """

    def exact(u: float) -> float:
        t = (u + 1) / 2
        z = 5 / t - 5
        return math.erfc(z * math.sqrt(0.5)) / 2 * math.exp(z * z / 2) / t

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), 16, domain=(-0.6, 1))
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def _below(x: Any) -> Any:
    """The share of the normal distribution that is below x."""
    t = 5 / (5 + abs(x))
    u = 2 * t - 1
    tail = t * np.exp(x * x / -2) * functools.reduce(lambda p, c: p * u + c, _tail_polynomial())
    return np.where(x < 0, tail, 1 - tail)


class Gelu(Elementwise):
    value = lambda x: gated(x, _below(x))
    gradients = (
        lambda x, dy: (_below(x) + gated(x, np.exp(x * x / -2)) / math.sqrt(2 * math.pi)) * dy,
    )


# (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 u is this times x + _CUBIC * x ** 3.
_STEEPNESS, _CUBIC = math.sqrt(8 / math.pi), 0.044715


def _estimate_below(x: Any) -> Any:
    return sigmoid.value(_STEEPNESS * x * (1 + _CUBIC * x * x))


def _tanh_gelu_gradient(x: Any, dy: Any) -> Any:
    gate = _estimate_below(x)
    return (gate + gated(_STEEPNESS * x * (1 + 3 * _CUBIC * x * x), gate * (1 - gate))) * dy


class TanhGelu(Elementwise):
    value = lambda x: gated(x, _estimate_below(x))
    gradients = (_tanh_gelu_gradient,)


def _tanh_shrink(x: Any) -> Any:
    """Near 0 the difference cancels. Lambert's continued fraction for tanh gives it directly."""
    square = x * x
    rest = functools.reduce(lambda below, odd: square / (odd + below), range(19, 1, -2), 0)
    return np.where(abs(x) < 1, x * rest / (1 + rest), x - np.tanh(x))


class TanhShrink(Elementwise):
    value = _tanh_shrink
    gradients = (lambda x, dy: np.tanh(x) * np.tanh(x) * dy,)


def _root(x: Any, b: Any) -> Any:
    """sqrt(x ** 2 + b), where the square may overflow."""
    return np.where(abs(x) > 1e18, abs(x), np.sqrt(x * x + b))


def _squareplus(x: Any, b: Any) -> Any:
    """For a negative x the sum would cancel. The values at x and -x multiply to b / 4."""
    larger = abs(x) / 2 + _root(x, b) / 2
    return np.where(x < 0, b / 4 / larger, larger)


class SquarePlus(Elementwise):
    value = _squareplus
    gradients = (
        lambda x, b, y, dy: np.where(x > 1e18, 1, y / _root(x, b)) * dy,
        lambda x, b, dy: dy / 4 / _root(x, b),
    )


def over_axes(op: Callable[[Node, int], Node], x: Node, axes: Any) -> Node:
    """An op along one axis, such as softmax, with these axes taken together as that one."""
    axes = _layout.axes_of(x.shape, None if axes is None else tuple(axes))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved = x.transpose(*kept, *axes)
    flat = moved.reshape(*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :]))
    return op(flat, -1).reshape(moved.shape).transpose(_layout.inverse((*kept, *axes)))
