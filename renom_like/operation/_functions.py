"""Functions of each element."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from renom_like import _dtypes
from renom_like.core._elementwise import Elementwise, unchanged
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.core._op import constant, float_constant


class square(Elementwise):
    """The square of each element. x has any shape."""

    _role = Role.WIDE
    _least_integer = _dtypes.INT32
    value = lambda x: x * x
    gradients = (lambda x, dy: 2 * x * dy,)


class sqrt(Elementwise):
    """The square root of each element. x has any shape."""

    value = lambda x: np.sqrt(x)
    gradients = (lambda y, dy: dy / (2 * y),)


class exp(Elementwise):
    """e to the power of each element. x has any shape."""

    _role = Role.WIDE
    value = lambda x: np.exp(x)
    gradients = (lambda y, dy: y * dy,)


class log(Elementwise):
    """The natural logarithm of each element. x has any shape."""

    _role = Role.WIDE
    value = lambda x: np.log(x)
    gradients = (lambda x, dy: dy / x,)


class where(Elementwise):
    """`a` where `condition` holds or is not 0, and `b` elsewhere. All three broadcast."""

    _least_integer = _dtypes.BOOL
    value = lambda condition, a, b: np.where(condition != 0, a, b)
    gradients = (
        unchanged,  # never asked for, since bools have no gradient
        lambda condition, dy: np.where(condition != 0, dy, 0),
        lambda condition, dy: np.where(condition != 0, 0, dy),
    )

    def __new__(cls, condition: Any, a: Any, b: Any) -> Self:
        condition = constant(condition, _dtypes.FLOAT64)
        if condition.dtype != _dtypes.BOOL:
            condition = condition != 0
        if not isinstance(b, Node | None) and not isinstance(a, Node | int | float | None):
            a = float_constant(a)
        return super().__new__(cls, condition, a, b)

    @classmethod
    def _integer_type(cls, operands: Sequence[Any]) -> np.dtype | None:
        return super()._integer_type(operands[1:])
