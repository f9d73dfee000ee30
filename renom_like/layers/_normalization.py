"""The normalisations that treat each sample by itself, and that of weights."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from renom_like._initializers import Constant
from renom_like._layout import Shape
from renom_like._settings import checked, number
from renom_like._window import per_axis
from renom_like.core._node import Node, Variable
from renom_like.core._op import constant
from renom_like.core._product import dot
from renom_like.errors import ShapeError
from renom_like.layers._base import DEFAULT_INITIALIZER, Parametrized, Weighted
from renom_like.layers._dense import Dense
from renom_like.layers._standardize import Standardize
from renom_like.operation._composed import over_norm

# What ReNom adds to a deviation or a norm, outside the root.
_MARGIN = 1e-5
_SIZED = "A layer is sized by its first input, or by input_size."


def check_batch(x: Shape) -> None:
    """Refuse an input that has no axis beside the batch's."""
    if len(x) < 2:
        raise ShapeError(
            f"x has shape {x}, but must be (batch, channels, ...). "
            "Try x[None] for one sample, or x[:, None] for one feature."
        )


def _channel_shape(x: Shape) -> Shape:
    return (1, x[1]) + (1,) * (len(x) - 2)


def _per_channel(x: Shape, name: str, values: Any) -> Node:
    """One value for each channel, in the shape that broadcasts over x."""
    node, shape = constant(values), _channel_shape(x)
    if node.size != x[1] or (x[1] > 1 and x[1] not in node.shape):
        raise ShapeError(
            f"x has shape {x}, read as (batch, channels, ...), so {name} needs one value for each "
            f"of {x[1]} channels, but it has shape {node.shape}.\n{_SIZED}"
        )
    return node if node.shape == shape else node.reshape(shape)


class LayerNormalize(Parametrized):
    """gain * (x - mean) / (std + 1e-5) + bias, with the mean and std of each whole sample.

    The parameters `gain` and `bias` have the shape x.shape[1:], and start at the given values.
    """

    def __init__(self, gain: float = 0.1, bias: float = 1.0) -> None:
        self._gain, self._bias = number("gain", gain), number("bias", bias)

    def _check_input(self, shape: Shape) -> None:
        check_batch(shape)
        gain = self.params.get("gain")
        if gain is not None and shape[1:] != gain.shape:
            raise ShapeError(
                f"x has shape {shape}, but a sample must have the shape of gain, {gain.shape}.\n"
                "The layer was sized by its first input."
            )

    def weight_initiallize(self, input_size: Shape) -> None:
        values = {"gain": self._gain, "bias": self._bias}
        self.params = {name: Variable(np.full(input_size, each)) for name, each in values.items()}

    def forward(self, x: Any) -> Node:
        standard = Standardize(x, None, None, tuple(range(1, len(x.shape))), margin=_MARGIN)
        return standard * self.params.gain + self.params.bias


def _group_count(x: Shape, groups: int) -> int:
    check_batch(x)
    count = min(*per_axis("groups", groups, 1), max(x[1], 1))
    if x[1] % count:
        raise ShapeError(
            f"x has shape {x}, read as (batch, channels, ...). Its {x[1]} channels do not divide "
            f"into {count} groups; {math.gcd(x[1], count)} would do."
        )
    return count


def group_normalize(x: Any, w: Any, b: Any, groups: int = 32, eps: float = 1e-5) -> Node:
    """w * (x - mean) / sqrt(variance + eps) + b, over each group of each sample's channels.

    x is (N, C, ...), with min(groups, C) groups. w and b have one value a channel; b may be None.
    """
    x = constant(x)
    count = _group_count(x.shape, groups)
    grouped = x.reshape(x.shape[0], count, x.shape[1] // count, *x.shape[2:])
    standard = Standardize(grouped, None, None, tuple(range(2, grouped.ndim)), checked("eps", eps))
    scaled = standard.reshape(x.shape) * _per_channel(x.shape, "w", w)
    return scaled if b is None else scaled + _per_channel(x.shape, "b", b)


class GroupNormalize(Weighted):
    """`group_normalize` as a layer. w, by default 1 at first, and b are (1, C, 1, ...)."""

    SERIALIZED = ("_epsilon", "_group")

    def __init__(
        self,
        input_size: Any = None,
        epsilon: float = 1e-5,
        initializer: Any = None,
        group: int = 32,
        weight_decay: float | None = 0,
    ) -> None:
        self._epsilon = checked("epsilon", epsilon)
        (self._group,) = per_axis("group", group, 1)
        initializer = Constant(1) if initializer is None else initializer
        super().__init__(input_size, False, initializer, weight_decay)

    def _check_input(self, shape: Shape) -> None:
        _group_count(shape, int(self._group))

    def weight_initiallize(self, input_size: Shape) -> None:
        shape = _channel_shape((1, *input_size))
        self._make_parameters(shape, shape)

    def forward(self, x: Any) -> Node:
        w, b = self.params.w, self.params.get("b")
        return group_normalize(x, w, b, int(self._group), float(self._epsilon))


def l2_norm(x: Any, w: Any) -> Node:
    """w * x / (norm + 1e-5), with the norm of x (N, C, ...) over axis 1 and one w a channel."""
    x = constant(x)
    check_batch(x.shape)
    unit = over_norm(x, 1, _MARGIN)
    return unit * _per_channel(x.shape, "w", w)


class L2Norm(Parametrized):
    """`l2_norm` as a layer. w is (C, 1, ...), and starts at `scale`."""

    def __init__(
        self, scale: float = 20, input_size: Any = None, weight_decay: float | None = 0
    ) -> None:
        self._scale = number("scale", scale)
        self._weight_decay = weight_decay
        super().__init__(input_size)

    def _check_input(self, shape: Shape) -> None:
        check_batch(shape)

    def weight_initiallize(self, input_size: Shape) -> None:
        check_batch((1, *input_size))
        w = np.full(_channel_shape((1, *input_size))[1:], self._scale)
        self.params = {"w": Variable(w, weight_decay=self._weight_decay)}

    def forward(self, x: Any) -> Node:
        return l2_norm(x, self.params.w)


class WeightNormalize(Dense):
    """x (N, D) times gain * w / norm, plus bias, with one norm of the whole of w (D, units).

    `gain` and `bias` are (1, units); they start at `gain` and at 1.
    """

    def __init__(
        self,
        units: int,
        gain: float = 0.1,
        initializer: Any = DEFAULT_INITIALIZER,
        input_size: Any = None,
        weight_decay: float | None = 0,
    ) -> None:
        self._gain = number("gain", gain)
        (units,) = per_axis("units", units, 1)
        super().__init__(units, input_size, True, initializer, weight_decay)

    def weight_initiallize(self, input_size: Shape) -> None:
        super().weight_initiallize(input_size)
        ones = np.ones((1, self.params.w.shape[1]))
        self.params.update(gain=Variable(self._gain * ones), bias=Variable(ones))

    def forward(self, x: Any) -> Node:
        direction = over_norm(self.params.w, None)
        return dot._apply(x, direction * self.params.gain, self.params.bias)
