"""Tells whether a step or a callback runs the library's code alone."""

from __future__ import annotations

import functools
import types
from typing import Any

from renom_like._registry import is_ours
from renom_like.layers._base import Layer
from renom_like.models._contents import contents_of
from renom_like.optimizer._base import Optimizer


def built_in_contents(model: Any) -> list[Any] | None:
    """All that its trace depends on; or None if that has a class or a function of a user's."""
    found = []
    for each in contents_of(model, but=Optimizer, with_data=True):
        if _is_users_code(each):
            return None
        found.append(each)
    return found


def runs_users_code(callback: Any) -> bool:
    """Such a callback may edit the model, or write to the data."""
    held = [each for each in vars(callback).values() if not isinstance(each, Layer | type)]
    return not is_ours(type(callback)) or any(map(callable, held))


def edits_between_steps(callbacks: Any, kind: str) -> bool:
    """Whether a `CallbackList` runs a user's code between two steps of that kind."""
    hooks = f"on_{kind}_batch_begin", f"on_{kind}_batch_end"
    return any(any(map(m._listens_to, hooks)) and runs_users_code(m) for m in callbacks.members)


def _is_users_code(value: Any) -> bool:
    if not callable(value) or isinstance(value, functools.partial | types.MethodType):
        return False  # what it holds decides
    return not is_ours(value if isinstance(value, type | types.FunctionType) else type(value))
