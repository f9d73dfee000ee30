"""The callbacks' part of a backup. A script may add, remove or change them between two runs."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import numpy as np

from renom_like._registry import is_ours
from renom_like.callbacks import _random_states
from renom_like.callbacks._base import Callback
from renom_like.callbacks._baselines import Baseline, Scalars
from renom_like.callbacks._reach import own_attributes, reached_from
from renom_like.callbacks._recipe import as_text
from renom_like.core._node import Node, Variable
from renom_like.layers._base import Layer
from renom_like.layers._holders import found_in
from renom_like.saving import plain_attributes

Entry = dict[str, Any]


def _settings_of(callback: Callback) -> dict[str, str]:
    own = plain_attributes(callback, but=Callback._UNSAVED)
    return {name: as_text(value) for name, value in own.items()}


class CallbackBackup:
    """A callback, with its attributes as they were when training began."""

    def __init__(self, callback: Callback) -> None:
        self.callback, self.kind = callback, type(callback).__name__
        self._settings = Baseline(callback, _settings_of)
        is_users = not is_ours(type(callback))
        schedule = getattr(callback, "schedule", None)  # it may count its calls
        self._scalars = Scalars(callback if is_users else getattr(schedule, "__self__", schedule))
        self._arrays = {k: v for k, v in vars(callback).items() if type(v) is np.ndarray}
        # What leads to the user's code: the callback, or the functions that it was given.
        functions = {k: v for k, v in own_attributes(callback).items() if callable(v)}
        self._code = callback if is_users else functions

    def entry(self) -> Entry:
        return {
            "kind": self.kind,
            "settings": self._settings.values,
            "state": self.callback._state(),
            "scalars": self._scalars.changed(),
            "written": [name for name in self._arrays if self._is_written(name)],
            "weights": {path: each.as_ndarray() for path, each in self._weights().items()},
            "generators": _random_states.states_of(_random_states.generators_of(self._code)),
        }

    def _is_written(self, name: str) -> bool:
        """Whether the run has changed that array in place. `fit` may hold it too, as its data."""
        array, was = self._arrays[name], self._settings.values.get(name)
        return vars(self.callback).get(name) is array and was not in (None, as_text(array))

    def _weights(self) -> dict[str, Node]:
        """Its Variables and those of its own models, such as an average of the trained one."""
        found: dict[str, Node] = {}
        for path, each in found_in("", own_attributes(self._code), Layer):
            found |= {f"{path}.{k}": w for k, w in enumerate(each._parameters(True))}
        reached = reached_from(self._code, through_code=True)
        found |= {path: each for path, each in reached if isinstance(each, Variable)}
        trained = set(map(id, self.callback.model._parameters(True))) if found else ()
        return {path: each for path, each in found.items() if id(each) not in trained}

    def changes(self, entry: Entry) -> dict[str, tuple[str, str]]:
        """The settings that differ, as they were and as they are."""
        was, now = entry.get("settings", {}), self._settings.values
        return {
            name: (was[name], now[name]) for name in now if was.get(name, now[name]) != now[name]
        }

    def conflicts(self, entry: Entry) -> list[str]:
        """Arguments that the script has changed, and that the run had changed too."""
        arguments, state = inspect.signature(type(self.callback)).parameters, entry["state"]
        return [
            f"{self.kind}.{name} was {was}, and is now {now}"
            for name, (was, now) in self.changes(entry).items()
            if name in arguments and type(state.get(name)) is not bool
            if isinstance(state.get(name), int | float) and as_text(state[name]) != was
        ]

    def restore(self, entry: Entry) -> None:
        """A setting that the script has changed, and that the run had not, stays the script's."""
        callback, changes = self.callback, self.changes(entry)
        state = entry["state"] if "settings" in entry else callback._upgraded(entry["state"])
        self._scalars.restore(entry.get("scalars", {}))
        for name in self._arrays.keys() & entry.get("written", ()) & state.keys():
            if (array := self._arrays[name]).shape == state[name].shape:
                array[...] = state[name]
                state = state | {name: array}
        callback._set_state(
            {
                name: value
                for name, value in state.items()
                if name not in changes
                or name in (callback._STATE or ())
                or as_text(value) != changes[name][0]
                or (isinstance(value, np.ndarray) and value.size > 64)  # data, maybe drawn anew
            }
        )
        weights = self._weights()
        for path, values in entry.get("weights", {}).items():
            if path in weights and weights[path].shape == values.shape:
                weights[path].copy_from(values)
            else:
                warnings.warn(
                    f"{self.kind} had weights in {path.strip('.')}, and resumes without them. "
                    "Make them in its constructor or in on_train_begin.",
                    stacklevel=2,
                )
        _random_states.set_states(
            _random_states.generators_of(self._code), entry.get("generators", {})
        )

    def close(self, may_go_on: bool) -> None:
        self._settings.close(may_go_on)
        self._scalars.close(may_go_on)


def paired(
    members: list[CallbackBackup], entries: list[Entry]
) -> list[tuple[CallbackBackup, Entry]]:
    """Each callback gets the entry of its class that is most like it, and else the first.

    One that follows another log, or in another direction, is a new callback.
    """
    candidates = sorted(
        (len(changes), at, position)
        for at, member in enumerate(members)
        for position, entry in enumerate(entries)
        if entry["kind"] == member.kind
        and (changes := member.changes(entry)).keys().isdisjoint(member.callback._IDENTITY)
    )
    chosen: dict[int, int] = {}
    for _, at, position in candidates:
        if at not in chosen and position not in chosen.values():
            chosen[at] = position
    return [(members[at], entries[position]) for at, position in sorted(chosen.items())]
