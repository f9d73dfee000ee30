"""Losses of the difference d = x - y, for an output x (N, ...) and a target y of its shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from renom_like._settings import flag, number, positive
from renom_like.core._node import Node
from renom_like.layers._activation import clipped
from renom_like.layers._loss import (
    ElementwiseTerms,
    Loss,
    Terms,
    fixed,
    loss_of,
    paired,
    with_terms,
)


class SquaredTerms(ElementwiseTerms):
    value = lambda x, target: (x - target) * (x - target) / 2
    gradients = (lambda x, target, dy: (x - target) * dy, lambda x, target, dy: (target - x) * dy)


class ClippedGradientTerms(ElementwiseTerms):
    """Squared terms whose whole gradient is clipped, with what comes from upstream."""

    value = lambda x, target, low, high: SquaredTerms.value(x, target)
    gradients = (
        lambda x, target, low, high, dy: clipped((x - target) * dy, low, high),
        lambda x, target, low, high, dy: -clipped((x - target) * dy, low, high),
        fixed,
        fixed,
    )


class ClippedDifferenceTerms(ElementwiseTerms):
    """Squared terms whose gradient clips the difference alone, and is linear in the rest."""

    value = ClippedGradientTerms.value
    gradients = (
        lambda x, target, low, high, dy: clipped(x - target, low, high) * dy,
        lambda x, target, low, high, dy: -clipped(x - target, low, high) * dy,
        fixed,
        fixed,
    )


def _huber(x: Any, target: Any, low: Any, high: Any) -> Any:
    slope = clipped(x - target, low, high)
    return slope * (x - target - slope / 2)


class HuberTerms(ElementwiseTerms):
    """Squared terms that go on as straight lines beyond `low` and `high`."""

    value = _huber
    gradients = ClippedDifferenceTerms.gradients


def _log_cosh(difference: Any) -> Any:
    """Near 0, cosh is 1 + 2 sinh(d / 2) ** 2, whose second term keeps its digits."""
    size = abs(difference)
    near = np.log1p(np.expm1(-size) * np.expm1(-size) * np.exp(size) / 2)
    return np.where(size < 1, near, size + np.log1p(np.exp(-2 * size)) - math.log(2))


class LogCosh(ElementwiseTerms):
    value = _log_cosh
    gradients = (lambda difference, dy: np.tanh(difference) * dy,)


def _squared_terms(x: Any, y: Any) -> Terms:
    x, y = paired(x, y)
    return SquaredTerms(x, y), float(len(x))


@with_terms(_squared_terms)
def mean_squared_error(x: Any, y: Any, reduce_sum: bool = True) -> Node:
    """The sum of (x - y) ** 2 / (2 N); without `reduce_sum`, those terms.

    x and y are (N, ...), of one shape apart from a trailing 1.
    """
    return loss_of(*_squared_terms(x, y), reduce_sum)


def _bounds(clip: Any) -> tuple[float, float]:
    if np.shape(clip) not in ((), (2,)) or isinstance(clip, bool):
        raise TypeError(f"clip is a number c, for (-c, c), or a pair (low, high), not {clip!r}.")
    pair = clip if np.ndim(clip) else (-number("clip", clip), clip)
    low, high = (number("clip", bound) for bound in pair)
    if low > high:
        raise ValueError(f"clip must be 0 or more, or a pair with low <= high, not {clip!r}.")
    return low, high


def _clipped_terms(x: Any, y: Any, clip: Any = 1) -> Terms:
    """What `fit` sends from upstream (weights, a loss scale, a shard's share) must not be cut."""
    x, y = paired(x, y)
    return ClippedDifferenceTerms(x, y, *_bounds(clip)), float(len(x))


@with_terms(_clipped_terms)
def clipped_mean_squared_error(x: Any, y: Any, clip: Any = 1, reduce_sum: bool = True) -> Node:
    """`mean_squared_error`, whose gradient is clip(d * upstream, low, high) / N.

    `clip` is (low, high), or c for (-c, c).

    x and y are (N, ...), of one shape apart from a trailing 1.
    """
    x, y = paired(x, y)
    low, high = (bound / max(len(x), 1) for bound in _bounds(clip))
    return loss_of(ClippedGradientTerms(x, y, low, high), float(len(x)), reduce_sum)


def _huber_terms(x: Any, y: Any, delta: float = 1.0) -> Terms:
    x, y = paired(x, y)
    delta = positive("delta", delta)
    return HuberTerms(x, y, -delta, delta), float(len(x))


@with_terms(_huber_terms)
def smoothed_l1(x: Any, y: Any, delta: float = 1.0, reduce_sum: bool = True) -> Node:
    """The Huber loss over N: d ** 2 / 2 where |d| < delta, else delta * (|d| - delta / 2).

    x and y are (N, ...), of one shape apart from a trailing 1.
    """
    return loss_of(*_huber_terms(x, y, delta), reduce_sum)


mse = mean_squared_error
cmse = clipped_mean_squared_error


class MeanSquaredError(Loss):
    """`mean_squared_error` as an object."""

    _function = mean_squared_error


class ClippedMeanSquaredError(Loss):
    """`clipped_mean_squared_error` as an object."""

    _function = clipped_mean_squared_error

    def __init__(self, clip: Any = 1.0, reduce_sum: bool = True) -> None:
        self._settings = {"clip": _bounds(clip)}
        self._reduce_sum = flag("reduce_sum", reduce_sum)


class SmoothedL1(Loss):
    """`smoothed_l1` as an object."""

    _function = smoothed_l1

    def __init__(self, delta: float = 1.0, reduce_sum: bool = True) -> None:
        self._settings = {"delta": positive("delta", delta)}
        self._reduce_sum = flag("reduce_sum", reduce_sum)
