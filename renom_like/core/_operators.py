"""The arithmetic and comparisons behind a Node's operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from renom_like import _dtypes
from renom_like._dtypes import BOOL, INT32
from renom_like._layout import Shape
from renom_like.core._arrays import Array, cast, copied
from renom_like.core._elementwise import Elementwise, flat, unchanged
from renom_like.core._integers import IntegerPower, integer_type
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp
from renom_like.cuda._device import Device
from renom_like.cuda._formula import Formula


class Add(Elementwise):
    _least_integer = BOOL
    value = lambda a, b: a + b
    gradients = (unchanged, unchanged)


class Sub(Elementwise):
    _least_integer = INT32
    value = lambda a, b: a - b
    gradients = (unchanged, lambda dy: -dy)


class Mul(Elementwise):
    _least_integer = BOOL
    value = lambda a, b: a * b
    gradients = (lambda b, dy: b * dy, lambda a, dy: a * dy)


class Div(Elementwise):
    value = lambda a, b: a / b
    gradients = (lambda b, dy: dy / b, lambda b, y, dy: -dy * y / b)


class FloorDiv(Elementwise):
    _least_integer = INT32
    value = lambda a, b: a // b
    gradients = (flat, flat)


class Mod(Elementwise):
    _least_integer = INT32
    value = lambda a, b: a % b
    gradients = (unchanged, lambda a, b, dy: -(a // b) * dy)


class Pow(Elementwise):
    """Integers give floats if the exponent is a negative number.

    In an array of exponents, a negative one is an error, as in NumPy.
    """

    _least_integer = INT32
    _role = Role.WIDE
    value = lambda a, b: a**b
    # a ** 0 is constant in a, and 0 ** b in b; the plain formulas would give NaN there.
    gradients = (
        lambda a, b, dy: np.where(b == 0, 0, dy * b * a ** (b - 1)),
        lambda a, b, y, dy: np.where((a == 0) & (b >= 0), 0, dy * y * np.log(a)),
    )

    @classmethod
    def _integer_type(cls, operands: Sequence[Any]) -> np.dtype | None:
        is_fraction = isinstance(operands[1], int | np.integer) and operands[1] < 0
        return None if is_fraction else super()._integer_type(operands)

    @classmethod
    def _of_integers(cls, operands: Sequence[Any], real: np.dtype) -> Node:
        return IntegerPower(cls._value, operands, real, real)


class Neg(Elementwise):
    _least_integer = INT32
    value = lambda x: -x
    gradients = (lambda dy: -dy,)


class Pos(Elementwise):
    """`+x`: a copy that passes its gradient on."""

    _least_integer = BOOL
    value = lambda x: x * 1
    gradients = (unchanged,)


class Abs(Elementwise):
    _least_integer = BOOL
    value = lambda x: abs(x)
    gradients = (lambda x, dy: np.sign(x) * dy,)


class _Comparison(Elementwise):
    """It gives bools. Integers are compared in float64 unless that may round both sides."""

    @classmethod
    def _integer_type(cls, operands: Sequence[Any]) -> np.dtype | None:
        real = integer_type(operands)
        is_short = (isinstance(each, int) and not _dtypes.is_long(each) for each in operands)
        return None if real is None or real.itemsize < 8 or any(is_short) else real

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return BOOL

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        dtypes = (each.dtype for each in operands if isinstance(each, Node))
        return _dtypes.common_float(dtypes, _dtypes.FLOAT64)

    @classmethod
    def _operand(cls, value: Any, common: np.dtype) -> Any:
        """A number is rounded as the array's values were, or 0.1 would equal no 16-bit float."""
        operand = super()._operand(value, common)
        is_narrow = type(operand) is float and common.itemsize == 2
        return float(cast(np.array(operand), common)) if is_narrow else operand

    @classmethod
    def _prepared(cls, inputs: Sequence[Any], common: np.dtype, device: Device | None) -> list[Any]:
        return list(inputs)

    @classmethod
    def _forward(cls, *operands: Any) -> Array:
        return cls._value(*operands, dtype=BOOL)


class Less(_Comparison):
    value = lambda a, b: a < b


class LessEqual(_Comparison):
    value = lambda a, b: a <= b


class Greater(_Comparison):
    value = lambda a, b: a > b


class GreaterEqual(_Comparison):
    value = lambda a, b: a >= b


class Equal(_Comparison):
    value = lambda a, b: a == b


class NotEqual(_Comparison):
    value = lambda a, b: a != b


class And(_Comparison):
    value = lambda a, b: (a != 0) & (b != 0)


class Or(_Comparison):
    value = lambda a, b: (a != 0) | (b != 0)


class Detached(ArrayOp):
    """A copy in another type that no gradient goes through: what `Node(node)` is in a trace."""

    _uncast = (0,)
    _differentiable = False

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
        if dtype.kind in "iu" and x.dtype in _dtypes.FLOATS:
            return truncated(x, dtype)
        return copied(x) if x.dtype == dtype else x


_within = Formula(lambda x, a, b: np.where(x == x, np.minimum(np.maximum(x, a), b), 0), "within")


def truncated(x: Array, dtype: np.dtype) -> Array:
    """Floats as integers. As in Keras, those out of range stop at its ends, and NaN gives 0."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    result = _within(x, float(low), float(high), dtype=dtype)
    if isinstance(x, np.ndarray):  # a GPU's conversion stops at `high` if that was rounded up
        result[np.asarray(x, _dtypes.FLOAT64) >= high] = high
    return result
