"""Samples as arrays: their checks, and the batches of Nodes that are cut from them."""

from __future__ import annotations

import math
import mmap
import numbers
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, _nests, config
from renom_like.core._node import Node
from renom_like.core._op import as_constant
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.models._classes import ClassWeights

# Arrays are scanned this many elements at a time, so that none is ever copied whole.
_PIECE = 1 << 18


class Samples(NamedTuple):
    """Inputs, targets and weights. Each is an array, a nest of arrays, or None."""

    x: Any
    y: Any = None
    sample_weight: Any = None

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, one_input: bool, prefix: str = "") -> Samples:
        """The user's data, which is not copied if it is arrays already.

        A list of arrays is several inputs, as in Keras, unless it can only be a list of samples.
        """
        if x is None:
            raise TypeError(f"{prefix}x is None, but must be an array of samples.")
        if "pandas" in sys.modules:
            check_indexes(prefix, x=x, y=y, sample_weight=weights)
        rows = None if y is None or _holds_arrays(y) else _length(y)
        x = _arrays_of(x, f"{prefix}x", rows, one_input)
        (first, count), *_ = ((name, len(each)) for name, each in _nests.items(x, f"{prefix}x"))
        y = _arrays_of(y, f"{prefix}y", count)
        samples = cls(x, y, _arrays_of(weights, f"{prefix}sample_weight", count))
        for name, array in samples.named(prefix):
            if len(array) != count:
                raise ShapeError(
                    f"{first} has {count} samples, but {name} has {len(array)} (shape "
                    f"{array.shape}). Axis 0 of every array must count the samples."
                )
        return samples

    def named(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        for field, nest in zip(self._fields, self, strict=True):
            yield from _nests.items(nest, prefix + field)

    @property
    def size(self) -> int:
        return len(_nests.leaves(self.x)[0])

    def rows(self, index: Any) -> Samples:
        return Samples(*(_nests.mapped(lambda array: array[index], nest) for nest in self))

    def is_on_disk(self) -> bool:
        """Whether reading a batch may wait for a memory-mapped file."""
        for _, array in self.named():
            while isinstance(array, np.ndarray):
                array = array.base
            if isinstance(array, mmap.mmap):
                return True
        return False

    def check_finite(self, prefix: str = "") -> None:
        """Raise at the first value that is NaN, infinite, or too large for the precision."""
        for name, array in self.named(prefix):
            if isinstance(array, np.ndarray) and array.size and not _dtypes.is_exact(array.dtype):
                is_input = name.startswith(f"{prefix}x")
                _check_finite(array, name, np.dtype(config.precision) if is_input else _wide())

    def split(self, fraction: float) -> tuple[Samples, Samples]:
        """The head to train on, and the tail to validate with, as Keras cuts them."""
        if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
            raise ValueError(f"validation_split is a fraction between 0 and 1, not {fraction!r}.")
        cut = math.floor(self.size * (1 - fraction))
        if cut in (0, self.size):
            raise ValueError(
                f"validation_split={fraction} of {self.size} samples leaves {cut} to train on "
                f"and {self.size - cut} to validate with. Each needs at least one."
            )
        for y in _nests.leaves(self.y):
            if (unseen := _unseen_classes(y, cut)).size:
                warnings.warn(
                    "validation_split holds out the last samples, and training sees no class "
                    f"{', '.join(map(str, unseen[:5]))}. If the data is sorted, shuffle it first.",
                    stacklevel=3,
                )
        return self.rows(slice(cut)), self.rows(slice(cut, None))

    def as_batch(self, class_weight: ClassWeights | None = None, copy: bool = False) -> Any:
        """What a step is given, as Nodes: x alone, (x, y), or (x, y, sample_weight)."""
        weights = self.sample_weight
        if class_weight is not None:
            if weights is not None:
                raise ValueError("Give class_weight or sample_weight, not both.")
            weights = class_weight.of(self.x, self.y)
        x = _nests.mapped(lambda array: input_node(array, copy), self.x)
        y, weights = (_nests.mapped(lambda a: _target_node(a, copy), n) for n in (self.y, weights))
        if weights is None:
            return x if y is None else (x, y)
        return x, y, weights


def unpack(data: Any) -> tuple[Any, Any, Any]:
    """x, y and sample_weight from a batch. What it lacks is None."""
    x, y, sample_weight, *_ = *(data if isinstance(data, tuple) else (data,)), None, None
    return x, y, sample_weight


def _length(value: Any) -> int | None:
    return len(value) if getattr(value, "shape", True) and hasattr(value, "__len__") else None


def _is_list_of_arrays(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return is_list and all(each is None or getattr(each, "shape", ()) for each in value)


def _holds_arrays(value: Any) -> bool:
    """Whether it is a dict, or a list of arrays, of dicts and of such lists."""
    if not isinstance(value, list | tuple) or not value:
        return isinstance(value, Mapping)
    return all(each is None or getattr(each, "shape", ()) or _holds_arrays(each) for each in value)


def _is_nest_of(value: Any, rows: int | None) -> bool:
    """Whether it can only be, or may well be, several arrays of that many samples."""
    if isinstance(value, Mapping) or not _holds_arrays(value):
        return isinstance(value, Mapping)
    kinds = {type(each) in (list, tuple) for each in value if each is not None}
    is_mixed = len(kinds) > 1 or any(isinstance(each, Mapping) for each in value)
    return is_mixed or all(_length(each) == rows for each in _nests.leaves(value))


def _arrays_of(value: Any, name: str, rows: int | None, is_one: bool = False) -> Any:
    """One array, or lists and dicts of them. `rows` is the number of samples, if it is known."""
    if is_one and _is_list_of_arrays(value) and len(value) == 1 and rows != 1:
        value = value[0]  # a list of one input
    is_several = _is_list_of_arrays(value) and len(value) != rows
    if isinstance(value, Mapping) or (not is_one and (is_several or _is_nest_of(value, rows))):
        return _nest_of(value, name, rows)
    return None if value is None else _array_of(value, name)


def _first_length(nest: Any) -> int | None:
    """That of the first array that is not within a further list, where it might be a sample."""
    entries = (each for _, each in _nests.children(nest))
    lengths = (
        _first_length(each) if isinstance(each, Mapping) else _length(each)
        for each in entries
        if not isinstance(each, list | tuple)
    )
    return next(filter(None, lengths), None)


def _nest_of(value: Any, name: str, rows: int | None) -> Any:
    rows = rows or _first_length(value)

    def converted(each: Any, key: Any) -> Any:
        own = f"{name}[{key!r}]"
        return _nest_of(each, own, rows) if _is_nest_of(each, rows) else _array_of(each, own)

    if not _nests.leaves(nest := _nests.mapped_children(converted, value)):
        raise ValueError(f"{name} holds no array.")
    return nest


def check_indexes(prefix: str, **given: Any) -> None:
    """Rows are paired by position. Two frames that were each put in an order may not agree."""
    first, order = "", None
    for name, value in given.items():
        for own, each in _nests.items(value, name) if _holds_arrays(value) else [(name, value)]:
            index = each.index if hasattr(each, "iloc") else None
            if index is None or (index.dtype.kind in "iu" and index.is_monotonic_increasing):
                continue
            if order is None:
                first, order = own, index
            elif not index.equals(order) and index.is_unique and set(index) == set(order):
                raise ValueError(
                    f"{prefix}{first} and {prefix}{own} have the same index in two orders, but "
                    "samples are paired by position. Align them with .loc, or pass .to_numpy()."
                )


def _array_of(value: Any, name: str) -> Any:
    is_on_gpu = isinstance(value, GPUValue) or getattr(value, "_gpu", None) is not None
    array = value if is_on_gpu else _dtypes.as_numbers(value, name)
    if not array.ndim:
        raise ShapeError(f"{name} has shape (), but must have the samples along axis 0.")
    return array


def _wide() -> np.dtype:
    """The type of float targets and weights: 32 bits at least, since they may be labels."""
    return _dtypes.computed_in(np.dtype(config.precision))


def _check_finite(array: np.ndarray, name: str, dtype: np.dtype) -> None:
    limit = _dtypes.largest(dtype)
    rows = max(_PIECE * len(array) // array.size, 1)
    for start in range(0, len(array), rows):
        piece = array[start : start + rows]
        piece = piece.astype(_dtypes.computed_in(piece.dtype), copy=False)
        if -limit <= piece.min() and piece.max() <= limit:
            continue
        place = np.argwhere(~(np.abs(piece) <= limit))[0]
        value = piece[tuple(place)]
        place[0] += start
        cure = "Fill in or drop the missing values" if np.isnan(value) else "Scale or clip the data"
        raise ValueError(
            f"{name}[{', '.join(map(str, place))}] is {value}, but every value must be finite in "
            f"{dtype}. {cure}, for example with np.nan_to_num."
        )


def _unseen_classes(y: Any, cut: int) -> np.ndarray:
    """The labels, if `y` holds one for each sample, that occur only from `cut` on."""
    if not isinstance(y, np.ndarray) or y.size != len(y):
        return np.empty(0)
    tail = np.unique(y[cut:])
    # Targets with many values, or with fractions, are not classes.
    if len(tail) > max(len(y) // 10, 2) or np.any(tail != np.floor(tail.astype(float))):
        return np.empty(0)
    return tail[~np.isin(tail, y[:cut])].astype(int)


def _node(array: Any, dtype: Any, copy: bool) -> Node:
    if isinstance(array, np.ndarray):
        return as_constant(array.astype(_dtypes.supported(dtype), copy=copy))
    return as_constant(Node(Node(array, dtype), dtype)._data)  # the first shares a GPUValue


def input_node(x: Any, copy: bool = False) -> Node:
    """Wide integers stay as they are, since they may be indices that a float would round."""
    precision = np.dtype(config.precision)
    is_wide = _dtypes.is_exact(x.dtype) and x.dtype.itemsize > 2
    return _node(x, x.dtype if is_wide else precision, copy)


def _target_node(y: Any, copy: bool) -> Node:
    """Integers become signed and of 32 bits at least, so that `2 * y - 1` does not wrap."""
    if y.dtype.kind in "iu":
        is_narrow = y.dtype.itemsize < 4 or y.dtype == np.int32
        return _node(y, np.int32 if is_narrow else np.int64, copy)
    return _node(y, y.dtype if y.dtype == bool else _wide(), copy)
