"""Callbacks beside replicas: when they need the totals, and what they do on each rank."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any

from renom_like.callbacks import CSVLogger, ModelCheckpoint, TensorBoard
from renom_like.callbacks._base import Callback, CallbackList, Logs
from renom_like.callbacks._progress import Progress
from renom_like.distributed._world import World

_WRITERS = (CSVLogger, ModelCheckpoint, Progress, TensorBoard)


class SharedCallbacks(CallbackList):
    """Merging the replicas' metrics waits for the devices, so it is done only for a reader."""

    # Whether the latest batch's logs are those of all shards.
    has_totals = False

    def will_look(self, kind: str) -> bool:
        """Whether one of them will use the logs or the model, between this batch and the next."""
        begin, end = (self._listening(f"on_{kind}_batch_{moment}") for moment in ("begin", "end"))
        return bool(begin) or any(map(_will_read, end))

    def batch(self, hook: str, index: int, logs: Logs) -> None:
        listeners = self._listening(hook)
        # The display goes by the clock, which has moved on since it was asked.
        if self.has_totals or not any(isinstance(each, Progress) for each in listeners):
            super().batch(hook, index, logs)
            return
        try:
            self._listeners[hook] = [each for each in listeners if not isinstance(each, Progress)]
            super().batch(hook, index, logs)
        finally:
            self._listeners[hook] = listeners

    def _listening(self, hook: str) -> list[Callback]:
        if hook not in self._listeners:
            self._listeners[hook] = [m for m in self._called(hook) if m._listens_to(hook)]
        return self._listeners[hook]

    def _called(self, hook: str) -> list[Callback]:
        return self.members


def _will_read(callback: Any) -> bool:
    if not callback._takes_unread_logs():
        return True
    if isinstance(callback, Progress):
        return callback._is_due()
    return bool(callback._every) and (callback._batches + 1) % callback._every == 0


class RankCallbacks(SharedCallbacks):
    """Only rank 0 prints and writes. If one rank's callbacks stop the run, all ranks stop."""

    def __init__(self, world: World, given: Any, ours: Any, model: Any, params: Any) -> None:
        super().__init__(given, ours, model, params)
        self._world = world
        self._model = model
        self.rank = world.index

    def call(self, hook: str, *arguments: Any) -> None:
        with self._quietly():
            for member in self._called(hook):
                getattr(member, hook)(*arguments)
        if hook.startswith("on_"):
            self._agree(hook)

    def batch(self, hook: str, index: int, logs: Logs) -> None:
        with self._quietly():
            super().batch(hook, index, logs)
        if hook.endswith("_batch_end"):
            self._agree(hook)

    def gather(self, topic: str, value: Any) -> list[Any]:
        return self._world.gather(topic, value)

    def _called(self, hook: str) -> list[Callback]:
        if self._world.index == 0 or not hook.startswith("on_"):
            return self.members
        return [member for member in self.members if not isinstance(member, _WRITERS)]

    def _agree(self, hook: str) -> None:
        flags = "stop_training", "stop_evaluating", "stop_predicting"
        raised = [flag for flag in flags if getattr(self._model, flag)]
        for flag in set().union(*self._world.gather(f"is at {hook}", raised)):
            setattr(self._model, flag, True)

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        with contextlib.redirect_stdout(io.StringIO() if self._world.index else sys.stdout):
            yield
