"""ReNom's holders of a data set, which cut it into batches, splits and folds."""

from __future__ import annotations

import copy
import itertools
import numbers
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from renom_like._settings import checked, flag, whole_number
from renom_like.core import _arrays
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.errors import ShapeError
from renom_like.models._data import check_indexes

# ReNom has this as a package, with a module `distributor` in it.
__path__: list[str] = []
__all__ = ["GPUDistributor", "NdarrayDistributor", "TimeSeriesDistributor"]


class NdarrayDistributor:
    """Inputs x (samples, ...) and targets y (samples, ...). It neither copies nor changes them.

    `d[i]` is one sample's pair, and `d[a:b]` a distributor. Shuffling uses NumPy's generator.
    """

    def __init__(self, x: Any, y: Any) -> None:
        check_indexes("", x=x, y=y)
        self.x, self.y = (a if np.ma.isMaskedArray(a) else np.asarray(a) for a in (x, y))
        if not self.x.ndim or self.x.shape[:1] != self.y.shape[:1]:
            raise ShapeError(
                f"x has shape {self.x.shape} and y has {self.y.shape}, but axis 0 of both must "
                "count the same samples."
            )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, numbers.Integral):
            return self.x[int(index)], self.y[int(index)]
        part = copy.copy(self)
        part.x, part.y = self.x[index], self.y[index]
        return part

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """(x, y)."""
        return self.x, self.y

    def batch(
        self, batch_size: int, shuffle: bool = True, steps: int | None = None
    ) -> Iterator[tuple[Any, Any]]:
        """Pairs (x, y) that cover the samples once; the last may be short.

        With `steps`, there are that many, and they go round in the same order.
        """
        size = whole_number("batch_size", batch_size, 1)
        order = self._order(shuffle)
        starts: Any = range(0, len(self), size)
        if steps is not None:
            if steps and not starts:
                raise ValueError(f"There are no samples to make {steps} batches from.")
            starts = itertools.islice(itertools.cycle(starts), whole_number("steps", steps, 0))
        return (self[order[start : start + size]].data() for start in starts)

    def split(self, ratio: float = 0.8, shuffle: bool = True) -> Iterator[Self]:
        """Two distributors: one of int(len * ratio) samples, and one of all the rest."""
        cut = int(len(self) * checked("ratio", ratio, most=1))
        return (self[rows] for rows in np.split(self._order(shuffle), [cut]))

    def kfold(
        self, num: int = 4, overlap: bool = False, shuffle: bool = True
    ) -> Iterator[tuple[Self, Self]]:
        """`num` pairs (train, test). Test folds have ceil(len / num) samples; the last, fewer.

        Each sample is tested once, unless `overlap` has the samples shuffled anew for each fold.
        """
        num = whole_number("num", num, 2)
        if num > len(self):
            raise ValueError(f"{len(self)} samples are too few for {num} folds.")
        size = -(-len(self) // num)
        # Earlier folds leave a sample for each later one.
        edges = [min(fold * size, len(self) - (num - fold)) for fold in range(num + 1)]
        if flag("overlap", overlap):
            orders = [self._order(shuffle) for _ in range(num)]
        else:
            orders = [self._order(shuffle)] * num
        return (
            (self[np.delete(order, slice(start, end))], self[order[start:end]])
            for order, (start, end) in zip(orders, itertools.pairwise(edges), strict=True)
        )

    def _order(self, shuffle: bool) -> np.ndarray:
        shuffle = flag("shuffle", shuffle)
        return np.random.permutation(len(self)) if shuffle else np.arange(len(self))


class TimeSeriesDistributor(NdarrayDistributor):
    """`NdarrayDistributor` for sequences: x is (samples, time, features)."""

    def __init__(self, x: Any, y: Any) -> None:
        super().__init__(x, y)
        if self.x.ndim != 3:
            raise ShapeError(
                f"x has shape {self.x.shape}, but must be (samples, time, features). For one "
                "feature, try x[..., None]."
            )


class GPUDistributor(NdarrayDistributor):
    """Its batches are Nodes, on the current GPU if CUDA is active. It uploads one batch ahead."""

    def batch(
        self, batch_size: int, shuffle: bool = True, steps: int | None = None
    ) -> Iterator[tuple[Node, Node]]:
        uploaded = ((_sent(x), _sent(y)) for x, y in super().batch(batch_size, shuffle, steps))
        return (pair for pair, _ in itertools.pairwise(itertools.chain(uploaded, [None])) if pair)


def _sent(array: np.ndarray) -> Node:
    node = constant(array)
    node._on(_arrays.device_for(()))
    return node
