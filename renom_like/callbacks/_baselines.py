"""Baselines: an object's values as the script set them, before `fit` changed any.

A backup compares them to notice an edited script, and restores what the run has changed since.
"""

from __future__ import annotations

import contextlib
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from renom_like._registry import Configurable
from renom_like.callbacks._reach import (
    closure_of,
    is_users,
    own_attributes,
    reached_from,
    users_bases,
)
from renom_like.metrics import Metric
from renom_like.saving._attributes import is_settable

Values = dict[Any, Any]

_notes: dict[int, dict[str, Any]] = {}


def notes_on(owner: Any) -> dict[str, Any]:
    """A dict that lasts as long as the object does, and that is neither copied nor saved."""
    if id(owner) not in _notes:
        try:
            weakref.finalize(owner, _notes.pop, id(owner), None)
        except TypeError:  # such as a list
            return {}
    return _notes.setdefault(id(owner), {})


class Baseline:
    """The `values` that `read(owner)` gave when the run began.

    After a Ctrl-C in a notebook, `fit` is called again with the objects that the stopped run has
    changed. So a value that is still as that run left it gets that run's baseline.
    """

    def __init__(self, owner: Any, read: Callable[[Any], Values]) -> None:
        self.owner, self._read = owner, read
        start, end = notes_on(owner).get(read.__name__, ({}, {}))
        now = read(owner)
        left = {key for key in now if key in end and _is_equal(now[key], end[key])}
        self.values = {
            key: start[key] if key in left else value
            for key, value in now.items()
            if key in start or key not in left
        }

    def drop_changed(self) -> None:
        """Forget the values that have changed since."""
        now = self._read(self.owner)
        self.values = {key: value for key, value in self.values.items() if now.get(key) == value}

    def close(self, may_go_on: bool) -> None:
        """End the run. If a later `fit` `may_go_on` from it, keep its first and last values."""
        notes = notes_on(self.owner)
        notes.pop(self._read.__name__, None)
        if may_go_on:
            notes[self._read.__name__] = self.values, self._read(self.owner)


class Scalars(Baseline):
    """The numbers, flags and text in the objects that something holds, such as a counter."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, _scalars_of)

    def changed(self) -> Values:
        now, start = _scalars_of(self.owner), self.values
        return {k: v for k, v in now.items() if k not in start or not _is_equal(v, start[k])}

    def restore(self, changed: Values) -> None:
        """Set each to its value in `changed`, or else to its baseline."""
        holders, now = dict(_holders_in(self.owner)), _scalars_of(self.owner)
        start = {key: value for key, value in self.values.items() if key in now}
        for (path, name), value in (start | changed).items():
            holder = holders.get(path)
            if holder is None or ((path, name) in now and _is_equal(now[path, name], value)):
                continue
            if isinstance(holder, dict):
                holder[name] = value
            elif isinstance(holder, types.FunctionType):
                if holder.__closure__ and name in (names := holder.__code__.co_freevars):
                    holder.__closure__[names.index(name)].cell_contents = value
            elif is_settable(holder, name) or name in getattr(holder, "__slots__", ()):
                with contextlib.suppress(AttributeError):  # a frozen dataclass
                    setattr(holder, name, value)


def _holders_in(root: Any) -> list[tuple[str, Any]]:
    """The objects whose scalars are backed up: ours, the user's, and the small dicts in those."""
    holders: dict[str, Any] = {}
    for path, each in reached_from(root):
        if isinstance(each, dict):
            is_open = path.rpartition(".")[0] in holders and len(each) <= 256
        elif isinstance(each, types.FunctionType):
            is_open = each is root and is_users(each)
        else:
            is_plain = isinstance(each, Configurable | types.SimpleNamespace)
            is_open = (is_plain or bool(users_bases(each.__class__))) and not isinstance(
                each, Metric
            )
        if is_open:
            holders[path] = each
    return list(holders.items())


def _scalars_of(root: Any) -> Values:
    found: Values = {}
    for path, holder in _holders_in(root):
        held = dict(holder) if isinstance(holder, dict) else own_attributes(holder)
        held = closure_of(holder) if isinstance(holder, types.FunctionType) else held
        found |= {(path, k): v for k, v in held.items() if type(k) in (str, int) and _is_scalar(v)}
    return found


def _is_scalar(value: Any) -> bool:
    is_numpys = isinstance(value, np.integer | np.floating | np.bool_)
    return is_numpys or type(value) in (bool, int, float, str, type(None))


def _is_equal(first: Any, second: Any) -> bool:
    return first is second or repr(first) == repr(second)
