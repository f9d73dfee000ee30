"""More functions of each element, and casts. `keras.ops` and Keras's losses are made of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from renom_like import _dtypes
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._elementwise import Elementwise, flat
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Saved
from renom_like.core._operators import Detached
from renom_like.core._views import Rearrangement


def _winner(own: Any, other: Any, dy: Any) -> Any:
    """Equal operands get half of the gradient each."""
    return np.where(own > other, dy, np.where(own == other, dy / 2, 0))


class Maximum(Elementwise):
    _least_integer = _dtypes.BOOL
    value = lambda a, b: np.maximum(a, b)
    gradients = (lambda a, b, dy: _winner(a, b, dy), lambda a, b, dy: _winner(b, a, dy))


class Minimum(Elementwise):
    _least_integer = _dtypes.BOOL
    value = lambda a, b: np.minimum(a, b)
    gradients = Maximum.gradients[::-1]


def clip(x: Any, low: Any, high: Any) -> Node:
    return Minimum(Maximum(x, low), high)


class Log1p(Elementwise):
    _role = Role.WIDE
    value = lambda x: np.log1p(x)
    gradients = (lambda x, dy: dy / (1 + x),)


class Expm1(Elementwise):
    _role = Role.WIDE
    value = lambda x: np.expm1(x)
    gradients = (lambda x, dy: np.exp(x) * dy,)


class Sin(Elementwise):
    value = lambda x: np.sin(x)
    gradients = (lambda x, dy: np.cos(x) * dy,)


class Cos(Elementwise):
    value = lambda x: np.cos(x)
    gradients = (lambda x, dy: -np.sin(x) * dy,)


class Sign(Elementwise):
    _least_integer = _dtypes.INT32
    value = lambda x: np.sign(x)
    gradients = (flat,)


class Floor(Elementwise):
    value = lambda x: np.floor(x)
    gradients = (flat,)


class Round(Elementwise):
    """Halves go to the even neighbour."""

    value = lambda x: np.rint(x)
    gradients = (flat,)


class _FloatCast(Rearrangement):
    def __new__(cls, x: Node, dtype: np.dtype) -> Self:
        return cls._apply(x, dtype=dtype)

    @staticmethod
    def _shape(x: Shape, dtype: np.dtype) -> Shape:
        return x

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return settings["dtype"]

    @staticmethod
    def _forward(x: Array, dtype: np.dtype) -> Array:
        return _arrays.cast(x, dtype)

    def _backward(self, dy: Array, saved: Saved, dtype: np.dtype) -> Gradients:
        return (dy,)


def cast(x: Node, dtype: np.dtype) -> Node:
    """`x` as `dtype`; itself if it has that type. The gradient goes through between floats."""
    if x.dtype == dtype:
        return x
    if dtype == _dtypes.BOOL:
        return x != 0
    return (Detached if _dtypes.is_exact(x.dtype) or _dtypes.is_exact(dtype) else _FloatCast)(
        x, dtype
    )


def widened(x: Node) -> Node:
    """`x` in float32 at least."""
    return cast(x, _dtypes.computed_in(_dtypes.common_float([x.dtype], _dtypes.FLOAT32)))
