"""Where batches come from: arrays, or anything that can be iterated over."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from renom_like import cpu
from renom_like._settings import whole_number
from renom_like.core._node import Node
from renom_like.core._op import as_constant
from renom_like.models._batches import Rows, arrays_of
from renom_like.models._classes import ClassWeights, Signs
from renom_like.models._data import Samples

DEFAULT_BATCH_SIZE = 32
# An array is checked this many elements at a time, so that none is copied whole.
_CHECKED = 1 << 16
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")


def _batch_size(given: Any) -> int:
    return whole_number("batch_size", DEFAULT_BATCH_SIZE if given is None else given, 1)


class Source:
    """`steps` is the number of batches in a pass, if that is known."""

    steps: int | None = None
    # The user's object, and for one that does not cut its own batches their size.
    data: Any = None
    batch_size: int | None = None
    shuffle = False
    class_weight: ClassWeights | None = None
    # Whether a batch is worth preparing on another thread.
    is_slow = True
    # Whether a new pass starts at the beginning. A generator goes on where it stopped.
    rewinds = True
    # Whether a callback may write to the data between two epochs.
    may_change = False
    # And whether one may between two steps.
    may_change_in_epoch = False

    def begin_epoch(self) -> None:
        """An epoch may begin in the middle of a pass."""

    def tell(self, hook: str) -> None:
        """Call the user's `on_epoch_begin` or `on_epoch_end`."""

    def open(self, skip: int = 0) -> Iterator[Any]:
        """One pass, without its first `skip` batches."""
        raise NotImplementedError


class ArraySource(Source):
    """The last batch may be short. With no samples there is one empty batch."""

    def __init__(self, samples: Samples, batch_size: int | None) -> None:
        self.samples = samples
        self._size = samples.size
        self.batch_size: int = _batch_size(batch_size)
        self.steps: int = max(-(-samples.size // self.batch_size), 1)
        self.is_slow = samples.is_on_disk()
        # Its copies on GPUs, and a number that grows whenever they may have become stale.
        self.residents: dict[Any, Any] = {}
        self.version = 0
        self._checked: set[Any] = set()
        self._ignoring: dict[int, bool] = {}

    def begin_epoch(self) -> None:
        if self.may_change:
            self.version += 1
            self._checked, self._ignoring = set(), {}

    def open(self, skip: int = 0) -> Iterator[Any]:
        order = np.random.permutation(self.samples.size) if self.shuffle else None
        return (self._batch(step, order) for step in range(skip, self.steps))

    def _batch(self, step: int, order: np.ndarray | None) -> Any:
        """A batch in memory is only named here, since a GPU may gather it for itself."""
        start, stride = step * self.batch_size, self.batch_size
        rows = Rows(self, order, start, min(stride, self._size - start), stride)
        return self.take(rows.picked) if self.is_slow else rows

    def take(self, picked: slice | np.ndarray) -> Any:
        """These samples as a batch. A slice of a file is read only when it is copied."""
        copy = self.is_slow and isinstance(picked, slice)
        return self.samples.rows(picked).as_batch(self.class_weight, copy)

    def take_flat(self, picked: slice | np.ndarray) -> list[Node]:
        """The Nodes of that batch, with less work."""
        if self._typed is None:
            return arrays_of(self.take(picked))
        take: Any = operator.getitem if isinstance(picked, slice) else cpu.take_rows
        return [as_constant(take(array, picked).astype(t, copy=False)) for array, t in self._typed]

    @functools.cached_property
    def first(self) -> Any:
        """A batch of one sample, which shows the structure and the types of all."""
        return self.take(slice(1))

    @functools.cached_property
    def _typed(self) -> list[tuple[np.ndarray, np.dtype]] | None:
        if self.class_weight is not None or not self.is_on_host:
            return None
        arrays = [array for _, array in self.samples.named()]
        return [(a, node.dtype) for a, node in zip(arrays, arrays_of(self.first), strict=True)]

    @functools.cached_property
    def is_on_host(self) -> bool:
        return all(isinstance(array, np.ndarray) for _, array in self.samples.named())

    def array(self, position: int) -> Any:
        """The whole of one of a batch's arrays."""
        return list(self.samples.named())[position][1]

    def has_ignored(self, position: int) -> bool:
        """Whether that array of labels marks any as not counting."""
        if position not in self._ignoring:
            self._ignoring[position] = bool(self.array(position).min(initial=0) < 0)
        return self._ignoring[position] or self.may_change_in_epoch

    def check(self, position: int, function: Callable[..., Any], arguments: Any) -> None:
        """Give a whole array to a function that raises at a bad value, unless it has had it."""
        if (position, function, arguments) in self._checked:
            return
        array = self.array(position)
        if not isinstance(array, np.ndarray) and getattr(function, "takes_gpu_arrays", False):
            function(getattr(array, "_data", array), *arguments)
        rows = max(_CHECKED * len(array) // max(array.size, 1), 1)
        for start in range(0, len(array), rows) if isinstance(array, np.ndarray) else ():
            try:
                function(array[start : start + rows], *arguments)
            except (IndexError, ValueError):
                break
        else:
            self._checked.add((position, function, arguments))
            return
        function(array[: start + rows], *arguments)  # so that the error has the right place


class PyDataset:
    """Batches by index. A subclass defines `__getitem__`, and `__len__` or `num_batches`."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__(self, index).")

    def __len__(self) -> int:
        if type(self).num_batches is PyDataset.num_batches and "num_batches" not in vars(self):
            raise NotImplementedError(f"{type(self).__name__} must define __len__ or num_batches.")
        if self.num_batches is None:
            raise TypeError(f"{type(self).__name__} has no length, since num_batches is None.")
        return self.num_batches

    @property
    def num_batches(self) -> int | None:
        """None if the batches never end."""
        return vars(self)["num_batches"] if "num_batches" in vars(self) else len(self)

    @num_batches.setter
    def num_batches(self, count: int | None) -> None:
        vars(self)["num_batches"] = count

    def __iter__(self) -> Iterator[Any]:
        count = self.num_batches
        return map(self.__getitem__, itertools.count() if count is None else range(count))

    def on_epoch_begin(self) -> None:
        """Called before each epoch, evaluation or prediction."""

    def on_epoch_end(self) -> None:
        """Called after each of them."""


class IterableSource(Source):
    """Each item is x, (x, y) or (x, y, sample_weight). It is checked and copied as it comes.

    `batch_size` is for a distributor. Any other source has its own.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int | None,
        samples_of: Callable[..., Samples],
        inputs_only: bool = False,
    ) -> None:
        self.data = data
        self._samples_of = samples_of
        self._inputs_only = inputs_only
        self._is_indexed = _is_indexed(data)
        self.rewinds = self._is_indexed or not isinstance(data, Iterator)
        self.signs = Signs()
        if _is_distributor(data):
            self.batch_size = _batch_size(batch_size)
            self.steps = -(-len(data) // self.batch_size)
        else:
            self.steps = self._count()

    def _count(self) -> int | None:
        if isinstance(self.data, PyDataset):
            count = self.data.num_batches
            return None if count is None else whole_number("num_batches", count, 0)
        try:
            return len(self.data)
        except TypeError:  # some loaders have the method, but no length
            return None

    def tell(self, hook: str) -> None:
        if self._is_indexed and hasattr(self.data, hook):
            getattr(self.data, hook)()

    def open(self, skip: int = 0) -> Iterator[Any]:
        items = itertools.islice(enumerate(self._items()), skip, None)
        batches = (self._batch(item, f"In batch {position}, ") for position, item in items)
        return batches if skip else self.signs.watching(batches)

    def _items(self) -> Iterable[Any]:
        data = self.data
        if self.batch_size is not None:
            return data.batch(self.batch_size, self.shuffle)
        if not self._is_indexed:
            return data if isinstance(data, Iterable) else data()
        if (count := self._count()) is None:
            return (data[index] for index in itertools.count())
        order = np.random.permutation(count) if self.shuffle else range(count)
        return (data[int(index)] for index in order)

    def _batch(self, item: Any, place: str) -> Any:
        parts = tuple(item) if isinstance(item, tuple | list) else (item,)
        if not 1 <= len(parts) <= 3:
            raise ValueError(
                f"{place}there are {len(parts)} parts, but a batch is x, (x, y) or "
                "(x, y, sample_weight). Put several inputs in a list: ([a, b], y)."
            )
        x, y, weights = (*parts[: 1 if self._inputs_only else 3], None, None)[:3]
        samples = self._samples_of(x, y, weights, place)
        if not self._inputs_only:
            samples.check_finite(place)
        # A generator may fill the same array again while the step is still reading it.
        return samples.as_batch(self.class_weight, copy=True)


def _defines(data: Any, *names: str) -> bool:
    """Whether its class has these. An object's own attributes may have any name."""
    return all(hasattr(type(data), name) for name in names)


def _is_distributor(data: Any) -> bool:
    is_other = isinstance(data, PyDataset | Iterable)
    methods = (getattr(type(data), name, None) for name in ("batch", "data", "__len__"))
    return not is_other and all(map(callable, methods))


def _is_indexed(data: Any) -> bool:
    is_other = isinstance(data, Iterable) or _is_distributor(data)
    return isinstance(data, PyDataset) or (
        _defines(data, "__getitem__", "__len__") and not is_other
    )


def _is_array(x: Any) -> bool:
    """Whether NumPy or a GPU can read it, or it has a type and a shape of its own length."""
    if any(_defines(x, name) for name in _ARRAY_PROTOCOLS) or isinstance(x, memoryview):
        return True
    shape = getattr(x, "shape", None)
    if not isinstance(shape, tuple) or not hasattr(x, "dtype"):
        return False
    return _defines(x, "ndim") or (isinstance(x, Sized) and shape[:1] == (len(x),))


def comes_in_batches(x: Any) -> bool:
    """Whether `x` gives batches, and is not itself the samples."""
    if isinstance(x, list | tuple):
        first = x[0] if x else None
        head = first[0] if isinstance(first, tuple) and first else None
        head = head[0] if isinstance(head, list | tuple) and head else head
        return isinstance(head, Mapping) or bool(getattr(head, "shape", ()))
    if isinstance(x, PyDataset):
        return True
    if isinstance(x, Mapping | str | range) or _is_array(x):
        return False
    return isinstance(x, Iterable) or callable(x) or _is_indexed(x) or _is_distributor(x)


class Reader:
    """Makes the calls of a source: "on_epoch_begin", "open", "next", "close", "on_epoch_end"."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._batches: Iterator[Any] | None = None

    @property
    def is_open(self) -> bool:
        return self._batches is not None

    def __call__(self, method: str, beside: Any = None) -> Any:
        """The methods "open" and "next" give a batch, or None at the end of the pass.

        `beside` has the ids of the random generators that another thread may draw from meanwhile.
        """
        if method == "open":
            self._batches = self.source.open()
        elif method == "close":
            self._batches = None
        elif method != "next":
            return self.source.tell(method)
        batch = None if self._batches is None else next(self._batches, None)
        if batch is None:
            self._batches = None
        return batch
