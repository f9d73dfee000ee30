"""The protocol of a callback, and the list that calls them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from renom_like._registry import is_ours
from renom_like.metrics._base import Metric, results_of
from renom_like.saving import plain_attributes, set_attributes

# Names with values that `float` can read. On a GPU, reading one waits for the device.
Logs = Mapping[str, Any]


def _results(logs: Logs) -> Iterator[tuple[str, Any]]:
    """Each metric is read. One whose result is a dict gives a log for each entry."""
    for name, value in logs.items():
        value = results_of(value, name) if isinstance(value, Metric) else value
        yield from _results(value) if isinstance(value, Mapping) else [(name, value)]


def as_floats(logs: Logs) -> dict[str, float]:
    floats = {}
    for name, value in _results(logs):
        try:
            floats[name] = float(value)
        except TypeError as error:
            raise TypeError(f"The log {name!r} must be one number. {error}") from error
    return floats


def numbers_in(logs: Logs) -> dict[str, float]:
    """The logs that are one number. A callback may have added text or arrays."""
    return {
        name: float(value.item() if isinstance(value, np.ndarray) else value)
        for name, value in _results(logs)
        if hasattr(value, "__float__")
        and not isinstance(value, str)
        and getattr(value, "size", 1) == 1
    }


class Callback:
    """Override the methods for the moments that matter. `logs` is a dict of floats.

    `model` and `params` (epochs, steps and verbose) are set before the first call. On a GPU, a
    method that is called after each batch makes the host wait for that batch.
    """

    model: Any = None
    params: Mapping[str, Any] = {}
    # The attributes that a backup keeps. None stands for all that hold plain data.
    _STATE: ClassVar[tuple[str, ...] | None] = None
    _UNSAVED: ClassVar[tuple[str, ...]] = ("model", "params")
    # With another value for one of these, a callback does not take the state in a backup.
    _IDENTITY: ClassVar[tuple[str, ...]] = ()
    # Whether a batch's logs may be given unread.
    _reads_lazily = False
    # Callbacks are called in this order, and else as they were listed.
    _turn = 0

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Any = None) -> None: ...
    def on_train_end(self, logs: Any = None) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None: ...
    def on_batch_begin(self, batch: int, logs: Any = None) -> None: ...
    def on_batch_end(self, batch: int, logs: Any = None) -> None: ...
    def on_test_begin(self, logs: Any = None) -> None: ...
    def on_test_end(self, logs: Any = None) -> None: ...
    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None: ...
    def on_test_batch_end(self, batch: int, logs: Any = None) -> None: ...
    def on_predict_begin(self, logs: Any = None) -> None: ...
    def on_predict_end(self, logs: Any = None) -> None: ...
    def on_predict_batch_begin(self, batch: int, logs: Any = None) -> None: ...
    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None: ...

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.on_batch_end(batch, logs)

    def _listens_to(self, hook: str) -> bool:
        return any(
            name in vars(self) or getattr(type(self), name) is not getattr(Callback, name)
            for name in {hook, hook.replace("on_train_batch", "on_batch")}
        )

    def _takes_unread_logs(self) -> bool:
        """A user's subclass of a lazy callback still gets floats."""
        return self._reads_lazily and is_ours(type(self))

    def _state(self) -> dict[str, Any]:
        if is_ours(type(self)) and self._STATE is not None:
            return {name: getattr(self, name) for name in self._STATE}
        return plain_attributes(self, but=self._UNSAVED)

    def _set_state(self, state: dict[str, Any]) -> None:
        set_attributes(self, state)

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        """The `_state` in a backup of format version 1, in the present form."""
        return state

    def _open(self, run: Any) -> None:
        """Called by `fit` before `on_train_begin`."""

    def _resume(self, run: Any) -> None:
        """Called when `fit` has begun, and again when it has begun a half-done epoch."""

    def _check_logs(self) -> None:
        """Called after the first step of `fit`, which settles the names of the logs."""

    def _make_room(self) -> None:
        """Called after the last batch of a pass, before anybody may print."""

    def _close(self) -> None:
        """Called at the very end, also after an error or a Ctrl-C."""


class LambdaCallback(Callback):
    """A callback from functions, which take the arguments of the methods of their names."""

    def __init__(
        self,
        on_epoch_begin: Callable[..., Any] | None = None,
        on_epoch_end: Callable[..., Any] | None = None,
        on_train_begin: Callable[..., Any] | None = None,
        on_train_end: Callable[..., Any] | None = None,
        on_train_batch_begin: Callable[..., Any] | None = None,
        on_train_batch_end: Callable[..., Any] | None = None,
        **others: Callable[..., Any] | None,
    ) -> None:
        named = {name: hook for name, hook in locals().items() if name.startswith("on_")}
        for name, hook in (named | others).items():
            if not name.startswith("on_") or not hasattr(Callback, name):
                raise TypeError(f"A callback has no method {name}.")
            if hook is not None:
                setattr(self, name, hook)


class CallbackList:
    """The user's callbacks come first, so that what they add to the logs is shown and kept."""

    # This process's place among those that train together.
    rank = 0

    def __init__(
        self,
        given: Iterable[Callback] | None,
        ours: Iterable[Callback],
        model: Any,
        params: Mapping[str, Any],
    ) -> None:
        self.members = [*([given] if isinstance(given, Callback) else given or ()), *ours]
        for member in self.members:
            if not isinstance(member, Callback):
                raise TypeError(
                    f"A callback is an object of rm.callbacks.Callback, not {member!r}."
                )
            member.set_model(model)
            member.set_params(params)
        self.members.sort(key=lambda member: member._turn)
        self._listeners: dict[str, list[Callback]] = {}

    def call(self, hook: str, *arguments: Any) -> None:
        for member in self.members:
            getattr(member, hook)(*arguments)

    def gather(self, topic: str, value: Any) -> list[Any]:
        """The value of each rank."""
        return [value]

    def of_batches(self, kind: str) -> list[Callback]:
        """Those that are called between two batches of "train", "test" or "predict"."""
        hooks = f"on_{kind}_batch_begin", f"on_{kind}_batch_end"
        return [member for member in self.members if any(map(member._listens_to, hooks))]

    def batch(self, hook: str, index: int, logs: Logs) -> None:
        """Call those that listen. The logs are read only if one of them needs that."""
        if hook not in self._listeners:
            self._listeners[hook] = [each for each in self.members if each._listens_to(hook)]
        floats = logs if hook == "on_predict_batch_end" else None
        for member in self._listeners[hook]:
            if floats is None and not member._takes_unread_logs():
                floats = as_floats(logs)
            getattr(member, hook)(index, logs if floats is None else floats)


def frequency(name: str, value: Any) -> int | None:
    """None for "epoch", or else the number of batches."""
    if value == "epoch":
        return None
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f'{name} is "epoch" or a number of batches, not {value!r}.')
    return int(value)
