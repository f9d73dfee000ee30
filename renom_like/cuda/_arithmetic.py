"""The operators, functions and reductions of a GPUValue. None of them is recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from renom_like import _dtypes, _layout, _matrices, config
from renom_like.cuda import _blas
from renom_like.cuda._copies import CopyableArray
from renom_like.cuda._elementwise import (
    ElementwiseKernel,
    Launch,
    described,
    empty_result,
    launches,
    remembered,
)
from renom_like.cuda._kernel import shipped_source
from renom_like.cuda._reduction import locate_extreme, reduce_extreme, reduce_sum, searched_axes

NUMBER = bool | int | float | np.number | np.bool_ | _dtypes.Bfloat16Number


def binary(name: str, expression: str, preamble: str = "") -> ElementwiseKernel:
    """The kernel for an expression in `a` and `b`."""
    return ElementwiseKernel(name, ["a", "b"], ["y"], f"y = {expression};", preamble=preamble)


def unary(name: str, expression: str) -> ElementwiseKernel:
    """The kernel for an expression in `x`."""
    return ElementwiseKernel(name, ["x"], ["y"], f"y = {expression};")


ADD = binary("add", "a + b")
SUBTRACT = binary("subtract", "a - b")
MULTIPLY = binary("multiply", "a * b")
DIVIDE = binary("divide", "a / b")
POWER = binary("power", "pow(a, b)")
FUNCTIONS = shipped_source(__package__, "formulas.cuh")
_FLOOR_DIVIDE = binary("floor_divide", "floor_divide_(a, b)", FUNCTIONS)
_MODULO = binary("modulo", "remainder_(a, b)", FUNCTIONS)
EXP = unary("exponential", "exp(x)")
LOG = unary("logarithm", "log(x)")
SQRT = unary("square_root", "sqrt(x)")
SIGMOID = unary("sigmoid", "1 / (1 + exp(-x))")
TANH = unary("hyperbolic_tangent", "tanh(x)")
_NEGATE = unary("negate", "-x")
_ABSOLUTE = unary("absolute", "x <= 0 ? Real(0 - x) : x")
_EQUAL = binary("equal", "a == b")
_NOT_EQUAL = binary("not_equal", "a != b")


def refuse(symbol: str, operands: Sequence[Any] = ()) -> NoReturn:
    """Raise for an operator that arrays lack, or that they have for bools alone."""
    types = " and ".join(str(getattr(each, "dtype", type(each).__name__)) for each in operands)
    lack = f"takes only bools, not {types}" if operands else "is not supported"
    raise TypeError(f"{symbol} {lack}. Compute it in NumPy, on rm.to_value(x).")


def unsupported(symbol: str) -> Any:
    """The method for such an operator."""
    return lambda self, other: refuse(symbol)


def require_bools(symbol: str, *operands: Any) -> None:
    """`& | ^ ~` combine the results of comparisons, and do nothing else."""
    if not all(getattr(each, "dtype", type(each)) == _dtypes.BOOL for each in operands):
        refuse(symbol, operands)


def _is_host_array(value: Any) -> bool:
    """Whether it is an ndarray, a list or a data frame. A Node computes for itself."""
    if isinstance(value, NUMBER) or hasattr(value, "get_gpu"):
        return False
    return isinstance(value, list | tuple) or hasattr(value, "__array__")


def _operator(compute: str, kernel: ElementwiseKernel, **options: Any) -> Any:
    def method(self: ComputingArray, other: Any) -> Any:
        if options.get("form") == "in place" and hasattr(other, "get_gpu"):
            # Left to a Node, `out += node` would bind a new array and leave `out` as it was.
            resident = getattr(other, "_gpu", other)
            other = np.asarray(other) if resident is None else resident
        if _is_host_array(other):
            other = self._operand(other)
        elif not isinstance(other, ComputingArray | NUMBER):
            return NotImplemented
        other = other.item() if isinstance(other, np.generic) else other
        return getattr(self, compute)(kernel, other, **options)

    return method


def _forms(kernel: ElementwiseKernel) -> list[Any]:
    return [_operator("_arithmetic", kernel, form=form) for form in ("", "reflected", "in place")]


class ComputingArray(CopyableArray):
    """The part of GPUValue that computes."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `ndarray + gpuvalue` comes here
    __pandas_priority__ = 5_000  # and `frame + gpuvalue`

    __add__, __radd__, __iadd__ = _forms(ADD)
    __sub__, __rsub__, __isub__ = _forms(SUBTRACT)
    __mul__, __rmul__, __imul__ = _forms(MULTIPLY)
    __truediv__, __rtruediv__, __itruediv__ = _forms(DIVIDE)
    __pow__, __rpow__, __ipow__ = _forms(POWER)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms(_FLOOR_DIVIDE)
    __mod__, __rmod__, __imod__ = _forms(_MODULO)
    __lt__ = _operator("_compare", binary("less", "a < b"))
    __le__ = _operator("_compare", binary("less_equal", "a <= b"))
    __gt__ = _operator("_compare", binary("greater", "a > b"))
    __ge__ = _operator("_compare", binary("greater_equal", "a >= b"))
    __eq__ = _operator("_compare", _EQUAL)
    __ne__ = _operator("_compare", _NOT_EQUAL)
    __hash__ = object.__hash__
    __and__ = __rand__ = _operator("_logic", MULTIPLY, symbol="&")
    __or__ = __ror__ = _operator("_logic", ADD, symbol="|")
    __xor__ = __rxor__ = _operator("_logic", _NOT_EQUAL, symbol="^")
    __lshift__ = __rlshift__ = unsupported("<<")
    __rshift__ = __rrshift__ = unsupported(">>")

    def __invert__(self) -> Self:
        require_bools("~", self)
        return self._compare(_EQUAL, False)

    def __neg__(self) -> Self:
        if self.dtype == _dtypes.BOOL:
            raise TypeError("Bools have no negative. Use ~ to invert them.")
        return self._map(_NEGATE, self.dtype)

    def __pos__(self) -> Self:
        return self.copy()

    def __abs__(self) -> Self:
        return self._map(_ABSOLUTE, self.dtype)

    def exp(self) -> Self:
        """e to the power of each element."""
        return self._map(EXP, self._float_type)

    def log(self) -> Self:
        """The natural logarithm of each element."""
        return self._map(LOG, self._float_type)

    def sqrt(self) -> Self:
        """The square root of each element."""
        return self._map(SQRT, self._float_type)

    def square(self) -> Self:
        """The square of each element."""
        return self * self

    def sigmoid(self) -> Self:
        """The logistic function of each element."""
        return self._map(SIGMOID, self._float_type)

    def tanh(self) -> Self:
        """The hyperbolic tangent of each element."""
        return self._map(TANH, self._float_type)

    # Reductions. They take `out` because NumPy's functions of the same names pass it on.

    def sum(
        self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None
    ) -> Self:
        """The sum over an axis, several, or all. Integers and bools are summed as int64."""
        if dtype is None:
            dtype = _dtypes.INT64 if _dtypes.is_exact(self.dtype) else self.dtype
        axes = _layout.axes_of(self.shape, axis)
        return _stored(reduce_sum(self, axes, keepdims, _dtypes.supported(dtype)), out)

    def mean(
        self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None
    ) -> Self:
        """The mean over an axis, several, or all, as floats."""
        dtype = self._float_type if dtype is None else _dtypes.supported(dtype)
        if dtype not in _dtypes.FLOATS:
            raise TypeError(f"A mean is a float, so dtype cannot be {dtype}.")
        axes = _layout.axes_of(self.shape, axis)
        count = math.prod(self.shape[each] for each in axes)
        return _stored(reduce_sum(self, axes, keepdims, dtype, count), out)

    def max(self, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Self:
        """The largest value over an axis, several, or all; NaN if there is one."""
        return _stored(reduce_extreme(self, searched_axes(self.shape, axis), keepdims, True), out)

    def min(self, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Self:
        """The smallest value over an axis, several, or all; NaN if there is one."""
        return _stored(reduce_extreme(self, searched_axes(self.shape, axis), keepdims, False), out)

    def argmax(self, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Self:
        """The first position of what `max` gives, counted over its axes in C order."""
        return _stored(locate_extreme(self, searched_axes(self.shape, axis), keepdims, True), out)

    def argmin(self, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Self:
        """The first position of what `min` gives, counted over its axes in C order."""
        return _stored(locate_extreme(self, searched_axes(self.shape, axis), keepdims, False), out)

    # Products

    def dot(self, other: Any) -> Self:
        """The matrix product of (M, K) and (K, N)."""
        other = other.get_gpu() if hasattr(other, "get_gpu") else self._operand(other)
        _layout.dot_shape(self.shape, other.shape)
        return self @ other

    def __matmul__(self, other: Any) -> Any:
        if _is_host_array(other):
            other = self._operand(other)
        if not isinstance(other, ComputingArray):
            return NotImplemented
        dtype = _dtypes.common_float((self.dtype, other.dtype), config.precision)
        return _matrices.product(_blas.matmul, self._as(dtype), other._as(dtype))

    def __rmatmul__(self, other: Any) -> Any:
        return self._operand(other) @ self if _is_host_array(other) else NotImplemented

    @property
    def _float_type(self) -> np.dtype:
        return _dtypes.common_float([self.dtype], config.precision)

    def _map(self, kernel: ElementwiseKernel, dtype: np.dtype) -> Self:
        out = empty_result((self,), dtype)
        kernel((self,), (out,), _dtypes.computed_in(dtype))
        return out

    def _arithmetic(self, kernel: ElementwiseKernel, other: Any, form: str) -> Self:
        operands = (other, self) if form == "reflected" else (self, other)
        if form != "in place":
            key, values = described(operands, kernel, form, config.precision)
            if launch := launches.get(key):
                return launch.result_of(operands, values)
        dtype = self._result_type(other, needs_float=kernel in (DIVIDE, POWER))
        if kernel is SUBTRACT and dtype == _dtypes.BOOL:
            raise TypeError("Bools cannot be subtracted. Use ^ to see where they differ.")
        real = _dtypes.computed_in(dtype)
        if form != "in place":
            launch = Launch(kernel, (*operands, empty_result((self, other), dtype)), real)
            return remembered(launches, key, launch).result_of(operands, values)
        if _dtypes.is_exact(self.dtype) and not np.can_cast(dtype, self.dtype, "same_kind"):
            raise TypeError(f"A result of {dtype} cannot be stored in place in {self.dtype}.")
        kernel((self, self._apart(other)), (self,), real)
        return self

    def _compare(self, kernel: ElementwiseKernel, other: Any) -> Self:
        """It compares in a type that holds both sides, so that no integer is rounded."""
        real = _dtypes.computed_in(self.dtype)
        if isinstance(other, ComputingArray):
            real = np.result_type(real, _dtypes.computed_in(other.dtype))
        elif _dtypes.is_exact(real) and not _dtypes.holds(real, other):
            real = _dtypes.FLOAT64
        out = empty_result((self, other), _dtypes.BOOL)
        kernel((self, other), (out,), real)
        return out

    def _logic(self, kernel: ElementwiseKernel, other: Any, symbol: str) -> Self:
        require_bools(symbol, self, other)
        return self._compare(kernel, other)

    def _result_type(self, other: Any, needs_float: bool) -> np.dtype:
        """Floats win over integers, and a number takes the array's type where it can."""
        arrays = [each.dtype for each in (self, other) if isinstance(each, ComputingArray)]
        if needs_float or isinstance(other, float) or not all(map(_dtypes.is_exact, arrays)):
            return _dtypes.common_float(arrays, config.precision)
        return np.result_type(self.dtype, getattr(other, "dtype", other))

    def _operand(self, array: Any) -> Self:
        """A host array on this device. Floats take this array's type, if that is a float."""
        array = _dtypes.as_numbers(array)
        with np.errstate(over="ignore"):
            exact = _dtypes.is_exact(array.dtype)
            return self._put(array if exact else array.astype(self._float_type, copy=False))


def _stored(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if not isinstance(out, ComputingArray):
        raise TypeError(f"out must be a GPUValue, not {type(out).__name__}.")
    out.copy_from(result)
    return out
