"""Cuts a source's batches into epochs, and prepares the next batch while a step runs."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from renom_like.callbacks import _random_states
from renom_like.callbacks._reach import reached_from
from renom_like.cuda._switches import cuGetDevice, is_cuda_active, use_cuda, use_device
from renom_like.models._journal import Journal
from renom_like.models._sources import Reader, Source

_NUMPY = id(_random_states.GLOBAL["numpy"])
_NOTHING = contextlib.nullcontext()


class _Worker:
    """A thread that runs one job at a time. It is a daemon, since a user's source may hang."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        switches = is_cuda_active(), cuGetDevice()
        self._thread = threading.Thread(target=self._serve, args=switches, daemon=True)
        self._thread.start()

    def _serve(self, active: bool, device_id: int) -> None:
        with use_cuda(active), use_device(device_id):
            while job := self._jobs.get():
                try:
                    self._results.put((job(), None))
                except BaseException as error:
                    self._results.put((None, error))

    def start(self, job: Callable[[], Any]) -> None:
        self._jobs.put(job)

    def result(self) -> Any:
        value, error = self._results.get()
        if error is not None:
            raise error
        return value

    def stop(self, seconds: float) -> None:
        self._jobs.put(None)
        self._thread.join(seconds)


class Feed:
    """An epoch is one pass over the source, or else its first `steps` batches.

    One that `goes_round` takes `steps` batches from where the last epoch stopped instead, and
    starts another pass when it must.
    """

    def __init__(self, source: Source, steps: int | None = None, goes_round: bool = False) -> None:
        self.source = source
        self._limit = steps
        self._goes_round = goes_round and steps is not None
        self.steps = steps
        if not self._goes_round and source.steps is not None:
            self.steps = min(source.steps, steps or source.steps)
        # The model and the callbacks that run between two batches.
        self.consumers: list[Any] = []
        # Each says whether a backup will look at the source after the coming step.
        self.pauses: list[Callable[[], bool]] = []
        self._read = Reader(source)
        self._worker: _Worker | None = None
        self._is_fetching = self._has_stepped = self._is_searched = False
        # The ids of the random generators that each side draws from.
        self._by_source: set[int] = {_NUMPY} if source.shuffle and self._goes_round else set()
        self._by_steps: set[int] = set()

    def keep_journal(self) -> Journal:
        """From now on, note all that a backup needs of the source."""
        if not isinstance(self._read, Journal):
            self._read = Journal(self.source, self.steps)
        return self._read

    def epoch(self, done: int = 0) -> Iterator[Any]:
        """The batches of an epoch, of which `done` have been used already."""
        self.source.begin_epoch()
        if not done:
            self._read("on_epoch_begin")
        if self.source.is_slow:
            yield from self._prefetched(done)
        else:
            while done != self._limit and (batch := self._fetch(done)) is not None:
                done += 1
                yield batch
        self.end_epoch()
        if self.source.steps is None and hasattr(self.source, "signs"):  # its pass may never end
            self.source.signs.judge()

    def end_epoch(self) -> None:
        """Also for an epoch that a callback has cut short."""
        if self._worker and self._is_fetching:
            self._is_fetching = False
            with contextlib.suppress(Exception):  # nobody has asked for that batch
                self._worker.result()
        if self._read.is_open and self.source.rewinds and not self._goes_round:
            self._read("close")
        self._read("on_epoch_end")

    def _prefetched(self, done: int) -> Iterator[Any]:
        """A batch is made during the step before it, unless both draw from one random generator.

        So the draws are those of a plain loop. An epoch's first batch and step run in turn, and
        are watched for what they draw from.
        """
        worker = self._worker = self._worker or _Worker()
        is_watched, overlaps = True, False
        while done != self._limit:
            with _noting_draws(self._by_source) if is_watched else _NOTHING:
                if not self._is_fetching:
                    worker.start(functools.partial(self._fetch, done))
                self._is_fetching = False
                batch = worker.result()
            if batch is None:
                return
            done += 1
            if overlaps and done != self._limit and not any(each() for each in self.pauses):
                self._is_fetching = True
                worker.start(functools.partial(self._fetch, done, self._by_steps))
            with _noting_draws(self._by_steps) if is_watched else _NOTHING:
                yield batch
            if is_watched and not self._has_stepped and _NUMPY in self._by_steps:
                self._by_steps.remove(_NUMPY)  # that may have been for the weights: watch the next
            elif is_watched:
                is_watched, overlaps = False, self._may_overlap()
            self._has_stepped = True

    def _may_overlap(self) -> bool:
        """Code may seldom draw from a generator that it names, or may change the source itself."""
        data = self.source.data
        if not self._is_searched:
            self._is_searched = True
            self._by_source.update(map(id, _random_states.generators_of(data).values()))
            self._by_source.update([id(data)] * (data is not None))
            for consumer in self.consumers:
                reached = (each for _, each in reached_from(consumer, through_code=True))
                shared = (e for e in reached if e is data or _random_states.is_generator(e))
                self._by_steps.update(map(id, shared))
        return self._by_steps.isdisjoint(self._by_source)

    def _fetch(self, done: int, beside: set[int] | None = None) -> Any:
        read = self._read
        if read.is_open:
            if (batch := read("next", beside)) is not None or not self._goes_round:
                return batch
            if done:  # the epoch goes round
                read("on_epoch_end", beside)
                read("on_epoch_begin", beside)
        return read("open", beside)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On leaving, a batch that is being prepared is waited for, but after a Ctrl-C briefly."""
        patience = 60.0
        try:
            yield
        except KeyboardInterrupt:
            patience = 0.5
            raise
        finally:
            if self._worker:
                self._worker.stop(patience)


@contextlib.contextmanager
def _noting_draws(drawn: set[int]) -> Iterator[None]:
    """Add the ids of the global generators that this block draws from."""
    before = _random_states.states_of(_random_states.GLOBAL)
    yield
    names = _random_states.moved(before, _random_states.states_of(_random_states.GLOBAL))
    drawn.update(id(_random_states.GLOBAL[name]) for name in names)
