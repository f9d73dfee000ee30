"""What NumPy's functions and ndarray's methods do with a Node: an op, a read, or an error.

They are ops where `_numpy_ops` has one and a gradient or a trace is at stake. Otherwise NumPy reads
the values, unless that would give floats whose gradient a training step would miss.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from renom_like import _dtypes, core
from renom_like._mode import mode
from renom_like.core import _reads
from renom_like.core._arrays import Placeholder
from renom_like.core._readable import Readable

METHODS = frozenset({
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "astype", "clip", "compress",
    "conj", "conjugate", "cumprod", "cumsum", "diagonal", "dot", "flatten", "max", "mean", "min",
    "nonzero", "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum",
    "swapaxes", "take", "trace", "var", "view",
})  # fmt: skip
PROPERTIES = frozenset({"flat", "mT", "real"})
# `ndarray + node` arrives as a ufunc; these go to the Node's own operator, or the reflected one.
_OPERATORS: dict[Any, tuple[str, str]] = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.divide: ("__truediv__", "__rtruediv__"),
    np.power: ("__pow__", "__rpow__"),
    np.matmul: ("__matmul__", "__rmatmul__"),
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
    np.equal: ("__eq__", "__eq__"),
    np.not_equal: ("__ne__", "__ne__"),
}
# These need only the shape and the type of their first argument.
_OF_SHAPES = {"shape", "ndim", "size", "empty_like", "full_like", "ones_like", "zeros_like"}
# These write into their first argument.
_WRITERS = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}


class NumpyLike(Readable):
    """The base of Node that gives it NumPy's protocols and ndarray's members."""

    _recorded: int
    _barrier: str | None
    # With a data frame on the left, an operator still comes to the Node.
    __pandas_priority__ = 10_000

    @property
    def _is_live(self) -> bool:
        """Whether an op on it is recorded."""
        return bool(self._recorded)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self._values(dtype, copy)
        if _is_inexact(values):
            self._require_no_gradient("A conversion to an ndarray, as by np.array,")
            if self._recorded and _is_in_step(self):
                _reads.note_array(values, is_copy=bool(copy))
        return values

    def __float__(self) -> float:
        return self._as_number(super().__float__())

    def _as_number(self, value: Any) -> Any:
        if self._is_in_training:
            _reads.note_number(self)
        return value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in _OPERATORS:
            direct, reflected = _OPERATORS[ufunc]
            if inputs[0] is self:
                return getattr(self, direct)(inputs[1])
            return getattr(self, reflected)(inputs[0])
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        is_numpys = getattr(np, ufunc.__name__, None) is ufunc
        return _function(
            f"np.{name}" if is_numpys else name, getattr(ufunc, method), inputs, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ in _OF_SHAPES and args and isinstance(args[0], NumpyLike):
            blank = np.broadcast_to(np.zeros((), args[0].dtype), args[0].shape)
            return function(blank, *args[1:], **kwargs)
        name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
        return _function(name, function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return functools.partial(_member, name, self)
        if name in PROPERTIES:
            return _member(name, self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def _is_on_gpu(self) -> bool:
        is_on_gpu = super()._is_on_gpu
        self._require_no_gradient("Another array library")
        return is_on_gpu

    def item(self, *index: Any) -> Any:
        """One element as a Python number, which like `float(node)` has no gradient."""
        return self._as_number(self._values().item(*index))

    def tolist(self) -> Any:
        """The values as Python's numbers, in nested lists."""
        return self._exported("tolist").tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The values as bytes."""
        return self._exported("tobytes").tobytes(order)

    def _exported(self, method: str) -> np.ndarray:
        values = self._values()
        if self.size > 1:
            self._require_no_gradient(f"Node.{method}")
        return values

    def _require_no_gradient(self, name: str) -> None:
        """Call it after a read, since a traced Node is recorded only once it has values."""
        if self._is_in_training:
            raise _refusal(name)

    @property
    def _is_in_training(self) -> bool:
        """Whether a training step is at work on it. A `train()` block may hold a whole loop, so
        for a weight that is only during a model's call or step."""
        is_reached = self._recorded or (mode.model is not None and self._is_live)
        return bool(is_reached) and mode.is_training


def _function(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    nodes = list(_nodes_in([*args, *kwargs.values()]))
    if any(map(_is_followed, nodes)):
        result = _as_op(name, args, kwargs)
        if result is not None:
            return result
    return _on_ndarrays(name, function, args, kwargs, _is_in_step)


def _member(name: str, node: NumpyLike, /, *args: Any, **kwargs: Any) -> Any:
    """Floats give Nodes. Integers and bools, which have no gradient, do so only in a trace."""
    nodes = list(_nodes_in([node, *args, *kwargs.values()]))
    if not mode.in_users_op and any(_is_traced(each) or _is_inexact(each) for each in nodes):
        with contextlib.nullcontext() if any(map(_is_followed, nodes)) else mode.unrecorded():
            result = _as_op(f"Node.{name}", (node, *args), kwargs)
        if result is not None:
            return result

    def member(array: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, name)
        return found if name in PROPERTIES else found(*args, **kwargs)

    # `view(np.ndarray)` is ReNom's way to say `np.asarray`.
    is_needed = _is_in_step if name == "view" else _has_gradient
    return _on_ndarrays(f"Node.{name}", member, (node, *args), kwargs, is_needed)


def _as_op(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op's result, or None if there is no op for that function or for these arguments."""
    op = _ops().get(name)
    try:
        result = op and op(*args, **kwargs)
    except (NotImplementedError, TypeError):
        return None
    given = list(_nodes_in([*args, *kwargs.values()]))
    for node in _nodes_in(result):
        if all(node is not each for each in given):
            vars(node)["_writable"] = True  # as NumPy's result would be
    return result


def _on_ndarrays(
    name: str, function: Any, args: Any, kwargs: dict[str, Any], is_needed: Callable[[Any], bool]
) -> Any:
    """NumPy's own result. It may hold no floats if the gradient of an operand `is_needed`."""
    out = kwargs.get("out")
    targets = list(out) if isinstance(out, tuple) else [out]
    if name.endswith(".at") or name.removeprefix("np.") in _WRITERS:
        targets += args[:1]
    if any(isinstance(target, NumpyLike) for target in targets):
        raise TypeError("NumPy cannot write into a Node. Use copy_from.")
    arrays, named = _read(args), {key: _read(value) for key, value in kwargs.items()}
    nodes = list(_nodes_in([*args, *kwargs.values()]))
    if not (_is_inexact(targets) and any(map(is_needed, nodes))):
        result = function(*arrays, **named)
        if not (_is_inexact(result) and any(map(is_needed, nodes))):
            return result
    raise _refusal(f"{name}, with these arguments," if name in _ops() else name)


@functools.cache
def _ops() -> dict[str, Any]:
    """They are made of the packages above this one, which wait until one is needed."""
    return importlib.import_module("renom_like._numpy_ops").OPS


def _is_in_step(node: Any) -> bool:
    """Whether a training step needs its gradient. A loss may come after the `train()` block, so a
    result of a layer's weights belongs to the step until `grad` erases its graph."""
    if not mode.recording or not node._is_live:
        return False
    ops = (
        op for op in core._backward.graph_of(node) if op._called_by is None and not op._is_sample
    )
    operands = (each for op in ops for each in op._operands)
    return mode.is_training or any(getattr(each, "_owner", None) for each in operands)


def _refusal(name: str) -> TypeError:
    return TypeError(
        f"{name} would take a recorded Node out of the graph, and its gradient would be lost. To "
        "keep it, use ops, such as those of rm and keras.ops. To do without it, pass "
        "node.as_ndarray() or rm.stop_gradient(node)."
    )


def _is_traced(node: NumpyLike) -> bool:
    return isinstance(node._data, Placeholder)


def _is_followed(node: NumpyLike) -> bool:
    """Whether a trace or a gradient must go through what is done with it."""
    return _is_traced(node) or _has_gradient(node) or (mode.recording and bool(node._barrier))


def _has_gradient(node: NumpyLike) -> bool:
    """A layer's weights are live throughout `fit`, but a callback only looks at them."""
    is_looked_at = mode.in_loop and not mode.is_training and getattr(node, "_owner", None)
    return mode.recording and node._is_live and not is_looked_at


def _is_inexact(value: Any) -> bool:
    """Whether it is, or holds, floats or complex numbers."""
    if isinstance(value, list | tuple):
        return any(map(_is_inexact, value))
    if isinstance(value, NumpyLike | np.ndarray | np.generic):
        return value.dtype.kind in "fcO" or _dtypes.is_bfloat16(value.dtype)
    return isinstance(value, float | complex | np.flatiter)


def _nodes_in(value: Any) -> Iterator[NumpyLike]:
    if isinstance(value, NumpyLike):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _nodes_in(each)


def _read(value: Any) -> Any:
    if isinstance(value, NumpyLike):
        return value._values()
    if isinstance(value, list):
        return [_read(each) for each in value]
    return tuple(map(_read, value)) if isinstance(value, tuple) else value
