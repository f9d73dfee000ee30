"""Finds the random generators that a run uses, and reads, sets and compares their states.

Generators and states both come as dicts by path.
"""

from __future__ import annotations

import random
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from renom_like import _random
from renom_like.callbacks._reach import reached_from
from renom_like.saving._generators import GENERATORS, set_state, state_of

# The generators that a script has without making one.
GLOBAL: dict[str, Any] = {
    "numpy": np.random.normal.__self__,  # type: ignore[attr-defined]
    "python": random.random.__self__,  # type: ignore[attr-defined]
    "stream": types.SimpleNamespace(
        getstate=_random.position, setstate=lambda state: _random.go_to(*state)
    ),
}


def is_generator(value: Any) -> bool:
    kinds = *GENERATORS, _random.OwnStream
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def generators_of(root: Any) -> dict[str, Any]:
    """The random generators that `root` holds, or that its code names."""
    reached = reached_from(root, through_code=True)
    return {path: each for path, each in reached if is_generator(each)}


def with_global(root: Any) -> dict[str, Any]:
    """The global generators, and then those of `root`."""
    own = generators_of(root).items()
    return GLOBAL | {f"own.{path}": each for path, each in own if each not in GLOBAL.values()}


def states_of(generators: Mapping[str, Any]) -> dict[str, Any]:
    return {path: state_of(each) for path, each in generators.items()}


def set_states(generators: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    for path in generators.keys() & states.keys():
        set_state(generators[path], states[path])


def moved(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    """The paths whose states differ."""
    return {path for path in before if not _is_same(before[path], after.get(path))}


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return all(_is_same(each, second.get(key)) for key, each in first.items())
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)
