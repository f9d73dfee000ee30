"""Rearranging, joining and picking elements, with NumPy's meanings."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from renom_like import _layout, operation
from renom_like._dtypes import INT32
from renom_like._settings import number, whole_number
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras.ops._math import where
from renom_like.keras.ops._tensors import diagonals, op, tensor
from renom_like.operation._composed import padded, part
from renom_like.operation._numeric import cast
from renom_like.operation._sources import Broadcast, Ramp


@op
def reshape(x: Any, newshape: Any) -> Node:
    return tensor(x).reshape(newshape)


@op
def ravel(x: Any) -> Node:
    x = tensor(x)
    return x.reshape(x.size)


@op
def transpose(x: Any, axes: Any = None) -> Node:
    return operation.transpose(tensor(x), axes)


@op
def moveaxis(x: Any, source: Any, destination: Any) -> Node:
    x = tensor(x)
    sources, places = (normalize_axis_tuple(each, x.ndim) for each in (source, destination))
    if len(sources) != len(places):
        raise ValueError(f"source {source} and destination {destination} must be equally long.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return x.transpose(order)


@op
def swapaxes(x: Any, axis1: int, axis2: int) -> Node:
    x = tensor(x)
    first, second = (_layout.one_axis(x.shape, axis) for axis in (axis1, axis2))
    return x.transpose([{first: second, second: first}.get(k, k) for k in range(x.ndim)])


@op
def expand_dims(x: Any, axis: Any) -> Node:
    x = tensor(x)
    shape = list(x.shape)
    for place in sorted(normalize_axis_tuple(axis, x.ndim + np.size(axis))):
        shape.insert(place, 1)
    return x.reshape(shape)


@op
def squeeze(x: Any, axis: Any = None) -> Node:
    x = tensor(x)
    axes = _layout.axes_of(x.shape, axis)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ShapeError(f"x has shape {x.shape}, but an axis to squeeze, {axis}, has size 1.")
    return x.reshape([size for k, size in enumerate(x.shape) if size != 1 or k not in axes])


@op
def broadcast_to(x: Any, shape: Any) -> Node:
    return Broadcast(tensor(x), _layout.as_shape(shape))


@op
def concatenate(xs: Sequence[Any], axis: int | None = 0) -> Node:
    return operation.concat([*map(ravel if axis is None else tensor, xs)], axis=axis or 0)


@op
def stack(x: Sequence[Any], axis: int = 0) -> Node:
    return concatenate([expand_dims(each, axis) for each in x], axis)


@op
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    return operation.split(tensor(x), indices_or_sections, axis)


@op
def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Node]:
    x = tensor(x)
    axis = _layout.one_axis(x.shape, axis)
    if num not in (None, x.shape[axis]):
        raise ShapeError(f"x has shape {x.shape}, so axis {axis} does not have {num} parts.")
    return [x[(*[builtins.slice(None)] * axis, at)] for at in range(x.shape[axis])]


@op
def tile(x: Any, repeats: Any) -> Node:
    x, counts = tensor(x), _layout.as_shape(repeats)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, sizes, strict=True))
    spread = x.reshape([n for _, size in pairs for n in (1, size)])
    copies = Broadcast(spread, tuple(n for pair in pairs for n in pair))
    return copies.reshape([count * size for count, size in pairs])


@op
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Node:
    x = ravel(x) if axis is None else tensor(x)
    axis = _layout.one_axis(x.shape, axis or 0)
    if np.ndim(repeats):
        return take(x, np.arange(x.shape[axis]).repeat(repeats), axis)
    head, size, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = whole_number("repeats", repeats, 0)
    copies = Broadcast(x.reshape(*head, size, 1, *tail), (*head, size, count, *tail))
    return copies.reshape(*head, size * count, *tail)


@op
def flip(x: Any, axis: Any = None) -> Node:
    x = tensor(x)
    axes = _layout.axes_of(x.shape, axis)
    return x[tuple(builtins.slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


@op
def roll(x: Any, shift: Any, axis: Any = None) -> Node:
    x = tensor(x)
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    for count, each in np.broadcast(shift, axis):
        along = _layout.one_axis(x.shape, int(each))
        if cut := -whole_number("shift", count) % max(x.shape[along], 1):
            x = operation.concat(part(x, along, cut, None), part(x, along, None, cut), axis=along)
    return x


@op
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Node:
    x = tensor(x)
    if mode not in ("constant", "reflect", "symmetric"):
        raise NotImplementedError(f"pad does not support mode={mode!r}.")
    if constant_values is not None and mode != "constant":
        raise ValueError(f'constant_values is for mode="constant", not {mode!r}.')
    value = constant_values or 0
    value = value if isinstance(value, int) else number("constant_values", value)
    for axis, pair in enumerate(np.broadcast_to(pad_width, (x.ndim, 2))):
        before, after = (whole_number("A pad_width", each, 0) for each in pair)
        x = padded(x, axis, before, after, mode, value) if before or after else x
    return x


@op
def slice(inputs: Any, start_indices: Sequence[int], shape: Sequence[int]) -> Node:
    x = tensor(inputs)
    if not len(start_indices) == len(shape) == x.ndim:
        raise ShapeError(f"x has shape {x.shape}, so slice takes {x.ndim} starts and sizes.")
    ends = zip(start_indices, x.shape, strict=True)
    starts = [whole_number("A start", each, -n) + n * (each < 0) for each, n in ends]
    triples = zip(starts, shape, x.shape, strict=True)
    bounds = [(start, whole if size == -1 else start + size) for start, size, whole in triples]
    if any(stop > whole for (_, stop), whole in zip(bounds, x.shape, strict=True)):
        raise ShapeError(f"x has shape {x.shape}, so no slice of {shape} starts at {starts}.")
    return x[tuple(builtins.slice(*pair) for pair in bounds)]


def _indices(given: Any) -> Any:
    """Floats are taken too, since a batch of narrow integers arrives as floats."""
    if isinstance(given, int):
        return given
    indices = tensor(given)
    return indices if indices.dtype.kind in "iu" else cast(indices, INT32)


@op
def take(x: Any, indices: Any, axis: int | None = None) -> Node:
    x = ravel(x) if axis is None else tensor(x)
    return x[(*[builtins.slice(None)] * _layout.one_axis(x.shape, axis or 0), _indices(indices))]


@op
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Node:
    x, indices = ravel(x) if axis is None else tensor(x), _indices(tensor(indices))
    if indices.ndim != x.ndim:
        raise ShapeError(f"x has shape {x.shape} and the indices {indices.shape}: ranks differ.")
    axis = _layout.one_axis(x.shape, axis or 0)
    shapes = [(size, *[1] * (x.ndim - k - 1)) for k, size in enumerate(x.shape)]
    return x[tuple(indices if k == axis else Ramp(0, 1, s, INT32) for k, s in enumerate(shapes))]


def _triangle(x: Any, k: int, is_lower: bool) -> Node:
    x = tensor(x)
    if x.ndim < 2:
        raise ShapeError(f"x has shape {x.shape}, but must be a matrix or a stack of them.")
    rows, columns = diagonals(x.shape[-2], x.shape[-1], k)
    zero = False  # it takes on any type
    return where(rows >= columns if is_lower else rows <= columns, x, zero)


@op
def tril(x: Any, k: int = 0) -> Node:
    return _triangle(x, k, is_lower=True)


@op
def triu(x: Any, k: int = 0) -> Node:
    return _triangle(x, k, is_lower=False)
