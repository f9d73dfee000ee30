"""Finds the state that a model, a callback or a source of batches keeps in other objects."""

from __future__ import annotations

import functools
import inspect
import sysconfig
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from renom_like._parts import attributes_of, closure_of, items_of
from renom_like._registry import Configurable, is_ours
from renom_like.callbacks._base import Callback
from renom_like.layers._base import Layer
from renom_like.layers._holders import MOST_SEARCHED, PLAIN
from renom_like.optimizer._base import Optimizer

_MOST_OBJECTS = 100_000
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# These have run by the time that training does.
_CONSTRUCTORS = ("__init__", "build", "weight_initiallize")


def reached_from(root: Any, through_code: bool = False) -> Iterator[tuple[str, Any]]:
    """Objects with their paths, the nearest first. Only a model leads to layers.

    `through_code` adds what the user's functions and methods name: closures and globals.
    """
    closed = Optimizer if isinstance(root, Layer) else (Optimizer, Layer)
    waiting, seen = deque([("", root)]), {id(root): root}
    while waiting and len(seen) < _MOST_OBJECTS:
        path, value = waiting.popleft()
        yield path, value
        for key, each in (*_held_by(value), *(_named_by(value) if through_code else ())):
            if type(each) not in PLAIN and id(each) not in seen and not isinstance(each, closed):
                seen[id(each)] = each
                waiting.append((f"{path}.{key}" if path else f"{key}", each))


def _held_by(value: Any) -> list[tuple[Any, Any]]:
    held = [*own_attributes(value).items()]
    if isinstance(value, dict | list | tuple | deque) and len(value) <= MOST_SEARCHED:
        held += [pair for pair in list(items_of(value)) if type(pair[0]) in (str, int)]
    if isinstance(value, Layer) and hasattr(value, "_compile_settings"):
        held.append(("compile", value._compile_settings()))
    return held


def own_attributes(value: Any) -> dict[str, Any]:
    """An object's attributes. Those of the library's classes lack their `_UNSAVED` ones."""
    kind: type = type(value)
    if not isinstance(value, Configurable | Callback) and not _extends_ours(kind):
        return attributes_of(value)
    skipped = {"_origin", *getattr(value, "_UNSAVED", ())}
    return {name: each for name, each in vars(value).items() if name not in skipped}


@functools.lru_cache(maxsize=1024)
def _extends_ours(kind: type) -> bool:
    """Whether it is a source of batches on one of the library's base classes."""
    names = {base.__name__ for base in kind.__mro__ if is_ours(base)}
    return not names.isdisjoint({"PyDataset", "NdarrayDistributor"})


@functools.lru_cache(maxsize=1024)
def users_bases(kind: type) -> tuple[type, ...]:
    return tuple(filter(is_users, kind.__mro__))


def is_users(code: Any) -> bool:
    """Whether a class or a function is the script's, and no installed library's."""
    try:
        return not is_ours(code) and not inspect.getfile(code).startswith(_LIBRARIES)
    except (TypeError, OSError):  # it is built in, or was typed at a prompt
        return getattr(code, "__module__", None) == "__main__"


def _named_by(value: Any) -> Iterator[tuple[Any, Any]]:
    kind: type = type(value)
    if isinstance(value, functools.partial):
        yield from enumerate((value.func, value.args, value.keywords))
    elif isinstance(value, types.GeneratorType):
        if (frame := value.gi_frame) is not None:
            yield from dict(frame.f_locals).items()
            yield from _globals_of(frame.f_code, frame.f_globals)
    elif isinstance(value, types.FunctionType):
        if is_users(value):
            yield from enumerate((value.__defaults__, value.__kwdefaults__))
            yield from closure_of(value).items()
            yield from _globals_of(value.__code__, value.__globals__)
    elif isinstance(value, types.MethodType | types.BuiltinMethodType | staticmethod):
        yield from ((name, getattr(value, name, None)) for name in ("__self__", "__func__"))
    elif isinstance(value, type):
        for base in users_bases(value):
            yield from (pair for pair in vars(base).items() if pair[0] not in _CONSTRUCTORS)
    elif users_bases(kind):
        yield "class", kind


def _globals_of(code: types.CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A module is followed by the same names, so `np.random.normal` leads to its generator."""
    names: dict[str, None] = {}
    codes = [code]
    while codes:
        names |= dict.fromkeys((each := codes.pop()).co_names)
        codes += filter(inspect.iscode, each.co_consts)
    scopes, seen = [scope], set()
    while scopes:
        within = scopes.pop()
        for name in names:
            value = within.get(name)
            if not isinstance(value, types.ModuleType):
                yield name, value
            elif id(value) not in seen:
                seen.add(id(value))
                scopes.append(vars(value))
