"""The base of the ops that are one formula forward and one for each gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._integers import IntegerFormula, integer_type
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Saved, constant, float_constant
from renom_like.cuda._device import Device
from renom_like.cuda._elementwise import Launch
from renom_like.cuda._formula import Formula


class Elementwise(ArrayOp):
    """A subclass gives `value`, a function of the operands, and `gradients`, one for each.

    A gradient's parameters name what it needs: operands by their names in `value`, the result as
    `y`, and the result's gradient as `dy`. With no `gradients`, the op is never recorded.

        class exp(Elementwise):
            value = lambda x: np.exp(x)
            gradients = (lambda y, dy: y * dy,)

    It gives floats, unless it has a `_least_integer`. Then integers give integers of their common
    type, and bools alone give that one.
    """

    value: ClassVar[Any]
    gradients: ClassVar[tuple[Any, ...]] = ()
    _value: ClassVar[Formula]
    _gradients: ClassVar[list[Formula]]
    _takes_numbers = True
    _least_integer: ClassVar[np.dtype | None] = None

    def __init_subclass__(cls) -> None:
        if "value" in vars(cls):
            name = cls.__name__.strip("_").lower()
            cls._value = Formula(cls.value, name)
            cls._gradients = [Formula(each, f"{name}_gradient") for each in cls.gradients]
            cls._differentiable = bool(cls.gradients)
            cls._is_flat = all(each is flat for each in cls.gradients)

    def __new__(cls, *operands: Any, **named: Any) -> Self:
        expected = cls._value.parameters
        if named or len(operands) < len(expected):
            operands += tuple(named.pop(name, None) for name in expected[len(operands) :])
        is_whole, has_node = not named and len(operands) == len(expected), False
        for each in operands:
            is_whole = is_whole and each is not None
            has_node = has_node or isinstance(each, Node)
        if not is_whole:
            raise TypeError(f"{cls.__name__}({', '.join(expected)}) takes arrays or numbers.")
        if not has_node:
            first = (constant if cls._least_integer is None else float_constant)(operands[0])
            operands = (first, *operands[1:])
        return cls._apply(*operands)

    @classmethod
    def _apply_in_full(
        cls, given: tuple[Any, ...], settings: dict[str, Any], key: tuple[Any, ...] | None = None
    ) -> Any:
        real = cls._integer_type(given)
        if real is None:
            return super()._apply_in_full(given, settings, key)
        return cls._of_integers(given, real)

    @classmethod
    def _integer_type(cls, operands: Sequence[Any]) -> np.dtype | None:
        """The type to compute in, if that is no float."""
        if cls._least_integer is None or (real := integer_type(operands)) is None:
            return None
        return cls._least_integer if real == _dtypes.BOOL else real

    @classmethod
    def _of_integers(cls, operands: Sequence[Any], real: np.dtype) -> Node:
        return IntegerFormula(cls._value, operands, real, cls._dtype(real, operands))

    @staticmethod
    def _shape(*shapes: Shape) -> Shape:
        return _layout.broadcast(*shapes)

    @classmethod
    def _prepared(cls, inputs: Sequence[Any], common: np.dtype, device: Device | None) -> list[Any]:
        """A formula converts each element as it reads it, provided that it knows the type."""
        if any(
            getattr(each, "dtype", None) == common for each in inputs if type(each) is not float
        ):
            return list(inputs)
        return [each if type(each) is float else _arrays.cast(each, common) for each in inputs]

    @classmethod
    def _forward(cls, *operands: Any) -> Array:
        return cls._value(*operands)

    @classmethod
    def _launch(cls, inputs: Sequence[Any], dtype: np.dtype) -> Launch | None:
        """A subclass with a GPU method of its own overrides this too."""
        return cls._value.launch(inputs, dtype)

    def _backward(self, dy: Array, saved: Saved) -> Gradients:
        named = dict(zip(self._value.parameters, saved.inputs, strict=True), y=saved.output, dy=dy)
        operands = zip(self._gradients, saved.inputs, saved.wanted, strict=True)
        return [
            self._gradient(formula, named, operand) if wanted else None
            for formula, operand, wanted in operands
        ]

    @staticmethod
    def _gradient(formula: Formula, named: dict[str, Any], operand: Array) -> Array:
        dy = named["dy"]
        if formula.function is unchanged:
            return dy
        # The terms for a broadcast operand are yet to be summed, so none is rounded to 16 bits.
        dtype = _dtypes.computed_in(dy.dtype) if operand.size < dy.size else None
        return formula(*(named[name] for name in formula.parameters), dtype=dtype)


def flat(dy: Any) -> Any:
    """The gradient of a function that is constant between its jumps."""
    return 0 * dy


def unchanged(dy: Any) -> Any:
    """The gradient of an operand that the result follows one to one. It costs nothing."""
    return dy
