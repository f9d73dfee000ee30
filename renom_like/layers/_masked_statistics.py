"""Batch normalisation whose statistics leave some positions out, made of ordinary ops."""

from __future__ import annotations

from typing import Any, Self

from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Saved
from renom_like.layers._standardize import Track
from renom_like.operation._functions import sqrt, where
from renom_like.operation._numeric import Maximum, cast, widened
from renom_like.operation._reductions import SumOfSquares, sum
from renom_like.operation._statistics import count_of


class Tracked(ArrayOp):
    """`mean` again. In training, it moves the running statistics towards it and `variance`."""

    def __new__(cls, mean: Any, variance: Any, track: Track) -> Self:
        return cls._apply(mean, variance, track=track)

    @staticmethod
    def _shape(mean: Shape, variance: Shape, track: Track) -> Shape:
        return mean

    @staticmethod
    def _forward(mean: Array, variance: Array, track: Track) -> Array:
        if mode.recording:
            track(getattr(mean, "_device", None), 0).move(mean, variance)
        return _arrays.copied(mean)

    def _backward(self, dy: Array, saved: Saved, track: Track) -> Gradients:
        return dy, None


def standardized_where(
    x: Node, w: Any, b: Any, mask: Node | None, axes: Shape, epsilon: float, track: Track
) -> Node:
    """`Standardize`, with the statistics of the positions at which `mask` is true, or of all.

    `mask` has the shape of x on `axes`, and 1 on the others. `track` is given no count.
    """

    def counted(values: Node) -> Node:
        return values if mask is None else where(mask, values, 0)

    wide = widened(x)
    count = count_of(x.shape, axes) if mask is None else Maximum(sum(mask), 1)
    centre = sum(counted(wide), axes, keepdims=True) / count
    variance = SumOfSquares(counted(wide - centre), axes, keepdims=True) / count
    tracked = Tracked(centre, cast(variance, wide.dtype), track)
    y = (wide - tracked) / cast(sqrt(variance + epsilon), wide.dtype)
    y = y if w is None else y * w
    return cast(y if b is None else y + b, x.dtype if x.dtype.kind not in "biu" else y.dtype)
