"""The ops beneath all normalisations: w * (x - mean) / divisor + b.

The divisor is sqrt(variance + epsilon) + margin. `w` and `b` may be None, or else have the shape of
the statistics: that of x, with 1 on the axes that they are taken over.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from renom_like import _layout
from renom_like._layout import Shape
from renom_like.core._arrays import Array
from renom_like.core._op import ArrayOp, Gradients, Saved
from renom_like.cuda._device import Device
from renom_like.cuda._formula import Formula
from renom_like.errors import ShapeError
from renom_like.operation._statistics import count_of, gradient_sums, halves, moments


def _over_root(variance: Any, value: Any, epsilon: Any, margin: Any = 0) -> Any:
    return value / (np.sqrt(variance + epsilon) + margin)


def _root(deviation: Any, epsilon: Any) -> Any:
    """sqrt(variance + epsilon), also where float32 cannot hold the variance."""
    is_alone = (deviation > 1e18) | (epsilon == 0)
    return np.where(is_alone, deviation, np.sqrt(deviation * deviation + epsilon))


def _moved(old: Any, new: Any, keep: Any, take: Any) -> Any:
    """An overflow gives NaN, which shows. An infinite variance would give the bias for any x."""
    value = keep * old + take * new
    return value + (value - value)


def _slope_of(deviation: Any, products: Any, share: Any, epsilon: Any, margin: Any) -> Any:
    """How much of x - mean the variance takes out of the gradient. At its kink, none."""
    root = _root(deviation, epsilon)
    return np.where(root == 0, 0, share * products / root / (root + margin))


_scaled_by = Formula(lambda variance, x, epsilon: _over_root(variance, x, epsilon), "over_root")
_scaled = Formula(
    lambda deviation, x, epsilon, margin: x / (_root(deviation, epsilon) + margin), "over_deviation"
)
_slope = Formula(_slope_of, "variance_slope")
_standardized = Formula(lambda x, mean, gain, b: (x - mean) * gain + b, "standardize")
_standardized_gradient = Formula(
    lambda x, dy, mean, gain, total, share, slope: gain * (dy - share * total - (x - mean) * slope),
    "standardize_gradient",
)
_times = Formula(lambda dy, gain: dy * gain, "standardize_by_gradient")
_tracked = Formula(
    lambda old_mean, old_variance, mean, variance, keep, take, take_unbiased: (
        keep * old_mean + take * mean,
        _moved(old_variance, variance, keep, take_unbiased),
    ),
    "running_statistics",
)
_tracked_by_deviation = Formula(
    lambda old_mean, old_variance, mean, deviation, keep, take, take_unbiased: _tracked.function(
        old_mean, old_variance, mean, deviation * deviation, keep, take, take_unbiased
    ),
    "running_statistics_by_deviation",
)


class Running(NamedTuple):
    """Running statistics to change in place, and the weights of the old and the new values."""

    mean: Array
    variance: Array
    keep: float
    take: float
    take_unbiased: float

    def move(self, mean: Array, spread: Array, is_deviation: bool = False) -> None:
        """Move them towards a batch's mean, and its variance or standard deviation."""
        formula = _tracked_by_deviation if is_deviation else _tracked
        formula(self.mean, self.variance, mean, spread, *self[2:], out=self[:2])


# Gives them on a device, for statistics of so many values.
Track = Callable[[Device | None, int], Running]


def _check_parameters(x: Shape, axes: Shape, **shapes: Shape | None) -> Shape:
    expected = _layout.reduced(x, axes, keepdims=True)
    for name, shape in shapes.items():
        if shape not in (None, expected):
            raise ShapeError(
                f"x has shape {x} and is normalised over the axes {axes}, so {name} must have "
                f"shape {expected}, but it has {shape}.\n"
                "A layer is sized by its first input, or by input_size."
            )
    return x


def _or_one(w: Array) -> Array:
    return 1.0 if w is None else w


def _output(x: Array, mean: Array, gain: Array, b: Array) -> Array:
    return _standardized(x, mean, gain, 0.0 if b is None else b, dtype=x.dtype)


class Standardize(ArrayOp):
    """With the statistics of x itself over `axes`.

    A recorded call moves the running statistics that `track` gives, also when it is run from a
    trace.
    """

    _uncast = (1, 2)

    def __new__(
        cls,
        x: Any,
        w: Any,
        b: Any,
        axes: Shape,
        epsilon: float = 0.0,
        margin: float = 0.0,
        track: Track | None = None,
    ) -> Self:
        return cls._apply(x, w, b, axes=axes, epsilon=epsilon, margin=margin, track=track)

    @staticmethod
    def _shape(x: Shape, w: Shape | None, b: Shape | None, axes: Shape, **_: Any) -> Shape:
        return _check_parameters(x, axes, w=w, b=b)

    @classmethod
    def _forward(
        cls, x: Array, w: Array, b: Array, axes: Shape, epsilon: float, margin: float, **_: Any
    ) -> tuple[Array, Array]:
        statistics = moments(x, axes, epsilon + margin)
        mean, deviation = halves(statistics)
        return _output(x, mean, _scaled(deviation, _or_one(w), epsilon, margin), b), statistics

    def _keep(
        self, operands: Any, inputs: list[Any], extra: Array, common: np.dtype, settings: Any
    ) -> None:
        super()._keep(operands, inputs, extra, common, settings)
        if settings["track"] is not None and self.size:
            count = count_of(self.shape, settings["axes"])
            settings["track"](self._device, count).move(*halves(extra), is_deviation=True)

    def _backward(
        self, dy: Array, saved: Saved, axes: Shape, epsilon: float, margin: float, **_: Any
    ) -> Gradients:
        (x, w, _b), (mean, deviation) = saved.inputs, halves(saved.extra)
        total, products = halves(gradient_sums(dy, x, mean, axes))
        dx = None
        if saved.wanted[0]:
            share = 1 / max(count_of(x.shape, axes), 1)
            slope = _slope(deviation, products, share, epsilon, margin)
            gain = _scaled(deviation, _or_one(w), epsilon, margin)
            dx = _standardized_gradient(x, dy, mean, gain, total, share, slope, dtype=x.dtype)
        dw = _scaled(deviation, products, epsilon, margin) if saved.wanted[1] else None
        return dx, dw, total


class StandardizeBy(ArrayOp):
    """With a given `mean` and `variance`, which keep their type and get no gradient."""

    _uncast = (1, 2, 3, 4)

    def __new__(
        cls, x: Any, w: Any, b: Any, mean: Any, variance: Any, axes: Shape, epsilon: float
    ) -> Self:
        return cls._apply(x, w, b, mean, variance, axes=axes, epsilon=epsilon)

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return super()._common_type(operands[:3])

    @staticmethod
    def _shape(
        x: Shape, w: Shape, b: Shape | None, mean: Shape, variance: Shape, axes: Shape, **_: Any
    ) -> Shape:
        return _check_parameters(x, axes, w=w, b=b, mean=mean, variance=variance)

    @classmethod
    def _forward(
        cls, x: Array, w: Array, b: Array, mean: Array, variance: Array, axes: Shape, epsilon: float
    ) -> Array:
        return _output(x, mean, _scaled_by(variance, _or_one(w), epsilon), b)

    def _backward(self, dy: Array, saved: Saved, axes: Shape, epsilon: float) -> Gradients:
        x, w, _, mean, variance = saved.inputs
        dx = dw = db = None
        if saved.wanted[0]:
            dx = _times(dy, _scaled_by(variance, _or_one(w), epsilon), dtype=x.dtype)
        if any(saved.wanted[1:3]):
            db, products = halves(gradient_sums(dy, x, mean, axes))
            dw = _scaled_by(variance, products, epsilon)
        return dx, dw, db, None, None
