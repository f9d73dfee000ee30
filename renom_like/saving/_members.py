"""Members: the objects that a user's constructor made, and will make again.

A file holds no code, so it takes a member's class or code from that second run. It holds the
member's data itself.
"""

from __future__ import annotations

import io
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from renom_like import _parts
from renom_like._foreign import Contents
from renom_like._registry import Configurable, is_foreign, is_ours
from renom_like.errors import FileFormatError

OTHER_WAY = "To store the weights alone, use save_weights."


def made_by(owner: Any) -> dict[str, Any]:
    """An object's members by path. Those of a function are what it holds."""
    if not isinstance(owner, Configurable):
        return dict(_parts.held_in(_parts.state_of(owner)))
    origin = owner._origin
    if not is_ours(type(owner)):
        return origin.members()
    return dict(_parts.held_in(origin.attributes | {"(arguments)": [origin.args, origin.kwargs]}))


def contents_to_save(value: Any, owner: Any, path: str, where: str) -> Contents | None:
    """What a file needs of another library's object, if anything.

    It raises if the constructor and the saved arrays together could not give the object back.
    """
    if not is_foreign(value) or isinstance(value, type | types.ModuleType | np.memmap | io.IOBase):
        return None
    earlier = owner._origin.digests.get(path) if isinstance(owner, Configurable) else None
    contents = Contents(value)
    if isinstance(value, Iterator) and (earlier is None or earlier != contents.digest):
        reason = "an iterator's place cannot be stored"
    elif not contents.arrays and hasattr(value, "__array__") and _holds_numbers(value):
        reason = "its numbers cannot be stored. Keep them as an ndarray"
    elif earlier not in (None, contents.digest):
        reason = "it has changed since the constructor made it, and cannot be stored"
    else:
        # The time and an id are meant to be new.
        is_stamp = type(value).__module__ in ("datetime", "uuid", "tempfile")
        return None if contents.digest is None or is_stamp else contents
    kind = type(value).__name__
    raise ValueError(f"Cannot save {where}, which is a {kind}: {reason}. {OTHER_WAY}")


def as_saved(found: Any, digest: str, arrays: list[np.ndarray], path: str) -> Any:
    """What a constructor has made of another library's object, with the file's arrays."""
    contents, kind = Contents(found), type(found).__name__
    outlines = [[(each.shape, each.dtype) for each in some] for some in (arrays, contents.arrays)]
    pairs = zip(arrays, contents.arrays, strict=True)
    is_equal = outlines[0] == outlines[1] and all(a.tobytes() == b.tobytes() for a, b in pairs)
    if contents.digest == digest and outlines[0] == outlines[1]:
        return found if is_equal else contents.with_arrays(arrays)
    difference = f"The constructor has made another {kind} as {path} than the saved model had"
    if not is_equal:
        raise FileFormatError(
            f"{difference}, with other numbers. Have it make the same, or make the model and call "
            "load_weights."
        )
    # Another release of that library differs in this way too, and must not lock the file.
    warnings.warn(f"{difference}. A file holds only the arrays of such an object.", stacklevel=2)
    return found


def _holds_numbers(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biufc"
    except Exception:  # such as a tensor on a GPU
        return True
