"""Which of an object's attributes are saved."""

from __future__ import annotations

import functools
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._parts import SCALARS
from renom_like._registry import is_ours
from renom_like.core._arrays import Placeholder
from renom_like.core._node import Node, Variable
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._base import Layer
from renom_like.layers._holders import found_in
from renom_like.layers._recurrent import RecurrentStep
from renom_like.optimizer._base import Optimizer

# Their subclasses are left out, since a file could not give them back.
SEQUENCES = (list, tuple, set, frozenset, deque)
DICTS = (dict, OrderedDict, defaultdict, Counter)
PYTHON_TYPES = {each.__name__: each for each in (bool, int, float, str, list, dict, set)}
# A layer's switches are saved with a whole model, unless they are off.
SWITCHES = ("inference", "auto_update", "_prevent_update")
# An optimiser's attributes that _optimizers.py deals with by name.
OPTIMIZERS_OWN = (
    "_origin",
    "_schedule",
    "_states",
    "_gpu_steps",
    "_accumulated",
    "_loss_scale",
    "_updated",
)


def is_numbers(value: Any) -> bool:
    """Whether it is a NumPy array or scalar of a type that a file holds."""
    if type(value) not in (np.ndarray, np.memmap) and not isinstance(value, np.generic):
        return False
    return _dtypes.is_exact(value.dtype) or value.dtype.newbyteorder("=") in _dtypes.FLOATS


def is_text_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "SU"


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is numbers, text, arrays in memory or Nodes, in the usual containers."""
    if type(value) is defaultdict and value.default_factory not in (None, *PYTHON_TYPES.values()):
        return False
    if type(value) in DICTS:
        value = [*value, *value.values()]
    elif type(value) is SimpleNamespace:
        value = [*vars(value).values()]
    elif type(value) is np.ndarray and value.dtype == object:
        value = [*value.flat]
    if type(value) in SEQUENCES:
        return depth < 8 and all(is_plain(each, depth + 1) for each in value)
    if isinstance(value, Node):
        return not isinstance(value._data, Placeholder)
    is_data = is_numbers(value) and not isinstance(value, np.memmap)
    is_data = is_data or type(value) is GPUValue
    is_text = is_text_array(value) or isinstance(value, PurePath | np.str_ | np.bytes_)
    return is_data or is_text or type(value) in SCALARS


def is_data(value: Any) -> bool:
    """Whether it is plain, with no Variable: that is a model's, and is saved with it."""
    return is_plain(value) and not any(found_in("", value, Variable))


def plain_attributes(
    owner: Any, but: Iterable[str] = (), variables: bool = False
) -> dict[str, Any]:
    """The attributes that hold plain data, which may be Variables only if `variables`."""
    accepts = is_plain if variables else is_data
    return {name: v for name, v in vars(owner).items() if name not in but and accepts(v)}


def set_attributes(owner: Any, attributes: Mapping[str, Any]) -> None:
    """A list or a dict is refilled, since the user's script may hold it too."""
    for name, value in attributes.items():
        present = vars(owner).get(name)
        if isinstance(present, list) and isinstance(value, list):
            present[:] = value
        elif isinstance(present, dict) and isinstance(value, dict) and present is not value:
            present.clear()
            present.update(value)
        else:
            vars(owner)[name] = value


def is_settable(owner: Any, name: str) -> bool:
    """A file may replace no method, and nothing that Python or the loader depends on."""
    is_reserved = name.startswith("__") or name in ("_origin", "_params")
    return not is_reserved and not hasattr(getattr(type(owner), name, None), "__get__")


def is_same(a: Any, b: Any, depth: int = 0) -> bool:
    """Whether they are equal data, around the same objects. Arrays never are."""
    if type(a) is not type(b):
        return False
    if type(a) in DICTS:
        a, b = [*a, *a.values()], [*b, *b.values()]
    if type(a) in (list, tuple, deque) and depth < 8:
        return len(a) == len(b) and all(
            is_same(*pair, depth + 1) for pair in zip(a, b, strict=True)
        )
    # An array may have been changed in place, or drawn at random by the constructor.
    if isinstance(a, np.ndarray | Node) and is_data(a):
        return False
    return a is b or ((type(a) in (*SCALARS, set, frozenset) or is_numbers(a)) and bool(a == b))


def _is_left_by_a_call(owner: Any, name: str, value: Any) -> bool:
    """Recurrent state, what a trace has left, and cached properties."""
    return isinstance(getattr(type(owner), name, None), functools.cached_property) or any(
        isinstance(node, RecurrentStep) or isinstance(node._data, Placeholder)
        for _, node in found_in(name, value, Node)
    )


def _is_running_state(owner: Any, name: str, value: Any) -> bool:
    """An optimiser's state is saved apart, and a metric's is that of one pass."""
    if isinstance(owner, Optimizer):
        is_apart = is_ours(type(owner)) or name in OPTIMIZERS_OWN or is_plain(value)
        return is_apart or holds_arrays(value)
    if "metrics." in owner._KEY_PREFIX:
        return (is_ours(type(owner)) and name[0] == "_") or any(found_in(name, value, Node))
    return False


def holds_arrays(value: Any) -> bool:
    return any(found_in("", value, (Node, np.ndarray, GPUValue)))


def _skipped(owner: Any) -> set[str]:
    return {"_origin", *getattr(owner, "_UNSAVED", ()), *getattr(owner, "SERIALIZED", ())}


def is_setting(owner: Any, name: str) -> bool:
    return name not in _skipped(owner) and is_settable(owner, name)


def settings_of(owner: Any) -> dict[str, Any]:
    """The attributes that say what it is, and not what it is doing."""
    skipped = _skipped(owner)
    return {
        name: value
        for name, value in vars(owner).items()
        if name not in skipped
        and not _is_running_state(owner, name, value)
        and not _is_left_by_a_call(owner, name, value)
    }


def changes_of(owner: Any) -> dict[str, Any]:
    """The settings that are not as its constructor left them."""
    before = owner._origin.attributes

    def is_trained(value: Any) -> bool:  # a layer's Variables are in its record
        return not isinstance(owner, Layer) and any(found_in("", value, Variable))

    return {
        name: value
        for name, value in settings_of(owner).items()
        if name not in before or not is_same(before[name], value) or is_trained(value)
    }


def deleted_from(owner: Any) -> list[str]:
    """The attributes that its constructor gave it, and that it no longer has."""
    before = owner._origin.attributes
    gone = before.keys() - vars(owner).keys() - _skipped(owner)
    return sorted(name for name in gone if not _is_running_state(owner, name, before[name]))
