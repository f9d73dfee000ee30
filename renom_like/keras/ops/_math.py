"""Arithmetic, reductions and products, with NumPy's meanings. Integers stay integers."""

from __future__ import annotations

import builtins
import math
import string
from collections.abc import Callable
from typing import Any

from renom_like import _layout, operation
from renom_like._dtypes import INT32
from renom_like.core import _operators
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras import _lookup
from renom_like.keras.ops._tensors import OPS, full, op, tensor
from renom_like.operation import _composed, _einsum, _numeric
from renom_like.operation._numeric import Floor, Maximum, Minimum, cast


def _operands(*given: Any) -> list[Any]:
    """Python's numbers stay as they are, so that they have no say in the result's type."""
    operands = [each if isinstance(each, int | float) else tensor(each) for each in given]
    if not builtins.any(isinstance(each, Node) for each in operands):
        operands[0] = tensor(operands[0])
    return operands


def _unary(name: str, function: Callable[[Node], Node]) -> None:
    op(lambda x: function(tensor(x)), name)


def _binary(name: str, function: Callable[..., Node]) -> None:
    op(lambda x1, x2: function(*_operands(x1, x2)), name)


def _divide_no_nan(a: Any, b: Any) -> Node:
    if not isinstance(b, Node):
        return a / b if b else operation.where(False, a / 1, 0)
    is_zero = b == 0
    return operation.where(is_zero, 0, a / operation.where(is_zero, 1, b))


_function: Any
for _name, _function in {
    "negative": _operators.Neg,
    "absolute": _operators.Abs,
    "square": operation.square,
    "sign": _numeric.Sign,
    "exp": operation.exp,
    "expm1": _numeric.Expm1,
    "log": operation.log,
    "log1p": _numeric.Log1p,
    "log2": lambda x: _composed.logarithm(x, 2),
    "log10": lambda x: _composed.logarithm(x, 10),
    "sqrt": operation.sqrt,
    "rsqrt": lambda x: 1 / operation.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "sin": _numeric.Sin,
    "cos": _numeric.Cos,
    "tan": lambda x: _numeric.Sin(x) / _numeric.Cos(x),
    "floor": Floor,
    "ceil": lambda x: -Floor(x * -1.0),
    "logical_not": lambda x: x == 0,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}.items():
    _unary(_name, _function)
for _name, _function in {
    "add": _operators.Add,
    "subtract": _operators.Sub,
    "multiply": _operators.Mul,
    "power": _operators.Pow,
    "maximum": Maximum,
    "minimum": Minimum,
    "floor_divide": _operators.FloorDiv,
    "mod": _operators.Mod,
    "divide": _operators.Div,
    "divide_no_nan": _divide_no_nan,
    "equal": _operators.Equal,
    "not_equal": _operators.NotEqual,
    "less": _operators.Less,
    "less_equal": _operators.LessEqual,
    "greater": _operators.Greater,
    "greater_equal": _operators.GreaterEqual,
    "logical_and": _operators.And,
    "logical_or": _operators.Or,
    "logical_xor": lambda a, b: (tensor(a) != 0) != (tensor(b) != 0),
}.items():
    _binary(_name, _function)


@op
def round(x: Any, decimals: int = 0) -> Node:
    return _composed.rounded(tensor(x), decimals)


@op
def clip(x: Any, x_min: Any, x_max: Any) -> Node:
    x = tensor(x) if x_min is None else Maximum(*_operands(x, x_min))
    return x if x_max is None else Minimum(*_operands(x, x_max))


@op
def where(condition: Any, x1: Any = None, x2: Any = None) -> Node:
    if x1 is None or x2 is None:
        raise NotImplementedError("where without x1 and x2 is not supported by renom_like.keras.")
    return operation.where(tensor(condition), *_operands(x1, x2))


# Reductions


def _as(x: Node, dtype: Any) -> Node:
    return x if dtype is None else cast(x, _lookup.as_dtype(dtype))


@op
def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return operation.sum(tensor(x), axis, keepdims)


@op
def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Node:
    return _as(_composed.product(_as(tensor(x), dtype), axis, keepdims), dtype)


@op
def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return operation.mean(tensor(x), axis, keepdims)


@op
def var(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return _composed.variance(tensor(x), axis, keepdims)


@op
def std(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return _composed.deviation(tensor(x), axis, keepdims)


@op
def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> Any:
    _lookup.only_defaults("moments", synchronized=(synchronized, False))
    return mean(x, axes, keepdims), var(x, axes, keepdims)


def _extreme(reduce: Any, join: Any, x: Node, axis: Any, keepdims: bool, initial: Any) -> Node:
    if initial is None:
        return reduce(x, axis, keepdims)
    if not x.size:
        return full(operation.sum(x, axis, keepdims).shape, initial, x.dtype)
    return join(*_operands(reduce(x, axis, keepdims), initial))


@op
def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Node:
    return _extreme(operation.amax, Maximum, tensor(x), axis, keepdims, initial)


@op
def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Node:
    return _extreme(operation.amin, Minimum, tensor(x), axis, keepdims, initial)


@op
def any(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return operation.sum(tensor(x) != 0, axis, keepdims) > 0


@op
def all(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return operation.sum(tensor(x) == 0, axis, keepdims) == 0


@op
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Node:
    return cast(_composed.first_largest(tensor(x), axis, keepdims), INT32)


@op
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Node:
    return cast(_composed.first_smallest(tensor(x), axis, keepdims), INT32)


@op
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return _composed.log_sum_exp(tensor(x), axis, keepdims)


def _scan(function: Any, x: Any, axis: int | None, dtype: Any) -> Node:
    x = _as(tensor(x), dtype)
    x = x.reshape(x.size) if axis is None else x
    return function(x, _layout.one_axis(x.shape, axis or 0))


@op
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Node:
    return _scan(_composed.running_sum, x, axis, dtype)


@op
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Node:
    return _scan(_composed.running_product, x, axis, dtype)


@op
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    x = tensor(x)
    is_vector = len(_layout.axes_of(x.shape, axis)) == 1
    if ord in (None, 2 if is_vector else "fro"):
        return _composed.norm(x, 2, axis, keepdims)
    if not is_vector or isinstance(ord, str) or not ord:
        raise NotImplementedError(f"norm does not support ord={ord!r} for these axes.")
    return _composed.norm(x, ord, axis, keepdims)


@op
def normalize(x: Any, axis: int = -1, order: int = 2, epsilon: float | None = None) -> Node:
    if not order >= 1:
        raise ValueError(f"The order of normalize must be 1 or more, not {order}.")
    return _composed.normalized(tensor(x), order, axis, 1e-7 if epsilon is None else epsilon)


# Products


def _factors(*given: Any) -> list[Node]:
    """As in Keras, products of int8 alone are summed in int32."""
    factors = [tensor(each) for each in given]
    is_int8 = builtins.all(each.dtype == "int8" for each in factors)
    return [cast(each, INT32) for each in factors] if is_int8 else factors


@op
def matmul(x1: Any, x2: Any) -> Node:
    return operation.matmul(*_factors(x1, x2))


@op
def einsum(subscripts: str, *operands: Any) -> Node:
    return _einsum.einsum(subscripts, _factors(*operands))


@op
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Node:
    a, b = tensor(x1), tensor(x2)
    if isinstance(axes, int):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    first, second = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    of_a, of_b = map(_layout.as_shape, axes)
    if len(of_a) != len(of_b):
        raise ValueError(f"axes must name as many axes of x1 as of x2, but is {axes}.")
    pairs = list(zip(of_a, of_b, strict=True))
    for mine, theirs in pairs:
        if a.shape[mine] != b.shape[theirs]:
            raise ShapeError(f"The shapes {a.shape} and {b.shape} differ on the axes {pairs}.")
        second[theirs] = first[mine]
    letters = first + "".join(second)
    result = "".join(letter for letter in letters if letters.count(letter) == 1)
    return _einsum.einsum(f"{first},{''.join(second)}->{result}", (a, b))


@op
def dot(x1: Any, x2: Any) -> Node:
    a, b = tensor(x1), tensor(x2)
    if not a.ndim or not b.ndim:
        return a * b
    return tensordot(a, b, (-1, -2 if b.ndim > 1 else 0))


@op
def outer(x1: Any, x2: Any) -> Node:
    a, b = tensor(x1), tensor(x2)
    return a.reshape(a.size, 1) * b.reshape(b.size)


OPS |= {"abs": OPS["absolute"], "true_divide": OPS["divide"], "amax": max, "amin": min}
