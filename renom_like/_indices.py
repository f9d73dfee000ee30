"""NumPy's rules for `x[index]`, worked out from shapes alone, so that index arrays need no read.

Every index is a view of `x`, followed by integer arrays that index neighbouring axes of the view.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like.errors import ShapeError

_WHOLE = (None, None, None)


class Index(NamedTuple):
    """An index without its arrays.

    `items` are ints, None, and slices as (start, stop, step). The view that they give is
    transposed by `order`, and the arrays then index its axes from `place` on. If `distinct`, the
    arrays are known to pick no element twice.
    """

    items: tuple[Any, ...]
    order: Shape
    place: int
    distinct: bool

    def view(self, x: np.ndarray) -> np.ndarray:
        """The view of `x` that the arrays index. It reads no element."""
        items = (slice(*item) if isinstance(item, tuple) else item for item in self.items)
        return x[(*items, ...)].transpose(self.order)

    def key(self, arrays: Sequence[np.ndarray]) -> Any:
        """NumPy's index into that view."""
        return (*[slice(None)] * self.place, *arrays, ...)

    def shape(self, x: Shape, arrays: Sequence[Shape]) -> Shape:
        """The shape of what is selected from `x` with arrays of these shapes."""
        view = self.view(np.broadcast_to(False, x)).shape
        return (*view[: self.place], *picked_shape(arrays), *view[self.place + len(arrays) :])


def picked_shape(arrays: Sequence[Shape]) -> Shape:
    """The shape to which index arrays broadcast."""
    try:
        return _layout.broadcast(*arrays)
    except ShapeError as error:
        raise IndexError(f"The index arrays do not fit together. {error}") from None


def parse(shape: Shape, index: Any, kept: Any) -> tuple[Index, list[Any]]:
    """An index into an array of `shape`, and its integer arrays.

    Those of the types `kept` stay as they are, and the others become ndarrays. All that are on
    the host are checked. A mask is read wherever it is, since the result's shape depends on it.
    """
    given = [_item(each, kept) for each in (index if isinstance(index, tuple) else (index,))]
    spare = _spare_axes(shape, given)
    items: list[Any] = []
    arrays: list[Any] = []
    indexed: list[int] = []  # the axis of the view for each array
    limits: list[tuple[Any, int]] = []
    axis = rank = place = 0
    pickers = [at for at, item in enumerate(given) if isinstance(item, int) or _is_array(item)]
    for at, item in enumerate(given):
        if pickers and at == pickers[0]:
            place = rank
        used = spare if item is ... else _axes_used(item)
        if item is ...:
            new: list[Any] = [_WHOLE] * spare
        elif not _is_array(item):
            new = [item]
        else:
            # A lone True or False is a mask over a new axis of 1.
            new = [_WHOLE] * used or [None]
            indexed += range(rank, rank + len(new))
            if item.dtype.kind == "b":
                arrays += _positions(item, shape, axis)
            else:
                arrays.append(item)
                limits.append((getattr(item, "_data", item), axis))  # a Node may be on the host
        items += new
        axis += used
        rank += 0 if isinstance(item, int) else len(new)
    rank += len(shape) - axis

    picks = math.prod(picked_shape([array.shape for array in arrays]))
    for array, axis in limits:
        if picks and isinstance(array, np.ndarray):
            _check_bounds(array, axis, shape[axis])
    # NumPy puts the picked axes first if anything stands between the arrays and the ints.
    if not arrays or pickers[-1] - pickers[0] >= len(pickers):
        place = 0
    others = [axis for axis in range(rank) if axis not in indexed]
    order = (*others[:place], *indexed, *others[place:])
    kinds = [item.dtype.kind for item in given if _is_array(item)]
    distinct = picks <= 1 or kinds == ["b"]
    return Index(tuple(items), order, place, distinct), arrays


def _is_array(item: Any) -> bool:
    return hasattr(item, "dtype")


def _item(item: Any, kept: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        ends = item.start, item.stop, item.step
        return tuple(None if end is None else operator.index(end) for end in ends)
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    array = item if isinstance(item, kept) else np.asarray(item)
    if isinstance(item, list | tuple | range) and not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"An index is made of ints, slices, None, ... and arrays of integers or bools, but "
            f"this {type(item).__name__} holds {array.dtype}. A Node of indices needs its type "
            "given: rm.Node(indices, np.int64)."
        )
    return np.asarray(array) if array.dtype.kind == "b" else array


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if _is_array(item) and item.dtype.kind == "b" else 1


def _spare_axes(shape: Shape, given: list[Any]) -> int:
    used = sum(map(_axes_used, given))
    if used > len(shape):
        raise IndexError(f"There are too many indices, {used}, for an array of shape {shape}.")
    if sum(item is ... for item in given) > 1:
        raise IndexError("An index can hold only one ellipsis (...).")
    return len(shape) - used


def _positions(mask: np.ndarray, shape: Shape, axis: int) -> tuple[np.ndarray, ...]:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(
            f"A mask of shape {mask.shape} does not match the shape {shape} from axis {axis} on."
        )
    return np.atleast_1d(mask).nonzero()


def _check_bounds(array: np.ndarray, axis: int, size: int) -> None:
    for value in (int(array.max()), int(array.min())):
        if not -size <= value < size:
            raise IndexError(f"The index {value} is out of bounds for axis {axis} of size {size}.")


def as_stored(value: Any, dtype: np.dtype) -> np.ndarray:
    """Host values as assignment converts them. A Python int that does not fit is refused."""
    with np.errstate(over="ignore"):
        return np.asarray(value if isinstance(value, int) else _dtypes.as_numbers(value), dtype)


def fitted_value(value: Any, shape: Shape) -> Any:
    """An array to assign to a selection of `shape`, without the leading 1s that it has too many."""
    given = value.shape
    extra = max(len(given) - len(shape), 0)
    pairs = zip(reversed(given), (*reversed(shape), *[1] * extra), strict=False)
    if not all(size in (1, wanted) for size, wanted in pairs):
        raise ShapeError(f"Values of shape {given} do not broadcast to the selection's, {shape}.")
    return value.reshape(given[extra:]) if extra else value


def split_ranges(size: int, indices_or_sections: Any) -> list[slice]:
    """The pieces of an axis: a number of equal ones, or those between the given positions."""
    if hasattr(indices_or_sections, "ndim"):
        indices_or_sections = np.asarray(indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        count = operator.index(indices_or_sections)
        if count < 1 or size % count:
            raise ShapeError(
                f"An axis of size {size} cannot be split into {count} equal parts. Give the "
                "positions of the cuts as a list."
            )
        cuts = [size // count * piece for piece in range(1, count)]
    else:
        cuts = [operator.index(cut) for cut in indices_or_sections]
    return [slice(start, stop) for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


def joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    """The shape of arrays that are put end to end along `axis`."""
    first = shapes[0]
    for position, shape in enumerate(shapes):
        others = (*shape[:axis], *shape[axis + 1 :])
        if len(shape) != len(first) or others != (*first[:axis], *first[axis + 1 :]):
            raise ShapeError(
                f"Array {position} has shape {shape} and array 0 has {first}, but to be joined "
                f"along axis {axis} they must agree on every other axis."
            )
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])
