"""NumPy's functions and ndarray's methods as ops: NumPy's signatures over `keras.ops`.

An entry raises TypeError or NotImplementedError for arguments that it does not take, such as `out`.
`core/_numpy.py` then leaves the call to NumPy, or refuses it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from renom_like import _dtypes, _layout
from renom_like.core._arrays import Placeholder
from renom_like.core._node import Node
from renom_like.core._numpy import METHODS, PROPERTIES
from renom_like.core._op import constant
from renom_like.keras import _trees
from renom_like.keras.ops._tensors import OPS as KERAS
from renom_like.keras.ops._tensors import tensor
from renom_like.operation._numeric import cast

Function = Callable[..., Any]


def _astype(x: Node, dtype: Any, *, copy: bool = True) -> Node:
    """A change between floats is an op. One to or from integers is an op only in a trace, and not
    to float64, which unlike an ndarray of that type would widen all that follows."""
    dtype = _dtypes.supported(dtype)
    is_traced = isinstance(x._data, Placeholder) and dtype != _dtypes.FLOAT64
    if not is_traced and (_dtypes.is_exact(dtype) or _dtypes.is_exact(x.dtype)):
        raise NotImplementedError
    return x._copy_as_op() if copy and dtype == x.dtype else cast(x, dtype)


def _view(a: Node) -> Node:
    return a.reshape(a.shape)


def _as(a: Any, dtype: Any) -> Node:
    return tensor(a) if dtype is None else cast(tensor(a), _dtypes.supported(dtype))


def _reduction(name: str) -> Function:
    return lambda a, axis=None, dtype=None, *, keepdims=False: KERAS[name](
        _as(a, dtype), axis, keepdims
    )


def _extreme(name: str) -> Function:
    return lambda a, axis=None, *, keepdims=False, initial=None: KERAS[name](
        a, axis, keepdims, initial
    )


def _spread(name: str, power: float) -> Function:
    def spread(
        a: Node, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Node:
        result = KERAS[name](_as(a, dtype), axis, keepdims)
        count = math.prod(a.shape[each] for each in _layout.axes_of(a.shape, axis))
        if not ddof:
            return result
        return result * (count / (count - ddof) if count > ddof else math.inf) ** power

    return spread


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Node:
    if weights is None:
        return KERAS["mean"](a, axis, keepdims)
    a, weights = tensor(a), tensor(weights)
    if weights.shape != a.shape:
        if weights.shape != (a.shape[axis],):
            raise NotImplementedError
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    return KERAS["sum"](a * weights, axis, keepdims) / KERAS["sum"](
        KERAS["broadcast_to"](weights, a.shape), axis, keepdims
    )


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    return KERAS["clip"](a, min if a_min is None else a_min, max if a_max is None else a_max)


def _diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    matrices = KERAS["moveaxis"](a, (axis1, axis2), (-2, -1))
    rows, columns = np.indices(matrices.shape[-2:]).diagonal(offset, 1, 2)
    return matrices[..., rows, columns]


def _trace(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return KERAS["sum"](_diagonal(a, offset, axis1, axis2), -1)


def _compress(a: Node, condition: Any, axis: int | None = None) -> Node:
    return KERAS["take"](a, np.flatnonzero(condition), axis)


def _sort(a: Node, axis: int | None = -1) -> Node:
    return KERAS["take_along_axis"](a, np.argsort(a, axis), axis)


def _diff(a: Node, n: int = 1, axis: int = -1) -> Node:
    if a.dtype == _dtypes.BOOL or n < 0:
        raise NotImplementedError
    before = (slice(None),) * _layout.one_axis(a.shape, axis)
    for _ in range(n):
        a = a[(*before, slice(1, None))] - a[(*before, slice(None, -1))]
    return a


def _at_least(a: Any, rank: int) -> Node:
    a = tensor(a)
    return a.reshape((1,) * (rank - a.ndim) + a.shape)


def _concatenate(arrays: Any, axis: int | None = 0) -> Node:
    flat = list(map(KERAS["ravel"], arrays)) if axis is None else arrays
    return KERAS["concatenate"](flat, axis or 0)


def _hstack(tup: Any) -> Node:
    arrays = [_at_least(each, 1) for each in tup]
    return _concatenate(arrays, int(arrays[0].ndim > 1))


def _column_stack(tup: Any) -> Node:
    return _concatenate([_at_least(a, 2).T if np.ndim(a) < 2 else a for a in tup], 1)


_ELEMENTWISE = (
    "absolute", "ceil", "cos", "exp", "expm1", "floor", "floor_divide", "log", "log10", "log1p",
    "log2", "maximum", "minimum", "negative", "sign", "sin", "sqrt", "square", "tan", "tanh",
)  # fmt: skip
# The first argument of these has another name in Keras, and the others have NumPy's.
_ALIKE = (
    "broadcast_to", "einsum", "expand_dims", "flip", "moveaxis", "outer", "pad", "ravel", "repeat",
    "roll", "round", "split", "squeeze", "stack", "swapaxes", "take", "tensordot", "tile",
    "transpose", "tril", "triu", "dot", "where",
)  # fmt: skip
_FUNCTIONS: dict[str, Function] = {
    **{name: KERAS[name] for name in (*_ELEMENTWISE, *_ALIKE)},
    **{name: _reduction(name) for name in ("sum", "prod", "mean")},
    **{name: _extreme(name) for name in ("max", "min", "amax", "amin")},
    "add.reduce": lambda a, axis=0, **named: _FUNCTIONS["sum"](a, axis, **named),
    "append": lambda arr, values, axis=None: _concatenate([arr, values], axis),
    "around": KERAS["round"],
    "astype": _astype,
    "atleast_1d": lambda a: _at_least(a, 1),
    "atleast_2d": lambda a: _at_least(a, 2),
    "average": _average,
    "clip": _clip,
    "column_stack": _column_stack,
    "compress": lambda condition, a, axis=None: _compress(a, condition, axis),
    "concatenate": _concatenate,
    "conjugate": _view,
    "copy": lambda a: a._copy_as_op(),
    "cumprod": KERAS["cumprod"],
    "cumsum": KERAS["cumsum"],
    "diagonal": _diagonal,
    "diff": _diff,
    "fabs": KERAS["absolute"],
    "hstack": _hstack,
    "linalg.norm": KERAS["norm"],
    "matrix_transpose": lambda x: KERAS["swapaxes"](x, -1, -2),
    "positive": _view,
    "real": _view,
    "reciprocal": lambda x: 1 / x,
    "remainder": KERAS["mod"],
    "reshape": lambda a, shape: a.reshape(shape),
    "rint": KERAS["round"],
    "sort": _sort,
    "std": _spread("std", 0.5),
    "take_along_axis": lambda arr, indices, axis=-1: KERAS["take_along_axis"](arr, indices, axis),
    "trace": _trace,
    "var": _spread("var", 1),
    "vstack": lambda tup: _concatenate([_at_least(each, 2) for each in tup]),
}
_MEMBERS: dict[str, Function] = {
    **{name: op for name, op in _FUNCTIONS.items() if name in METHODS | PROPERTIES},
    "compress": _compress,
    "conj": _view,
    "flat": KERAS["ravel"],
    "flatten": KERAS["ravel"],
    "mT": _FUNCTIONS["matrix_transpose"],
    "view": _view,
}


def _keeping_digits(op: Function) -> Function:
    """Keras would round an ndarray to float32, even beside a Node of float64."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if any(each.dtype == _dtypes.FLOAT64 for each in _trees.leaves((args, kwargs), Node)):
            wide = lambda a: constant(a, _dtypes.FLOAT64) if a.dtype.kind == "f" else a
            args, kwargs = _trees.mapped(wide, (args, kwargs), np.ndarray)
        return op(*args, **kwargs)

    return call


OPS = {f"np.{name}": _keeping_digits(op) for name, op in _FUNCTIONS.items()}
OPS |= {f"Node.{name}": _keeping_digits(op) for name, op in _MEMBERS.items()}
