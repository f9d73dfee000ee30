"""The loops of `fit`, `evaluate` and `predict`."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from renom_like import _changes
from renom_like._mode import mode
from renom_like.callbacks._base import CallbackList, Logs, as_floats
from renom_like.core._node import Node
from renom_like.errors import LabelError, ShapeError
from renom_like.layers._base import Layer, name_of
from renom_like.metrics import Metric
from renom_like.models import _interrupts
from renom_like.models._feed import Feed
from renom_like.models._outputs import Outputs
from renom_like.models._prepared import forget_state, prepared_for
from renom_like.models._sources import ArraySource
from renom_like.models._threads import metrics_turn

if TYPE_CHECKING:
    from renom_like.models._model import Model
    from renom_like.models._sharing import Alone

Step = Callable[[Any], Logs]


@contextlib.contextmanager
def inferring(model: Model) -> Iterator[None]:
    with model._setting("inference", True), mode.set(recording=False), _interrupts.watching():
        yield


@contextlib.contextmanager
def training(model: Model) -> Iterator[None]:
    with (
        model._setting("inference", False),
        model._recording(),
        mode.set(recording=True),
        mode.having("checked", 0),
        _interrupts.watching(),
    ):
        yield


@contextlib.contextmanager
def measuring(model: Model) -> Iterator[None]:
    """The metrics start from nothing. Those of a pass that this one interrupts are put back."""
    with metrics_turn(model) as layers_metrics:
        outer = model._measured
        kept = [(each, _snapshot(each)) for each in model.metrics] if outer is not None else []
        try:
            model._measured = layers_metrics
            model.reset_metrics()
            yield
        finally:
            model._measured = outer
            for metric, attributes in kept:
                vars(metric).clear()
                vars(metric).update(attributes)
            _changes.note_edit(model)


def _snapshot(metric: Metric) -> dict[str, Any]:
    """Its attributes, with copies of those that it may change in place."""
    changing = Metric | Node | np.ndarray | list | tuple | dict | set
    return {k: copy.deepcopy(v) if isinstance(v, changing) else v for k, v in vars(metric).items()}


@contextlib.contextmanager
def stepping(model: Model, step: Step, switches: Callable[[Model], Any]) -> Iterator[Step]:
    """`step`, run with the switches set and with recurrent state reset around each batch.

    A `truncate` of the user's is called only before it. Threads take turns with such state.

    Searching the model for its layers is slow beside a small step. So it is done before the first
    two batches alone: the first may make more of them.
    """
    stateful: list[Layer] = []
    searches, step = 0, model._in_its_precision(step)

    def run(batch: Any) -> Logs:
        nonlocal stateful, searches
        if searches == 1:
            stack.enter_context(switches(model))
        if searches < 2:
            stateful, searches = model._stateful(), searches + 1
        logs = _with_fresh_state(model, stateful, step, batch) if stateful else step(batch)
        if not isinstance(logs, Mapping):
            raise TypeError(f"{name_of(step)} must return a dict of logs, not {logs!r}.")
        return logs

    stack = contextlib.ExitStack()
    try:
        with stack:
            stack.enter_context(switches(model))
            yield run
    finally:
        stack.close()  # a Ctrl-C may have struck while it was being unwound


def _with_fresh_state(model: Model, stateful: list[Layer], step: Step, batch: Any) -> Logs:
    with prepared_for(model).state_lock:
        for layer in stateful:
            layer.truncate()
        logs = step(batch)
        forget_state(stateful)
    return logs


def _steps(
    devices: Alone, step: Step, kind: str, feed: Feed, callbacks: CallbackList
) -> dict[str, float]:
    """One pass of `evaluate` or of `predict`, and its last logs."""
    logs: Logs | None = None
    attributes = vars(devices.model)
    stop = "stop_evaluating" if kind == "test" else "stop_predicting"
    attributes.pop(stop, None)
    feed.consumers = [devices.model, *callbacks.of_batches(kind)]
    callbacks.call(f"on_{kind}_begin", {})
    with stepping(devices.model, step, inferring) as run:
        for index, batch in enumerate(feed.epoch()):
            callbacks.batch(f"on_{kind}_batch_begin", index, {})
            logs = run(batch)
            callbacks.batch(f"on_{kind}_batch_end", index, logs)
            if attributes.get(stop):
                feed.end_epoch()
                break
        totals = devices.totals(logs or {})
    if logs is None:
        raise ValueError(
            "The data gave no batches. A generator can be used only once: pass the function that "
            "makes it, or any object that can be iterated over again."
        )
    results = as_floats(totals) if kind == "test" else {}
    callbacks.call("_make_room")
    callbacks.call(f"on_{kind}_end", results)
    return results


def test(devices: Alone, feed: Feed, callbacks: CallbackList) -> dict[str, float]:
    with measuring(devices.model):
        return _steps(devices, devices.step("test", callbacks), "test", feed, callbacks)


def outputs(devices: Alone, feed: Feed, callbacks: CallbackList) -> Any:
    """The outputs for all the batches, on the host."""
    collected = Outputs(feed.source.steps and feed.steps)
    predicted = devices.step("predict", callbacks)
    is_logged = getattr(devices.model, "_LOGS_OUTPUTS", False)

    def step(batch: Any) -> Logs:
        result = predicted(batch)
        collected.add(result)
        return {"outputs": result} if is_logged else {}

    _steps(devices, step, "predict", feed, callbacks)
    return collected.whole()


class Run:
    """One call of `fit`. `epoch` and `done`, its batches so far, say where it would go on."""

    def __init__(
        self,
        devices: Alone,
        feed: Feed,
        validation: Feed | None,
        validated_epochs: Container[int],
        callbacks: CallbackList,
        epoch: int,
    ) -> None:
        self.devices = devices
        self.model = devices.model
        self.feed = feed
        self.validation = validation
        self.validated_epochs = validated_epochs
        self.callbacks = callbacks
        self.epoch = self.epochs = self._first = epoch
        self.done = 0
        # Those of the latest batch, and of the latest epoch.
        self.logs: Logs = {}
        self.epoch_logs: dict[str, float] = {}
        self.has_ended = self._has_stepped = False

    def fit(self, epochs: int) -> None:
        model, callbacks = self.model, self.callbacks
        model.stop_training, self.epochs = False, epochs
        self.feed.consumers = [model, *callbacks.of_batches("train")]
        callbacks.call("_open", self)
        callbacks.call("on_train_begin", {})
        callbacks.call("_resume", self)
        while self.epoch < epochs and (self.done or not model.stop_training):
            epoch = self.epoch
            callbacks.call("on_epoch_begin", epoch, {})
            self._train_epoch()
            if not self.done:
                self._ran_out()
                break
            logs = self.epoch_logs = dict(self.logs)
            if self.validation is not None and epoch + 1 in self.validated_epochs:
                results = test(self.devices, self.validation, callbacks)
                logs.update((f"val_{name}", value) for name, value in results.items())
            self.epoch, self.done, self.logs = epoch + 1, 0, {}
            callbacks.call("_make_room")
            callbacks.call("on_epoch_end", epoch, logs)
        callbacks.call("on_train_end", self.epoch_logs)
        self.has_ended = True

    def _train_epoch(self) -> None:
        model, callbacks = self.model, self.callbacks
        step = self.devices.step("train", callbacks)
        with measuring(model), stepping(model, step, training) as run:
            if self.done:
                # The epoch's beginning has been replayed, so what it changed is put back.
                callbacks.call("_resume", self)
            batches: Iterable[Any] = () if model.stop_training else self.feed.epoch(self.done)
            for batch in batches:
                callbacks.batch("on_train_batch_begin", self.done, {})
                try:
                    self.logs = run(batch)
                except (LabelError, ShapeError) as error:
                    if not isinstance(self.feed.source, ArraySource):
                        error.add_note(f"This was in batch {self.done} of epoch {self.epoch + 1}.")
                    raise
                self.done += 1
                if not self._has_stepped:
                    self._has_stepped = True
                    callbacks.call("_check_logs")
                callbacks.batch("on_train_batch_end", self.done - 1, self.logs)
                if model.stop_training:
                    break
            if model.stop_training and self.done:
                self.feed.end_epoch()
            self.logs = as_floats(self.devices.totals(self.logs))

    def _ran_out(self) -> None:
        if self.model.stop_training:
            return
        if self.epoch == self._first:
            raise ValueError("The training data gave no batches.")
        warnings.warn(
            f"Training stops: the data gave no batches in epoch {self.epoch + 1}. A generator "
            "can be used only once: pass the function that makes it, or give steps_per_epoch.",
            stacklevel=4,
        )
