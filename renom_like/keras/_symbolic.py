"""Symbolic tensors, from which functional models are made.

A call on them runs on placeholders, twice, with different sizes for the unknown axes. The axes of
the result that differ are unknown too. So no layer states its shapes a second time.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self, TypeVar, cast

import numpy as np

from renom_like import _dtypes, config
from renom_like.core._arrays import Placeholder
from renom_like.core._node import Node
from renom_like.core._numpy import METHODS, PROPERTIES, _ops
from renom_like.core._trace import Trace
from renom_like.errors import TraceError
from renom_like.keras import _trees

F = TypeVar("F", bound=Callable[..., Any])
Sizes = tuple[int | None, ...]

# What a functional model may call besides layers, by the names that saved files use.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_BATCHES = (12, 24)
# For the other unknown axes, in the order in which they are tried: sizes that survive pooling,
# that have many divisors, and that fit a table of positions.
_LENGTHS = ((256, 512), (840, 1680), (2, 3), (2048, 4096))
_LENGTHS_OF_ZEROS = ((32, 64), (2, 3))
# The methods that on a Node may give an ndarray.
_AS_KERAS_OPS = {"astype": "cast", **{name: name for name in ("all", "any", "argmax", "argmin")}}
_NO_OPS = {"argpartition", "argsort", "nonzero", "searchsorted"}


class _Thread(threading.local):
    is_inferring = False


_thread = _Thread()


def is_inferring() -> bool:
    """Whether the calls that are running serve only to find shapes."""
    return _thread.is_inferring


@dataclass(eq=False)
class SymbolicCall:
    """One call of a layer, or of one of the `FUNCTIONS` by its name. An input has no `args`."""

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any
    serial: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        for tensor in tensors_in(self.output):
            tensor._call = self

    @property
    def inputs(self) -> list[KerasTensor]:
        return tensors_in((self.args, self.kwargs))


def symbolic(function: F, name: str | None = None) -> F:
    """`function`, of Nodes, such that it takes symbolic tensors too."""
    key = name or f"{function.__module__.removeprefix('renom_like.keras.')}.{function.__name__}"
    FUNCTIONS[key] = function

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not tensors_in((args, kwargs)):
            return function(*args, **kwargs)
        return SymbolicCall(key, args, kwargs, infer(function, args, kwargs)).output

    return cast(F, either)


def _operator(name: str, reflected: bool = False) -> Any:
    function = symbolic(getattr(operator, name), f"operator.{name}")
    if reflected:
        return lambda self, other: function(other, self)
    return lambda self, *others: function(self, *others)


def _member(name: str) -> Any:
    """A Node's method, as an op whatever the types are."""

    def method(x: Node, /, *args: Any, **kwargs: Any) -> Any:
        if name in _AS_KERAS_OPS:
            return FUNCTIONS[f"ops.{_AS_KERAS_OPS[name]}"](x, *args, **kwargs)
        if name in ("reshape", "transpose", "copy"):
            return getattr(x, name)(*args, **kwargs)
        return _ops()[f"Node.{name}"](x, *args, **kwargs)

    return symbolic(method, f"Node.{name}")


def mask_of(value: Any) -> Any:
    """The bools that say which of its steps count, if a layer gave it any."""
    return vars(value).get("_keras_mask") if isinstance(value, Node) else None


_symbolic_mask = symbolic(mask_of, "mask")
_equal = _operator("eq")


class KerasTensor:
    """A shape, with None for unknown sizes, and a type: what `Input` and calls on it give."""

    _call: SymbolicCall
    # The shape of its mask, if it has one.
    _mask: Sizes | None = None
    __array_ufunc__ = None  # so that `ndarray + tensor` comes here

    def __init__(self, shape: Any, dtype: Any = "float32", name: str | None = None) -> None:
        self.shape: Sizes = tuple(shape)
        self.dtype: str = _dtypes.supported(dtype).name
        self.name = name or "keras_tensor"

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __neg__, __abs__, __invert__ = map(_operator, ("neg", "abs", "invert"))
    __ne__, __getitem__ = _operator("ne"), _operator("getitem")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        """As in Keras, two tensors are equal if they are one, so that lists can be searched."""
        return _equal(self, other) if isinstance(other, int | float | np.ndarray) else self is other

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> KerasTensor:
        return self.transpose()  # type: ignore[attr-defined]

    @property
    def _keras_mask(self) -> Any:
        return None if self._mask is None else _symbolic_mask(self)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A KerasTensor is symbolic: it has a shape and a type, but no values. Pass it to "
            "layers and to keras.ops, or do this in the `call` of a layer of your own."
        )

    __array__ = __bool__ = __float__ = __int__ = __iter__ = numpy = _refuse

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without the calls that led to it, whose chain may be too long for `pickle`."""
        return {name: value for name, value in vars(self).items() if name != "_call"}

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"


for _name in sorted(METHODS - _NO_OPS | {"reshape", "transpose", "copy"}):
    setattr(KerasTensor, _name, _member(_name))
for _name in PROPERTIES:
    setattr(KerasTensor, _name, property(_member(_name)))


def tensors_in(tree: Any) -> list[KerasTensor]:
    return _trees.leaves(tree, KerasTensor)


def shapes_in(tree: Any) -> Any:
    return _trees.mapped(lambda each: getattr(each, "shape", None), tree)


def is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        each is None or isinstance(each, int | np.integer) for each in value
    )


def tensors_for(shapes: Any) -> Any:
    """A tensor of floats for a shape, or for each in a list or a dict of shapes."""
    if is_shape(shapes):
        return KerasTensor(shapes, config.precision)
    if isinstance(shapes, dict):
        return {key: tensors_for(each) for key, each in shapes.items()}
    if not isinstance(shapes, list | tuple):
        raise TypeError(f"A shape is a tuple such as (None, 8), not {shapes!r}.")
    return [tensors_for(each) for each in shapes]


@contextlib.contextmanager
def inferring(trace: Trace) -> Iterator[None]:
    before = _thread.is_inferring
    try:
        _thread.is_inferring = True
        with trace.running():
            yield
    finally:
        _thread.is_inferring = before


def infer(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """What `function` gives for these arguments, as tensors that belong to no call yet."""
    try:
        return _infer(function, args, kwargs, computes=False)
    except TraceError:  # it reads values, or uses an op that has no shape rule
        return _infer(function, args, kwargs, computes=True)


def _infer(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], computes: bool) -> Any:
    def run(batch: int, length: int) -> Any:
        stand_in = functools.partial(_stand_in, batch=batch, length=length, computes=computes)
        given, named = _trees.mapped(stand_in, (args, kwargs), KerasTensor)
        with inferring(Trace(computes)):
            return function(*given, **named)

    sizes = [size for each in tensors_in((args, kwargs)) for size in each.shape[1:]]
    candidates = [*(_LENGTHS_OF_ZEROS if computes else _LENGTHS)]
    # An unknown axis may have to match a known one.
    candidates += [(size, size) for size in dict.fromkeys(sizes) if size is not None]
    errors = []
    for lengths in candidates if None in sizes else candidates[:1]:
        try:
            first, second = map(run, _BATCHES, lengths)
        except (ValueError, IndexError) as error:
            errors.append(error)
        else:
            pairs = zip(_trees.leaves(first, Node), _trees.leaves(second, Node), strict=True)
            others = {id(a): b for a, b in pairs}
            return _trees.mapped(lambda a: _tensor(a, others[id(a)]), first, Node)  # noqa: B023
    stood = f"{_BATCHES[0]} for the batch" + f" and {candidates[0][0]} for None" * (None in sizes)
    errors[0].add_note(f"The call was on symbolic tensors, with {stood}.")
    raise errors[0]


def _stand_in(tensor: KerasTensor, batch: int, length: int, computes: bool) -> Node:
    def node(sizes: Sizes, dtype: np.dtype) -> Node:
        fills = batch, *[length] * len(sizes)
        shape = tuple(fill if n is None else n for n, fill in zip(sizes, fills, strict=False))
        return Node._of(np.zeros(shape, dtype) if computes else Placeholder(shape, dtype))

    made = node(tensor.shape, _dtypes.supported(tensor.dtype))
    if tensor._mask is not None:
        vars(made)["_keras_mask"] = node(tensor._mask, _dtypes.BOOL)
    return made


def _tensor(a: Node, b: Node) -> KerasTensor:
    def shared(a: Node, b: Node) -> Sizes:
        return tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))

    tensor = KerasTensor(shared(a, b), a.dtype)
    if mask_of(a) is not None:
        tensor._mask = shared(mask_of(a), mask_of(b))
    return tensor
