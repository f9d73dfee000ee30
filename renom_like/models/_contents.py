"""All that a model holds, and snapshots which tell whether callbacks have changed it.

Lists, dicts, arrays and plain objects raise no version when they are edited, so they are compared.
"""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from renom_like._parts import attributes_of, bound_to, closure_of
from renom_like._registry import is_ours
from renom_like.core._node import Node
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._holders import MOST_SEARCHED, PLAIN
from renom_like.layers._params import Params

# Attributes that no step's code reads, or that steps and passes keep for themselves.
_UNREAD = frozenset(
    [
        "_origin",
        "_prepared",
        "_inputs",
        "_measured",
        "_calls",
        "_wiring",
        "_gpu_steps",
        "history",
        "unchecked",
    ]
)
MOST_COMPARED = 1 << 20
_COLLECTIONS = (list, tuple, deque, set, frozenset)


def held_by(value: Any) -> list[Any]:
    """What an object refers to. It is the same list for as long as the object is not edited."""
    if isinstance(value, dict | types.MappingProxyType):
        return [*value, *value.values(), *attributes_of(value).values()]
    if isinstance(value, _COLLECTIONS):
        return [*value, *attributes_of(value).values()]
    if isinstance(value, Node):  # a weight may carry its regulariser
        return list(value._flags().values())
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == object else []
    if isinstance(value, functools.partial):
        return list(bound_to(value).values())
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return list(closure_of(value).values()) if is_ours(value) else []
    if isinstance(value, GPUValue):
        return []
    if isinstance(value, type) or not (is_ours(type(value)) or hasattr(value, "_origin")):
        return list(attributes_of(value).values())
    return [each for name, each in getattr(value, "__dict__", {}).items() if is_read(name)]


def is_read(name: str) -> bool:
    """Whether a step may depend on this attribute of one of the library's objects."""
    return name not in _UNREAD and not name.endswith("_initializer")


def contents_of(
    root: Any, but: Any = (), with_data: bool = False, read: Callable[[Any], list[Any]] = held_by
) -> Iterator[Any]:
    """`root` and each object that it leads to, other than through the kinds in `but`.

    Unless `with_data`, a long collection gives only its entries that can be called, such as layers.
    """
    seen, waiting = {id(root): root}, [root]
    while waiting:
        value = waiting.pop()
        yield value
        held = read(value)
        for each in held if with_data or len(held) <= MOST_SEARCHED else filter(callable, held):
            if type(each) not in PLAIN and id(each) not in seen and not isinstance(each, but):
                seen[id(each)] = each
                waiting.append(each)


def is_large(value: Any) -> bool:
    """Whether it is an array that would take too long to compare after each batch."""
    return isinstance(value, np.ndarray) and value.nbytes > MOST_COMPARED


class Snapshot:
    """What these objects hold now, as `read` gives it, and the values of the arrays among them.

    An array that is too large, or on a GPU, is taken to have changed.
    """

    def __init__(self, parts: Iterable[Any], read: Callable[[Any], list[Any]] = held_by) -> None:
        self._read = read
        # Most parts are lists and dicts, whose live views are compared with no Python loop.
        self._views: list[Any] = []
        self._others: list[Any] = []
        self._arrays: list[np.ndarray] = []
        self._is_comparable = True
        for part in parts:
            if is_large(part) or isinstance(part, GPUValue):
                self._is_comparable = False
            elif isinstance(part, np.ndarray):
                self._arrays.append(part)
            elif type(part) in (list, dict, Params):
                self._views += [part] if type(part) is list else [part.keys(), part.values()]
            elif type(part) not in (tuple, types.FunctionType, types.MethodType):
                self._others.append(part)
        self._held, self._values = self._taken()

    def _taken(self) -> tuple[list[Any], list[Any]]:
        groups = [*self._views, *map(self._read, self._others)]
        values = [*map(len, groups), *map(np.ndarray.tobytes, self._arrays)]
        return list(itertools.chain.from_iterable(groups)), values

    def is_stale(self) -> bool:
        held, values = self._taken()
        is_same = values == self._values and all(map(operator.is_, held, self._held))
        return not (is_same and self._is_comparable)
