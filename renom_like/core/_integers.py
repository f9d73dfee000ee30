"""Arithmetic on integers and bools, which keeps their type and every digit.

An op that can give integers hands such operands to one of these ops. So a trace tells the two
apart, and no rewrite fuses integers into a kernel for floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from renom_like import _dtypes, _layout, _matrices, errors
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node
from renom_like.core._op import Op, as_operand, constant
from renom_like.cuda._device import Device
from renom_like.cuda._formula import Formula
from renom_like.cuda._kernel import blocks_for, load_kernel

_NUMBER = int | float | np.integer | np.floating
_NEGATIVE_POWER = errors._coded(
    lambda value, place: ValueError(
        f"The exponent {value:g}{place} is negative, but a power of integers is an integer. Make "
        "the base a float, as in 2.0 ** ids."
    )
)


def integer_type(operands: Sequence[Any]) -> np.dtype | None:
    """Their common type, if they are all integers or bools, and one at least is a Node.

    Plain arrays with no Node among them count as floats, as in ReNom.
    """
    has_node = False
    for each in operands:
        if isinstance(each, Node):
            if not _dtypes.is_exact(each.dtype):
                return None
            has_node = True
    if not has_node:
        return None
    return _dtypes.common_integer(
        [each if isinstance(each, _NUMBER) else as_operand(each) for each in operands]
    )


class _OnIntegers(Op):
    """The setting `real` is the type to compute in, and `dtype` is the result's."""

    _differentiable = False

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        """The type in which an export computes."""
        return _dtypes.INT64

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return settings["dtype"]

    @classmethod
    def _prepared(cls, inputs: Sequence[Any], common: np.dtype, device: Device | None) -> list[Any]:
        return list(inputs)


class IntegerFormula(_OnIntegers):
    """An elementwise formula."""

    _takes_numbers = True

    def __new__(cls, formula: Formula, operands: Any, real: np.dtype, dtype: np.dtype) -> Self:
        # A trace keeps numbers as floats, so one that a float would round goes in as an array.
        exact = (
            constant(np.array(each, real)) if _dtypes.is_long(each) else each for each in operands
        )
        return cls._apply(*exact, formula=formula, real=real, dtype=dtype)

    @staticmethod
    def _shape(*shapes: Shape, **settings: Any) -> Shape:
        return _layout.broadcast(*shapes)

    @classmethod
    def _oper_cpu(cls, *operands: Any, formula: Formula, real: np.dtype, dtype: np.dtype) -> Array:
        given = [int(each) if type(each) is float else each for each in operands]
        return formula.of_integers(given, real, dtype)

    _oper_gpu = _oper_cpu


class IntegerPower(IntegerFormula):
    """A negative exponent is an error, which a GPU raises at its next read."""

    @classmethod
    def _oper_cpu(cls, *operands: Any, **settings: Any) -> Array:
        exponents = operands[1]
        if type(exponents) is not float and exponents.size and exponents.dtype.kind == "i":
            if not isinstance(exponents, np.ndarray):
                dense = exponents._dense(exponents._order)
                kernel = load_kernel(__package__, "integers.cu", "check_exponents", T=dense.dtype)
                kernel(blocks_for(dense.size), dense, dense.size, _NEGATIVE_POWER)
            elif (least := exponents.min()) < 0:
                raise errors._BY_CODE[_NEGATIVE_POWER](float(least), "")
        return super()._oper_cpu(*operands, **settings)

    _oper_gpu = _oper_cpu


class IntegerProduct(_OnIntegers):
    """`a @ b`."""

    def __new__(cls, a: Any, b: Any, dtype: np.dtype) -> Self:
        return cls._apply(a, b, dtype=dtype)

    @staticmethod
    def _shape(a: Shape, b: Shape, dtype: np.dtype) -> Shape:
        return _matrices.product_shape(a, b)

    @classmethod
    def _oper_cpu(cls, a: Array, b: Array, dtype: np.dtype) -> Array:
        return np.asarray(np.matmul(a, b, dtype=dtype))

    @classmethod
    def _oper_gpu(cls, a: Array, b: Array, dtype: np.dtype) -> Array:
        return _matrices.product(_multiply_on_gpu, _arrays.cast(a, dtype), _arrays.cast(b, dtype))


def _multiply_on_gpu(a: Array, b: Array) -> Array:
    y = a._empty(_matrices.product_shape(a.shape, b.shape))
    a, b = (each._broadcast_to(y.shape[:-2] + each.shape[-2:])._dense() for each in (a, b))
    kernel = load_kernel(__package__, "integers.cu", "integer_product", T=y.dtype)
    kernel(blocks_for(y.size), a, b, y, y.size, *a.shape[-2:], b.shape[-1])
    return y
