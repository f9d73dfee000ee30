"""Reductions over axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like._settings import flag
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._extremes import Amax, Amin
from renom_like.core._integers import integer_type
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Op, Saved, constant
from renom_like.core._operators import Div
from renom_like.cuda._formula import Formula
from renom_like.cuda._reduction import Reduction, locate_extreme
from renom_like.errors import ShapeError
from renom_like.operation._functions import square
from renom_like.operation._statistics import count_of, halves, moments

_SQUARES = Reduction("sum_of_squares", "Real(x) * Real(x)", "a + b", "0", walked=("x",))
_LENGTH = _SQUARES._replace(name="euclidean_length", finish="sqrt(total_)")
_variance_gradient = Formula(
    lambda x, centre, dy, share: (x - centre) * (2 * share) * dy, "variance_gradient"
)
# At their kink, the length and the deviation have the slope 0.
_length_gradient = Formula(
    lambda x, size, dy: np.where(size == 0, 0, x / size * dy), "length_gradient"
)
_deviation_gradient = Formula(
    lambda x, centre, size, dy, share: np.where(size == 0, 0, (x - centre) / size * share * dy),
    "deviation_gradient",
)


class _Total(ArrayOp):
    """The base of sums and means. `dtype` is the result's type."""

    _role = Role.WIDE
    _uncast = (0,)

    def __new__(cls, x: Any, axis: Any = None, keepdims: bool = False) -> Self:
        exact = integer_type([x]) if cls is sum else None
        x = constant(x)
        axes = _layout.axes_of(x.shape, axis)
        dtype = cls._common_type([x]) if exact is None else _dtypes.summed_in(exact)
        return cls._apply(x, axes=axes, keepdims=flag("keepdims", keepdims), dtype=dtype)

    @classmethod
    def _in_float64(cls, x: Node, axis: Any, keepdims: bool) -> Self:
        axes, keepdims = _layout.axes_of(x.shape, axis), flag("keepdims", keepdims)
        return cls._apply(x, axes=axes, keepdims=keepdims, dtype=_dtypes.FLOAT64)

    @staticmethod
    def _shape(x: Shape, axes: Shape, keepdims: bool, dtype: np.dtype) -> Shape:
        return _layout.reduced(x, axes, keepdims)

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return settings["dtype"]

    def _backward(self, dy: Array, saved: Saved, axes: Shape, **settings: Any) -> Gradients:
        shape = saved.inputs[0].shape
        return (_arrays.broadcast_to(dy.reshape(_layout.reduced(shape, axes, True)), shape),)


class sum(_Total):
    """The sum of `x` over an axis, a tuple of axes, or all of them.

    (2, 3, 4) over axis 1 gives (2, 4), or (2, 1, 4) with `keepdims`. An integer or bool Node gives
    integers, of 32 bits at least.
    """

    _forward = staticmethod(_arrays.total)


class mean(_Total):
    """The mean of `x` over an axis, a tuple of axes, or all of them. That of nothing is NaN.

    (2, 3, 4) over axis 1 gives (2, 4), or (2, 1, 4) with `keepdims`.
    """

    @staticmethod
    def _forward(x: Array, axes: Shape, keepdims: bool, dtype: np.dtype) -> Array:
        return _arrays.total(x, axes, keepdims, dtype, count_of(x.shape, axes))

    def _backward(self, dy: Array, saved: Saved, axes: Shape, **settings: Any) -> Gradients:
        share = Div._value(dy, float(count_of(saved.inputs[0].shape, axes)))
        return super()._backward(share, saved, axes)


class SumOfSquares(_Total):
    """It is in float64, whose range holds the square of any float32."""

    def __new__(cls, x: Any, axis: Any = None, keepdims: bool = False) -> Self:
        return cls._in_float64(constant(x), axis, keepdims)

    @staticmethod
    def _forward(x: Array, axes: Shape, keepdims: bool, dtype: np.dtype) -> Array:
        if isinstance(x, np.ndarray):
            return _arrays.total(square._value(_arrays.cast(x, dtype)), axes, keepdims, dtype)
        return _SQUARES(x, axes, keepdims, dtype)

    def _backward(self, dy: Array, saved: Saved, axes: Shape, **settings: Any) -> Gradients:
        (x,), (spread,) = saved.inputs, super()._backward(dy, saved, axes)
        return (square._gradients[0](x, spread, dtype=x.dtype),)


class Length(_Total):
    """The Euclidean norm, in float32 at least. Its squares are summed in float64."""

    def __new__(cls, x: Any, axis: Any = None, keepdims: bool = False) -> Self:
        x = constant(x)
        axes, dtype = _layout.axes_of(x.shape, axis), _dtypes.computed_in(cls._common_type([x]))
        return cls._apply(x, axes=axes, keepdims=flag("keepdims", keepdims), dtype=dtype)

    @staticmethod
    def _forward(x: Array, axes: Shape, keepdims: bool, dtype: np.dtype) -> Array:
        if isinstance(x, np.ndarray):
            squares = SumOfSquares._forward(x, axes, keepdims, _dtypes.FLOAT64)
            return _arrays.cast(np.asarray(np.sqrt(squares)), dtype)
        return _LENGTH(x, axes, keepdims, dtype, real=_dtypes.FLOAT64)

    def _backward(self, dy: Array, saved: Saved, axes: Shape, **settings: Any) -> Gradients:
        (x,), shape = saved.inputs, _layout.reduced(saved.inputs[0].shape, axes, True)
        return (_length_gradient(x, saved.output.reshape(shape), dy.reshape(shape), dtype=x.dtype),)


class Spread(ArrayOp):
    """The standard deviation of an array that is not empty, or if `squared` its variance."""

    _role = Role.WIDE

    def __new__(cls, x: Any, axis: Any, keepdims: bool, squared: bool) -> Self:
        x = constant(x)
        axes = tuple(sorted(_layout.axes_of(x.shape, axis)))
        return cls._apply(x, axes=axes, keepdims=flag("keepdims", keepdims), squared=squared)

    @staticmethod
    def _shape(x: Shape, axes: Shape, keepdims: bool, squared: bool) -> Shape:
        return _layout.reduced(x, axes, keepdims)

    @staticmethod
    def _forward(x: Array, axes: Shape, keepdims: bool, squared: bool) -> tuple[Array, Array]:
        pair = moments(x, axes, epsilon=squared)  # a variance may underflow where its squares do
        y = halves(pair)[1].reshape(_layout.reduced(x.shape, axes, keepdims))
        return square._value(y) if squared else y, pair

    def _backward(self, dy: Array, saved: Saved, axes: Shape, squared: bool, **_: Any) -> Gradients:
        (x,), (centre, size) = saved.inputs, halves(saved.extra)
        last = dy.reshape(size.shape), 1 / count_of(x.shape, axes)
        if squared:
            return (_variance_gradient(x, centre, *last, dtype=x.dtype),)
        return (_deviation_gradient(x, centre, size, *last, dtype=x.dtype),)


def amax(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """The largest value over an axis, several, or all. Its first position takes the gradient.

    (2, 3, 4) over axis 1 gives (2, 4), or (2, 1, 4) with `keepdims`.
    """
    return Amax(x, axis, keepdims)


def amin(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    """The smallest value over an axis, several, or all. Its first position takes the gradient.

    (2, 3, 4) over axis 1 gives (2, 4), or (2, 1, 4) with `keepdims`.
    """
    return Amin(x, axis, keepdims)


def wide_sum(x: Any) -> sum:
    """The sum of all elements, in float32 at least: a count or a total may not fit in 16 bits."""
    x = constant(x)
    dtype = _dtypes.computed_in(sum._common_type([x]))
    return sum._apply(x, axes=tuple(range(x.ndim)), keepdims=False, dtype=dtype)


class BestClass(Op):
    """The position of the first maximum along axis 1. NaN counts as the largest value."""

    _differentiable = False

    def __new__(cls, x: Any) -> Self:
        return cls._apply(x)

    @staticmethod
    def _shape(x: Shape) -> Shape:
        return (class_axis(x)[0], *x[2:])

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return _dtypes.INT64

    @classmethod
    def _oper_cpu(cls, x: Array) -> Array:
        return x.argmax(axis=1)

    @classmethod
    def _oper_gpu(cls, x: Array) -> Array:
        return locate_extreme(x, (1,), keepdims=False, largest=True)


def class_axis(x: Shape) -> Shape:
    """`x`, if it is the shape of scores that have their classes on axis 1."""
    if len(x) < 2 or not x[1]:
        raise ShapeError(
            f"The scores have shape {x}, but must be (batch, classes, ...) with a class at least."
        )
    return x
