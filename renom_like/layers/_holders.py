"""Searches the containers, plain objects and functions in which a model holds its parts.

Paths are the names of weights in files. Those through lists, tuples and dicts alone come first, so
that holding a layer in a second place does not rename it or change the order of the weights.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from renom_like._parts import attributes_of, fields_of, items_of, state_of
from renom_like._window import Window

Entries = Iterable[tuple[Any, Any]]

# Most attributes are these, and hold nothing that is searched for. An `isinstance` that
# fails is slow.
PLAIN = frozenset([bool, int, float, str, type(None), Window])
# A longer collection is taken for data, such as a vocabulary, unless its first or last entry
# holds what is searched for. `train()` searches a model at every step.
MOST_SEARCHED = 1024
_DIRECT = (list, tuple, dict)
_MOST_DIRECT_DEPTH = 8
_FUNCTIONS = (types.FunctionType, functools.partial)


class Indirect(str):
    """A path that leads through something other than lists, tuples and dicts."""

    # The id of the first plain object on the way, if there is one.
    holder = 0
    in_function = False


def found_in(path: str, value: Any, kinds: Any) -> Iterator[tuple[str, Any]]:
    """The objects of these kinds in an attribute, with their paths."""
    return found_among([(path, value)], kinds)


def found_among(
    attributes: Entries, kinds: Any, indirect: Container[str] = (), in_functions: bool = False
) -> Iterator[tuple[str, Any]]:
    """The same for several attributes. An `Indirect` path is given only if there is no other.

    All paths from the attributes that `indirect` names count as such.
    """
    found: list[tuple[str, Any]] = []
    others: list[tuple[str, Any]] = []
    for name, value in attributes:
        if name in indirect:
            others.append((name, value))
        else:
            _search_directly(name, value, kinds, found, others, 0)
    if others:
        found += _search(others, kinds, {id(each) for _, each in found}, in_functions)
    return iter(found)


def _search_directly(
    path: str, value: Any, kinds: Any, found: list[Any], others: list[Any] | None, depth: int
) -> None:
    """Go through lists, tuples and dicts. What else may hold something is put in `others`."""
    if isinstance(value, kinds):
        found.append((path, value))
        return
    is_direct = isinstance(value, _DIRECT) and depth < _MOST_DIRECT_DEPTH
    if is_direct:
        if others is not None and len(value) > MOST_SEARCHED and _is_data(value, kinds):
            others = None
        entries = value.values() if isinstance(value, dict) else value
        for key, each in () if PLAIN.issuperset(map(type, entries)) else list(items_of(value)):
            if isinstance(each, kinds) or not _is_flat(each):
                _search_directly(f"{path}.{key}", each, kinds, found, others, depth + 1)
    if others is None or (is_direct and _has_items_alone(value)):
        return
    if may_hold(value) or (isinstance(value, _FUNCTIONS) and _held_by_function(value)):
        others.append((path, value))


def _is_flat(value: Any) -> bool:
    """Whether it is a number, text or a record of those. A model may hold thousands."""
    kind: Any = type(value)
    if kind.__base__ is not object or kind in PLAIN or fields_of(kind) != ():
        return kind in PLAIN
    return PLAIN.issuperset(map(type, object.__getattribute__(value, "__dict__").values()))


def _held_by_function(function: Any) -> list[tuple[str, Any]]:
    """A function that was made in a method belongs to `self`, and not the other way round."""
    return [pair for pair in state_of(function).items() if pair[0] not in ("self", "__class__")]


def may_hold(value: Any) -> bool:
    """Whether it is a container or a plain object."""
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.dtype.hasobject
    return fields_of(kind) is not None or issubclass(kind, _CONTAINERS)


_CONTAINERS = (*_DIRECT, deque, set, frozenset, types.MappingProxyType)


def _has_items_alone(value: Any) -> bool:
    is_keyed_plainly = not isinstance(value, dict) or PLAIN.issuperset(map(type, value))
    kind: Any = type(value)
    return is_keyed_plainly and fields_of(kind) is None


def _search(
    holders: Entries, kinds: Any, seen: set[int], in_functions: bool = False
) -> Iterator[tuple[str, Any]]:
    """Depth first, with no recursion, and each object once."""
    waiting: list[tuple[Any, Any]] = [((None, name, None), value) for name, value in holders][::-1]
    alive = []  # so that no id is used again
    while waiting:
        place, value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        alive.append(value)
        if isinstance(value, kinds):
            yield _path_to(place), value
            continue
        if type(value) in (list, tuple) and len(value) <= MOST_SEARCHED:
            held: Any = () if PLAIN.issuperset(map(type, value)) else enumerate(value)
        elif isinstance(value, _FUNCTIONS):
            held = _held_by_function(value) if in_functions else ()
        elif may_hold(value) and not _is_data(value, kinds, seen):
            held = [*items_of(value), *attributes_of(value).items()]
            if isinstance(value, dict):
                held += ((f"keys.{at}", key) for at, key in enumerate(value))
        else:
            continue
        # A key that is no name or number has no text that another process would give it.
        waiting += [
            ((place, key if isinstance(key, str | int) else at, value), each)
            for at, (key, each) in enumerate(held)
            if type(each) not in PLAIN
        ][::-1]


def _path_to(place: Any) -> Indirect:
    keys, holders = [], []
    while place:
        place, key, holder = place
        keys.append(f"{key}")
        holders += [holder] if place else []
    path = Indirect(".".join(reversed(keys)))
    path.in_function = any(isinstance(each, _FUNCTIONS) for each in holders)
    path.holder = next((id(each) for each in reversed(holders) if attributes_of(each)), 0)
    return path


def _is_data(value: Any, kinds: Any, seen: Set[int] = frozenset()) -> bool:
    if not isinstance(value, (*_CONTAINERS, np.ndarray)):
        return False
    entries: Any = value.ravel() if isinstance(value, np.ndarray) else value
    if len(entries) <= MOST_SEARCHED:
        return False
    entries = value.values() if isinstance(value, Mapping) else entries
    ends = [*itertools.islice(entries, 1)]
    ends += () if isinstance(value, Set) else itertools.islice(reversed(entries), 1)
    return not any(_search(enumerate(ends), kinds, {id(value), *seen}))
