"""Brings a source of batches back to where a stopped run had it.

A source may keep anything, such as data that it shuffles in place. So its calls are made again,
with the random state that each one met, and no copy of its data is kept.
"""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from renom_like.callbacks import _random_states
from renom_like.callbacks._baselines import Baseline, Scalars, notes_on
from renom_like.callbacks._reach import reached_from
from renom_like.callbacks._recipe import Recipe, as_text, checksum, is_permutation
from renom_like.models._sources import ArraySource, Reader, Source

# How many of the latest batches keep their random state, when others draw between all of them.
_MOST_STATES = 1024
# Of data on a disk, and of an array that may have been shuffled, this many bytes are compared.
_ON_DISK, _SAMPLE = 1 << 26, 1 << 16


class Journal(Reader):
    """A reader that notes its calls, as a list of [method, count, random states]."""

    def __init__(self, source: Source, steps: int | None) -> None:
        super().__init__(source)
        self._entries: list[list[Any]] = []
        self._limit = _MOST_STATES
        self._generators = _random_states.with_global(source.data)
        # Each generator as the source's latest draw left it.
        self._left: dict[str, Any] = {}
        self._scalars = Scalars(source.data)
        self._at_opening: dict[str, Any] = {}
        self._is_restored = self._has_drawn = False
        self._recipe = {"steps": repr(steps)} | _recipe_of(source)
        self._arrays = Baseline(source.data, _Sums().sums)

    def __call__(self, method: str, beside: Any = None) -> Any:
        states: dict[str, Any] = {}
        if self.source.data is None and method != "open":  # nothing else draws
            result = super().__call__(method)
        else:
            if method == "open":
                self._at_opening, self._left = self._attributes(), {}
            result, states = self._watched(method, beside)
        if method == "next" and not states and self._entries[-1][0] == "next":
            self._entries[-1][1] += 1
        else:
            self._entries.append([method, 1, states])
        if method == "close" or (method in ("open", "next") and result is None):
            self._end_pass()
        elif len(self._entries) > self._limit:
            self._forget_states()
        return result

    def _watched(self, method: str, beside: Any) -> tuple[Any, dict[str, Any]]:
        """Make the call. Return its result, and the random states that a replay would need.

        A state that the source's previous draw has left is not needed, since a replay reaches it.
        """
        own = {path: g for path, g in self._generators.items() if not beside or id(g) not in beside}
        before = _random_states.states_of(own)
        result = super().__call__(method)
        after = _random_states.states_of(own)
        drawn = _random_states.moved(before, after)
        needed = drawn & _random_states.moved(before, self._left) if method == "next" else drawn
        self._left |= {path: after[path] for path in drawn}
        self._has_drawn = bool(drawn)
        return result, {path: before[path] for path in needed}

    def _end_pass(self) -> None:
        """Drop a finished pass's batches from the journal, unless it drew at its very end."""
        entries = self._entries
        if self.source.data is None:
            entries.clear()
            return
        if self.source.rewinds and not self._has_drawn:
            start = _last_opening(entries)
            entries[start:] = [each for each in entries[start:] if each[0] != "next"]
        if entries[-1][0] != "close":
            entries.append(["close", 1, {}])

    def _forget_states(self) -> None:
        """Merge the oldest batches' entries, without their random states, to bound the size."""
        early, self._entries = self._entries[:-_MOST_STATES], self._entries[-_MOST_STATES:]
        merged: list[list[Any]] = []
        for method, count, states in early:
            if method == "next" and merged[-1][0] == "next":
                merged[-1][1] += count
            else:
                merged.append([method, count, {} if method == "next" else states])
        self._entries[:0] = merged
        self._limit = len(self._entries) + _MOST_STATES

    def recipe(self) -> Recipe:
        """The source's settings, and checksums of the arrays that the run has not changed."""
        self._arrays.drop_changed()
        return self._recipe | self._arrays.values

    def state(self) -> dict[str, Any]:
        return {
            "journal": self._entries,
            "at_opening": self._at_opening,
            "attributes": self._attributes(),
            "generators": _random_states.states_of(self._generators),
        }

    def restore(self, state: dict[str, Any]) -> None:
        if not self._is_restored:
            self._is_restored = True
            self._entries = state["journal"] if "journal" in state else _first_journal(state)
            self._at_opening = state.get("at_opening", {})
            self._replay(self._entries)
        self._set_attributes(state.get("attributes", {}))
        _random_states.set_states(self._generators, state.get("generators", {}))

    def _replay(self, entries: list[list[Any]]) -> None:
        data, last = self.source.data, _last_opening(entries)
        latest = [method for method, _, _ in entries[last:]]
        is_open = "open" in latest and "close" not in latest
        if data is None and is_open:
            _random_states.set_states(self._generators, entries[last][2])
            counts = (count for method, count, _ in entries[last:] if method in ("open", "next"))
            self._batches = self.source.open(sum(counts))
            return
        first = 0
        if notes_on(data).get("was read"):  # by the stopped run, in this process
            if isinstance(data, types.GeneratorType):
                self._batches = self.source.open() if is_open else None
                return
            first = last if is_open else len(entries)
        for at, (method, count, states) in enumerate(entries[first:], first):
            if at == last:
                self._set_attributes(self._at_opening)
            _random_states.set_states(self._generators, states)
            for _ in range(count):
                super().__call__(method)

    def _attributes(self) -> dict[str, Any]:
        """The source's scalars and permutations, which callbacks or its constructor may draw."""
        if self.source.data is None:
            return {}
        orders, others = _sequences_of(self.source.data)
        copies = {name: np.array(order) for name, order in orders.items()}
        return {"scalars": self._scalars.changed(), "orders": copies, "others": others}

    def _set_attributes(self, attributes: dict[str, Any]) -> None:
        if not attributes:
            return
        self._scalars.restore(attributes["scalars"])
        orders, others = _sequences_of(self.source.data)
        if others != attributes["others"]:
            return  # its other data lies in another order, so the saved ones may not belong with it
        for name, saved in attributes["orders"].items():
            if len(order := orders.get(name, ())) == len(saved):
                order[:] = saved if isinstance(order, np.ndarray) else saved.tolist()

    def close(self, may_go_on: bool) -> None:
        self._scalars.close(may_go_on)
        self._arrays.close(may_go_on)
        notes_on(self.source.data)["was read"] = may_go_on and bool(self._entries)


def _last_opening(entries: list[list[Any]]) -> int:
    return next((at for at in reversed(range(len(entries))) if entries[at][0] == "open"), 0)


def _first_journal(state: dict[str, Any]) -> list[list[Any]]:
    """A journal from a version 1 backup: NumPy's state at the pass's start, and a batch count."""
    if state["cursor"] is None:
        return []
    numpy, count = state["cursor"]
    return [["open", 1, {"numpy": numpy}], ["next", count - 1, {}]]


def _recipe_of(source: Source) -> Recipe:
    recipe = {"shuffle": repr(source.shuffle)}
    recipe["class_weight"] = as_text(source.class_weight and source.class_weight.weights)
    recipe["batch_size"] = repr(source.batch_size)
    recipe["data"] = "batches"
    if isinstance(source, ArraySource):
        arrays = dict(source.samples.named())
        recipe["data"] = ", ".join(arrays)
        for name, array in arrays.items():
            digest = checksum(array, _ON_DISK if source.is_slow else np.inf)
            recipe[name] = f"{array.dtype} of shape {array.shape}, checksum {digest}"
    return recipe


class _Sums:
    """Checksums of a source's arrays that do not depend on their order, which may be drawn."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, str]] = {}

    def sums(self, data: Any) -> Recipe:
        found = {}
        for path, array in reached_from(data, through_code=True):
            if type(array) is np.ndarray and array.dtype.kind in "biuf" and array.itemsize <= 8:
                sample = checksum(array, _SAMPLE)
                if self._known.get(path, (None,))[0] != sample:
                    total = array.view(f"u{array.itemsize}").sum(dtype=np.uint64)
                    self._known[path] = sample, f"of shape {array.shape}, checksum {total}"
                found[f"data.{path}"] = self._known[path][1]
        return found


def _sequences_of(data: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """A source's permutations, and a sample of each other sequence that is as long as one."""
    found = {
        path: each
        for path, each in reached_from(data, through_code=True)
        if isinstance(each, list) or (isinstance(each, np.ndarray) and each.ndim)
    }
    orders = {path: each for path, each in found.items() if is_permutation(each)}
    lengths = set(map(len, orders.values()))
    others = {p: each for p, each in found.items() if p not in orders and len(each) in lengths}
    return orders, {path: as_text(each[:: len(each) // 64 + 1]) for path, each in others.items()}
