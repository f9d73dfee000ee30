"""Steps whose batches are shared among replicas. The loops see only `step` and `totals`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from renom_like import _nests, _random
from renom_like._mode import mode
from renom_like.callbacks._base import CallbackList, Logs
from renom_like.distributed import _writes
from renom_like.distributed._buckets import GradientSum
from renom_like.distributed._copies import has_unbuilt_layers, statistics_of
from renom_like.distributed._group import Member
from renom_like.distributed._shards import Shard, least_rows, shards_of
from renom_like.models import _totals
from renom_like.models._batches import Rows, as_nodes, size_of
from renom_like.models._built_in import edits_between_steps
from renom_like.models._dry_run import dry_run
from renom_like.models._prepared import is_traced, step_of
from renom_like.models._shared_callbacks import SharedCallbacks
from renom_like.models._steps import on_host
from renom_like.models._watching import Watch

if TYPE_CHECKING:
    from renom_like.models._model import Model

T = TypeVar("T")


class Alone:
    """One device, on which a step is the model's own."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def callbacks(self, *arguments: Any) -> CallbackList:
        return CallbackList(*arguments)

    def step(self, kind: str, callbacks: Any) -> Callable[[Any], Any]:
        """What to call on each batch of a pass of "train", "test" or "predict"."""
        step = step_of(self.model, kind, edits_between_steps(callbacks, kind))
        return (lambda batch: on_host(step(batch))) if kind == "predict" else step

    def totals(self, logs: Logs) -> Logs:
        """The logs of a pass that has ended, given those of its last step."""
        return logs


class Replica:
    """A copy of the model, and what its latest step left."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.parameters = model._parameters()
        statistics = set(map(id, statistics_of(model)))
        self.assignable = [each for each in self.parameters if id(each) not in statistics]
        # How many steps have assigned to some of those.
        self.writes = 0
        self._stateful = model._stateful()
        self.logs: Logs = {}
        self.weight = 1.0
        self.step: Callable[[Any], Any] | None = None

    def truncate(self) -> None:
        for layer in self._stateful:
            layer.truncate()


class Shared(Alone):
    """`count` replicas. A subclass says where they run, and how they are made alike.

    From step to step, each has the metrics and the statistics of its own shards. They are merged
    when a callback is about to look, and only then can the model be changed from outside.
    """

    count: int

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._replicas: dict[int, Replica] = {}
        self._is_merged = True
        self._watch: Watch | None = None
        self._dry_run_kinds: set[str] = set()
        self._kind, self._least = "", 1

    def _run(self, job: Callable[[Member], T]) -> T:
        """Run a job for each replica of this process, and return the first's result."""
        raise NotImplementedError

    def _align(self, has_changed: bool) -> None:
        """Make the replicas like the model. Unless it `has_changed`, only numbers may differ."""
        raise NotImplementedError

    def _announce(self, batch: Any) -> None:
        """Called before each step."""

    def callbacks(self, *arguments: Any) -> CallbackList:
        return SharedCallbacks(*arguments)

    def step(self, kind: str, callbacks: Any) -> Callable[[Any], Any]:
        self._kind, takes_rows = kind, is_traced(self.model, kind)
        for replica in self._replicas.values():
            replica.step = None

        @functools.wraps(getattr(self.model, f"{kind}_step"))
        def run(batch: Any) -> Any:
            total = size_of(batch)
            if not (type(batch) is Rows and batch.source.is_on_host and takes_rows):
                batch = as_nodes(batch)
            self._announce(batch)
            if self._is_merged:
                self._prepare(batch, total)
            job = functools.partial(self._step, batch, total, mode.recording, callbacks)
            result, cursors, is_read = self._run(self.model._in_its_precision(job))
            _random.catch_up(cursors)
            callbacks.has_totals = is_read
            if not is_read:
                return result
            totals = self._merge("is reporting on a batch")
            return result if kind == "predict" else totals

        return run

    def totals(self, logs: Logs) -> Logs:
        return logs if self._is_merged else self._merge("has no more batches")

    def close(self) -> None:
        if self._watch is not None:
            self._watch.release()

    def _prepare(self, batch: Any, total: int) -> None:
        """Before the first step, and before each one that callbacks have come before."""
        watch, self._watch = self._watch, None
        has_changed = watch is None or watch.end()
        if self._kind not in self._dry_run_kinds:
            self._dry_run_kinds.add(self._kind)
            has_changed |= self._run_dry(batch, total)
        if self._kind != "predict":
            _totals.require_mergeable(self.model.metrics)
        self._align(has_changed)
        for index, replica in self._replicas.items():
            if index and self._kind != "predict":  # the first keeps the totals so far
                replica.model.reset_metrics()
        self._least = least_rows(self.model) if self._kind == "train" else 1
        self._is_merged = False

    def _run_dry(self, batch: Any, total: int) -> bool:
        """Have the layers make their weights, in steps that change nothing. Say if any were run."""
        model, has_run = self.model, False
        for shard in shards_of(self.count, total, least=2):
            if not has_unbuilt_layers(model):
                break
            with _unmeasured(model), dry_run(model), _random.following(shard.cursor()):
                getattr(model, f"{self._kind}_step")(shard.take(as_nodes(batch)))
            has_run = True
        return has_run

    def _step(
        self, batch: Any, total: int, recording: bool, callbacks: SharedCallbacks, member: Member
    ) -> tuple[Any, list[_random.Cursor], bool]:
        replica = self._replicas[member.index]
        model, shard = replica.model, Shard(member.index, self.count, total, self._least)
        if model is not self.model:
            replica.truncate()
        cursor = shard.cursor()
        with (
            contextlib.nullcontext() if shard.counts else _unmeasured(model),
            shard.running(member),
            GradientSum(member, replica.parameters, shard.weight).running(),
            _random.following(cursor),
            mode.set(recording=recording),
        ):
            replica.step = replica.step or step_of(model, self._kind)
            result = replica.step(_part_for(shard, batch))
        replica.logs, replica.weight = {} if self._kind == "predict" else result, shard.weight
        is_read = isinstance(replica.logs, Mapping) and callbacks.will_look(self._kind)
        written = _writes.written_among(replica.assignable, shard) if shard.written else []
        ends = member.gather("has done a step", (cursor, is_read, model.stop_training, written))
        cursors, reads, stops, writes = zip(*ends, strict=True)
        if any(writes):
            replica.writes += 1
            # Comparing makes the host wait, so it is done at steps 1, 2, 4, 8 and so on.
            for at in sorted(set().union(*writes)):
                compares = replica.writes.bit_count() == 1
                _writes.combine(member, shard, replica.assignable[at], compares)
        if any(stops):
            model.stop_training = True
        if self._kind == "predict":  # every device has its work by now
            parts = member.gather("has predicted", on_host(result) if shard.counts else None)
            if model is self.model:
                result = joined([part for part in parts if part is not None])
        return result, list(cursors), any(reads)

    def _merge(self, topic: str) -> Logs:
        def job(member: Member) -> Logs:
            own = self._replicas[member.index]
            own.truncate()  # now, or the next batch's reset would pass for a callback's change
            if self._kind == "predict":
                return member.gather(topic, {})[0]
            is_training = self._kind == "train"
            return _totals.merged(member, own.model, own.logs, own.weight, topic, is_training)

        logs = self._run(job)
        self._is_merged, self._watch = True, Watch(self.model)
        return logs


def _part_for(shard: Shard, batch: Any) -> Any:
    if type(batch) is not Rows:
        return shard.take(batch)
    shard.count_labels = batch.count_labels
    return batch.part(shard.start, shard.rows)


def joined(outputs: list[Any]) -> Any:
    """Outputs of one structure, put end to end along the samples' axis."""
    arrays = map(np.concatenate, zip(*map(_nests.leaves, outputs), strict=True))
    return _nests.mapped(lambda _: next(arrays), outputs[0])


@contextlib.contextmanager
def _unmeasured(model: Model) -> Iterator[None]:
    """The metrics forget what they are given in this block."""
    kept = {id(each): (each, [_totals.state_of(each)]) for each in model.metrics}
    yield
    for metric in model.metrics:
        _totals.set_states(metric, kept.get(id(metric), (metric, []))[1])
