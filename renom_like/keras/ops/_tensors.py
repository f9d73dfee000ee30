"""Making tensors, and asking what they are."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._dtypes import INT32
from renom_like._settings import number, whole_number
from renom_like.core._node import Node, Variable
from renom_like.core._op import constant
from renom_like.core._operators import Detached
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.keras import _lookup, _trees
from renom_like.keras._symbolic import KerasTensor, symbolic
from renom_like.metrics._state import State
from renom_like.operation import _numeric
from renom_like.operation._joining import concat
from renom_like.operation._sources import Broadcast, Ramp, filled

F = TypeVar("F", bound=Callable[..., Any])
# Everything that `keras.ops` has, by name.
OPS: dict[str, Any] = {}
# The parameters that are settings of ops, and not their operands. Keras takes tensors for them too.
_SETTINGS = {
    *("shape", "newshape", "repeats", "indices_or_sections", "pad_width", "start_indices", "shift"),
    *("start", "stop", "step", "num", "num_classes", "N", "M", "k", "decimals", "constant_values"),
}


def _read(value: Any) -> Any:
    """The numbers in a tensor. One with a gradient stays as it is, for the op to refuse."""
    if isinstance(value, list | tuple):
        return [*map(_read, value)] if _trees.leaves(value, Node) else value
    if not isinstance(value, Node):
        return value.item() if isinstance(value, np.ndarray) and not value.ndim else value
    values = value.as_ndarray()  # in a trace, only then is it known whether it has a gradient
    return value if value._is_live else values.tolist()


def _reading_settings(function: F) -> F:
    names = list(inspect.signature(function).parameters)
    places = {at for at, name in enumerate(names) if name in _SETTINGS}
    if not places:
        return function

    @functools.wraps(function)
    def reading(*args: Any, **kwargs: Any) -> Any:
        return function(
            *(_read(each) if at in places else each for at, each in enumerate(args)),
            **{name: _read(each) if name in _SETTINGS else each for name, each in kwargs.items()},
        )

    return reading  # type: ignore[return-value]


def op(function: F, name: str | None = None) -> F:
    """Put a function in `keras.ops`, where it takes symbolic tensors too."""
    if name is not None:
        function.__name__ = function.__qualname__ = name
    # Tensors with values are read before a call is recorded, and symbolic ones when it is run.
    made = symbolic(_reading_settings(function), f"ops.{function.__name__}")
    OPS[function.__name__] = made = _reading_settings(made)
    return made


def _plain(function: F) -> F:
    """The same for one that looks only at shapes and types."""
    OPS[function.__name__] = function
    return function


def tensor(x: Any) -> Node:
    """A Node as it is, and anything else in Keras's types: Python's integers become int32."""
    x = int(x) if isinstance(x, np.int64) else x
    if isinstance(x, Node | np.ndarray | np.generic | GPUValue):
        return constant(x, x.dtype if x.dtype.itemsize == 2 else None)
    if isinstance(x, int | float):
        is_small = isinstance(x, int) and _dtypes.holds(INT32, x)
        plain = next(each for each in (bool, int, float) if isinstance(x, each))
        kind = INT32 if is_small and plain is int else plain
        return filled((), x, _lookup.as_dtype(kind))
    if isinstance(x, list | tuple) and _trees.leaves(x, Node):
        return concat([tensor(each)[None] for each in x], axis=0)
    array = _dtypes.as_numbers(x, "x")
    fits = array.dtype == _dtypes.INT64 and np.abs(array).max(initial=0) < 2**31
    return constant(array.astype(INT32) if fits else array)


@op
def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Node:
    _lookup.only_defaults("convert_to_tensor", sparse=(sparse or None, None))
    _lookup.only_defaults("convert_to_tensor", ragged=(ragged or None, None))
    x = (
        +x if isinstance(x, Variable | State) else x
    )  # the values of now, whatever it is assigned later
    return tensor(x) if dtype is None else cast(x, dtype)


@op
def array(x: Any, dtype: Any = None) -> Node:
    return convert_to_tensor(x, dtype)


@op
def cast(x: Any, dtype: Any) -> Node:
    dtype = _lookup.as_dtype(dtype)
    if isinstance(x, int | float):
        return filled((), x, dtype)
    is_host = isinstance(x, np.ndarray | list | tuple) and not _trees.leaves(x, Node)
    return _numeric.cast(constant(x, _dtypes.FLOAT64) if is_host else tensor(x), dtype)


@op
def stop_gradient(variable: Any) -> Node:
    x = tensor(variable)
    return Detached(x, x.dtype)


@_plain
def convert_to_numpy(x: Any) -> np.ndarray:
    return x.as_ndarray() if isinstance(x, Node) else np.array(x)


@_plain
def is_tensor(x: Any) -> bool:
    return isinstance(x, Node)


@_plain
def shape(x: Any) -> tuple[Any, ...]:
    return tuple(x.shape) if hasattr(x, "shape") else tensor(x).shape


@_plain
def ndim(x: Any) -> int:
    return len(shape(x))


@_plain
def size(x: Any) -> int | None:
    return None if None in shape(x) else math.prod(shape(x))


@_plain
def dtype(x: Any) -> str:
    return x.dtype if isinstance(x, KerasTensor) else tensor(x).dtype.name


@op
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Node:
    if isinstance(fill_value, int | float | np.number):
        return filled(_layout.as_shape(shape), fill_value, _lookup.as_dtype(dtype))
    return Broadcast(cast(fill_value, dtype), _layout.as_shape(shape))


@op
def zeros(shape: Any, dtype: Any = None) -> Node:
    return full(shape, 0, dtype)


@op
def ones(shape: Any, dtype: Any = None) -> Node:
    return full(shape, 1, dtype)


@op
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Node:
    x = tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@op
def zeros_like(x: Any, dtype: Any = None) -> Node:
    return full_like(x, 0, dtype)


@op
def ones_like(x: Any, dtype: Any = None) -> Node:
    return full_like(x, 1, dtype)


@op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Node:
    given = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    start, stop, step = (number("A bound or a step of arange", each) for each in given)
    if not step:
        raise ValueError("The step of arange must not be 0.")
    if not all(isinstance(each, int | np.integer) for each in given):
        count = max(math.ceil((stop - start) / step), 0)
        return Ramp(start, step, (count,), _lookup.as_dtype(dtype))
    whole = range(*given)
    ends = [*whole[:1], *whole[-1:]]
    if dtype is None:
        dtype = INT32 if all(_dtypes.holds(INT32, each) for each in ends) else _dtypes.INT64
    if any(map(_dtypes.is_long, ends)):
        return cast(np.arange(*given), dtype)
    return Ramp(start, step, (len(whole),), _lookup.as_dtype(dtype))


@op
def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    _lookup.only_defaults("linspace", axis=(axis, 0))
    if np.ndim(start) or np.ndim(stop):
        raise NotImplementedError("linspace between arrays is not supported by renom_like.keras.")
    start, num = number("start", start), whole_number("num", num, 0)
    stop, dtype = number("stop", stop), _lookup.as_dtype(dtype)
    step = (stop - start) / max(num - bool(endpoint), 1)
    is_exact = _dtypes.is_exact(dtype)
    real = _dtypes.FLOAT64 if is_exact else dtype
    if endpoint and num > 1 and start + step * (num - 1) != stop:
        values: Node = concat(Ramp(start, step, (num - 1,), real), filled((1,), stop, real), axis=0)
    else:
        values = Ramp(start, step, (num,), real)
    values = cast(_numeric.Floor(values), dtype) if is_exact else values
    return (values, step) if retstep else values


def diagonals(rows: int, columns: int | None, k: int) -> tuple[Node, Node]:
    """A column and a row of numbers that are equal on the diagonal `k`, to be compared."""
    rows, k = whole_number("N", rows, 0), whole_number("k", k)
    columns = rows if columns is None else whole_number("M", columns, 0)
    return Ramp(k, 1, (rows, 1), INT32), Ramp(0, 1, (columns,), INT32)


@op
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Node:
    rows, columns = diagonals(N, M, k)
    return cast(rows == columns, dtype)


@op
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Node:
    rows, columns = diagonals(N, M, k)
    return cast(rows >= columns, dtype)
