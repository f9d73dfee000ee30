"""A replica's rows of a batch, and how its loss is made to count exactly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from renom_like import _nests, _random
from renom_like._mode import mode
from renom_like.core import _arrays
from renom_like.core._deferred import DeferredTrace
from renom_like.core._node import Node, transferred
from renom_like.cuda._switches import current_device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.distributed._copies import statistics_of
from renom_like.distributed._group import Member
from renom_like.layers._base import Layer
from renom_like.layers._labels import IGNORED, count_labels


def least_rows(model: Layer) -> int:
    """The fewest samples that a shard needs to train on. A batch's statistics take two."""
    return 2 if statistics_of(model) else 1


class Shard:
    """The `rows` samples from `start` that replica `index` of `count` has, of a batch of `total`.

    Its loss counts with `weight`. Where the samples do not go round, the last replicas have a
    weight of 0 and the rows of the first, so that they can still take part in the step.
    """

    def __init__(self, index: int, count: int, total: int, least: int = 1) -> None:
        count = max(min(count, total // least), 1)
        self.counts = index < count
        index = index if self.counts else 0
        rows, spare = divmod(total, count)
        self.start, self.rows = index * rows + min(index, spare), rows + (index < spare)
        self.total = total
        self._fraction = self.rows / total if total else 1.0
        self.weight = self._fraction if self.counts else 0.0
        self.member: Member | None = None
        self._taken: list[tuple[Any, Any]] = []
        # If it has not taken its rows itself: gives the whole batch's count for one of its arrays,
        # and whether that is the same for every batch.
        self.count_labels: Callable[[int], tuple[int, bool]] | None = None
        # The Nodes that the step has written to, by id, with what a sum over the shards starts at.
        self.written: dict[int, Any] = {}

    def note_write(self, node: Node) -> None:
        if id(node) not in self.written:
            is_summed = getattr(node, "aggregation", None) == "sum"
            self.written[id(node)] = node, node.as_ndarray() if is_summed else None

    def take(self, batch: Any) -> Any:
        """Its rows of each ndarray or Node. Those of an array on a GPU come to the current one."""
        if isinstance(batch, tuple):
            return tuple(map(self.take, batch))
        return _nests.mapped(self._part_of, batch)

    def cursor(self) -> _random.Cursor:
        """Its place in the random stream, from which its masks are those of one device."""
        return _random.Cursor(_random.position()[1], self.start, self.rows, self.total)

    def _part_of(self, whole: Any) -> Any:
        array = whole._data if isinstance(whole, Node) else whole
        part = _arrays.part(array, 0, self.start, self.rows)
        if isinstance(part, GPUValue):
            part = transferred(part, current_device())
        if isinstance(whole, Node):
            part = Node._of(part)
            part._constant = True
        self._taken.append((part, array))
        return part

    def exact(self, total: Node, divisor: Any, target: Any) -> tuple[Node, Any]:
        """A built-in loss's parts, such that the shards' weighted losses add up to the batch's.

        Most divisors go with the number of samples, and are right as they are.
        """
        if divisor is None:  # the loss is a sum over the samples
            return total / self._fraction, None
        if isinstance(divisor, Node):
            return total, self._all_labels(divisor, target) * self._fraction
        return total, divisor

    def _all_labels(self, own: Node, target: Any) -> Any:
        """How many labels count in the whole batch, where `own` do in this shard."""
        whole = next((array for part, array in self._taken if part is target), None)
        if isinstance(trace := mode.trace, DeferredTrace):
            position = trace.position_of(target)
            if position is not None and self.count_labels is not None:
                count, is_constant = self.count_labels(position)
                trace.depends_on_batch |= not is_constant
                return float(count) if is_constant else Node(count, own.dtype)
            trace.depends_on_batch = True
            whole = None if position is None else self._taken[position][1]
        if isinstance(whole, np.ndarray):  # as a Node, it leaves the list of ops the same
            return Node(np.count_nonzero(whole != IGNORED), own.dtype)
        if whole is not None:
            with mode.set(recording=False):
                counted = count_labels(Node._of(whole))
            return Node._of(transferred(counted._data, current_device()))
        if self.member is None:
            return own / self._fraction
        # The step has made labels of its own, so the others must be asked.
        return sum(self.member.gather("is counting labels", float(own) * self.counts))

    @contextlib.contextmanager
    def running(self, member: Member) -> Iterator[None]:
        """Make it this thread's shard."""
        try:
            self.member, mode.shard = member, self
            yield
        finally:
            mode.shard = None


def shards_of(count: int, total: int, least: int) -> list[Shard]:
    """Those of `count` replicas that have samples of their own."""
    shards = (Shard(index, count, total, least) for index in range(count))
    return [shard for shard in shards if shard.counts]
