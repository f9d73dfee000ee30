"""The operators and methods of a Node that are ops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from renom_like import _layout, core
from renom_like.core._numpy import NumpyLike
from renom_like.cuda._arithmetic import require_bools, unsupported
from renom_like.cuda.gpuvalue import GPUValue

if TYPE_CHECKING:
    from renom_like.core._node import Node

_TAKEN = (NumpyLike, float, int, GPUValue)


def _is_left_to(other: Any) -> bool:
    """`__array_ufunc__ = None` is how an object tells arrays to leave operators to it."""
    return other is None or isinstance(other, str) or getattr(other, "__array_ufunc__", 0) is None


def _operator(op: str, reflected: bool = False) -> Any:
    """An operator's method. The ops are Nodes themselves, so they are looked up when first used."""
    apply = None

    def method(self: Operand, other: Any) -> Any:
        nonlocal apply
        if not isinstance(other, _TAKEN) and _is_left_to(other):
            return NotImplemented
        if apply is None:
            apply = getattr(core._operators, op)._apply
        if type(other) is int and self._data.dtype.kind not in "biu":
            other = float(other)
        return apply(other, self) if reflected else apply(self, other)

    return method


def _logical(symbol: str, op: str) -> Any:
    def method(self: Operand, other: Any) -> Any:
        require_bools(symbol, self, other)
        return getattr(core._operators, op)(self, other)

    return method


class Operand(NumpyLike):
    """The base of Node that gives it those."""

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", reflected=True)
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __le__, __ge__ = _operator("LessEqual"), _operator("GreaterEqual")
    __eq__, __ne__ = _operator("Equal"), _operator("NotEqual")
    __and__ = __rand__ = _logical("&", "And")
    __or__ = __ror__ = _logical("|", "Or")
    __xor__ = __rxor__ = _logical("^", "NotEqual")
    # Left undefined, these would fall to an ndarray operand, and leave the graph unnoticed.
    __lshift__ = __rlshift__ = unsupported("<<")
    __rshift__ = __rrshift__ = unsupported(">>")

    def __invert__(self) -> Node:
        require_bools("~", self)
        return core._operators.Equal(self, 0)

    def __matmul__(self, other: Any) -> Node:
        return core._product.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Node:
        return core._product.matmul(other, self)

    def __neg__(self) -> Node:
        return core._operators.Neg(self)

    def __pos__(self) -> Node:
        return core._operators.Pos(self)

    def __abs__(self) -> Node:
        return core._operators.Abs(self)

    def __getitem__(self, index: Any) -> Node:
        return core._indexing.GetItem(self, index)

    def __iter__(self) -> Iterator[Node]:
        return (self[row] for row in range(len(self)))

    def reshape(self, *shape: Any) -> Node:
        """The elements, counted in C order, in another shape. One size may be -1."""
        return core._views.Reshape(self, _layout.as_shape(shape))

    def transpose(self, *axes: Any) -> Node:
        """The axes in the given order; reversed if none is given."""
        return core._views.Transpose(self, axes)

    @property
    def T(self) -> Node:
        """The axes reversed."""
        return self.transpose()
