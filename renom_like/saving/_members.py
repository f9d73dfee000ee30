"""Members: the objects that a user's constructor made, and will make again.

A file holds no code, so it takes a member's class or code from that second run. It holds the
member's data itself.
"""

from __future__ import annotations

import io
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from renom_like import _parts
from renom_like._registry import Configurable, is_foreign, is_ours

OTHER_WAY = "To store the weights alone, use save_weights."


def made_by(owner: Any) -> dict[str, Any]:
    """Its members by path. Those of a function are what it holds."""
    if not isinstance(owner, Configurable):
        return dict(_parts.held_in(_parts.state_of(owner)))
    origin = owner._origin
    if not is_ours(type(owner)):
        return origin.made
    return dict(_parts.held_in(origin.attributes | {"(arguments)": [origin.args, origin.kwargs]}))


def check_remakable(value: Any, owner: Any, path: str, where: str) -> None:
    """Raise for another library's object that its constructor may not make as it is now."""
    if not is_foreign(value) or isinstance(value, type | types.ModuleType | np.memmap | io.IOBase):
        return
    earlier = owner._origin.digests.get(path) if isinstance(owner, Configurable) else None
    if isinstance(value, Iterator):
        reason = "an iterator cannot be stored"
    elif hasattr(value, "__array__") and _holds_numbers(value):
        reason = "its numbers cannot be stored. Keep them as an ndarray"
    elif earlier not in (None, _parts.digest(value)):
        reason = "it has changed since the constructor made it, and cannot be stored"
    else:
        return
    kind = type(value).__name__
    raise ValueError(f"Cannot save {where}, which is a {kind}: {reason}. {OTHER_WAY}")


def _holds_numbers(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biufc"
    except Exception:  # such as a tensor on a GPU
        return True
