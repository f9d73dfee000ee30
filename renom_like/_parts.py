"""Reads and rebuilds the containers, plain objects and functions that a model holds.

A plain object, such as a dataclass, is its attributes and entries and no more. The searches of a
model all rest on this module, and differ in where they stop:

- `layers/_holders.py` finds layers and weights, with the paths that name them in files;
- `held_in` lists what a constructor made, for saving and copying;
- `models/_contents.py` lists all that a step may read, to notice edits;
- `callbacks/_reach.py` also follows the user's code to its globals, for backups.
"""

from __future__ import annotations

import functools
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
CODE = (type, types.ModuleType, *FUNCTIONS)
# Our own objects say for themselves what they hold. The others lead to the whole process.
_CLOSED = ("renom_like", "logging", "threading", "multiprocessing", "concurrent", "asyncio")
# A layer's parameters are listed by that layer alone.
_PARAMS = "renom_like.layers._params"

SCALARS = (type(None), bool, int, float, str, bytes)
CONTAINERS = (list, tuple, dict, set, frozenset, deque)
STANDARD = (types.SimpleNamespace, OrderedDict, defaultdict, Counter)
# Among the attributes of a dict: it has set `self.__dict__ = self`.
OWN_DICT = "(own dict)"
# What a plain object's class may rest on.
_BASES = (OrderedDict, defaultdict, dict, list, tuple, types.SimpleNamespace, object)
_NOT_PLAIN = ("__reduce__", "__reduce_ex__", "__del__", "__enter__", "__array__")
# The standard library's classes are not plain, but for these modules'.
_MIXINS = ("__main__", "abc", "argparse", "collections", "test", "typing")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


@functools.lru_cache(maxsize=1024)
def fields_of(kind: Any) -> tuple[Any, ...] | None:
    """The descriptors of a class's `__slots__`, or None if its objects are not searched."""
    bases = kind.__mro__
    if issubclass(kind, CODE) or any(str(b.__module__).split(".")[0] in _CLOSED for b in bases):
        return None
    own = [each for base in bases if "__slots__" in vars(base) for each in vars(base).values()]
    slots = tuple(each for each in own if isinstance(each, types.MemberDescriptorType))
    return slots if slots or kind.__dictoffset__ else None


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's attributes, with its `__slots__`. Code and the library's objects give none."""
    kind: Any = type(value)
    if (slots := fields_of(kind)) is None:
        return {}
    found = dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}
    for slot in slots:
        try:
            found[slot.__name__] = slot.__get__(value)
        except AttributeError:  # it is not set
            continue
    return found


def items_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """A container's entries, by key or position. Layers in a set are in their order of making."""
    if type(value) is dict:
        return value.items()
    if type(value) is list:
        return enumerate(value)
    if isinstance(value, dict | types.MappingProxyType):
        return () if type(value).__module__ == _PARAMS else value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, set | frozenset):
        return enumerate(sorted(value, key=_age))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return enumerate(value.flat)
    return ()


def _age(value: Any) -> int:
    """The serial number of the first layer that it is or holds, or else -1."""
    held = [value, *(value if isinstance(value, tuple) else attributes_of(value).values())]
    return next((each._origin.serial for each in held if hasattr(type(each), "_KEY_PREFIX")), -1)


@functools.lru_cache(maxsize=1024)
def plain_base(kind: Any) -> Any:
    """The built-in type that allocates a plain class's objects. None if the class is not plain."""
    for base in kind.__mro__:
        if base in _BASES:
            return None if kind in CONTAINERS or kind is object else base
        is_python = base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        package = str(base.__module__).partition(".")[0]
        is_foreign = package in (*_CLOSED, *sys.stdlib_module_names) and package not in _MIXINS
        is_own = is_python and not is_foreign and not vars(base).keys() & _NOT_PLAIN
        if not is_own and base not in STANDARD:
            break
    return None


def is_plain_object(value: Any) -> bool:
    """Whether it is a dataclass, a namespace, a named tuple, a `defaultdict` or the like."""
    kind: Any = type(value)
    return plain_base(kind) is not None


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    """The variables that a function takes from the code around it, if they have values yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def bound_to(function: Any) -> dict[str, Any]:
    """A function's closure and defaults, a method's object, or a partial's arguments."""
    if isinstance(function, functools.partial):
        return {"func": function.func, "args": function.args, "keywords": function.keywords}
    if isinstance(function, types.MethodType):
        return {"__self__": function.__self__}
    defaults = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    return closure_of(function) | {name: each for name, each in defaults.items() if each}


def state_of(value: Any) -> dict[str, Any]:
    """A plain object's attributes, or the data that is `bound_to` a function.

    A function that was defined at the top of a module or of a class has none.
    """
    if isinstance(value, FUNCTIONS):
        is_global = isinstance(value, types.FunctionType) and "<locals>" not in value.__qualname__
        return {} if is_global else bound_to(value)
    if isinstance(value, dict) and type(value).__dictoffset__ and vars(value) is value:
        return {OWN_DICT: None}
    factory = {"default_factory": value.default_factory} if isinstance(value, defaultdict) else {}
    return attributes_of(value) | factory


def blank(kind: type, entries: Iterable[Any] = ()) -> Any:
    """A plain object, made without its class's code. Only a tuple takes its entries now."""
    base = plain_base(kind)
    return base.__new__(kind, entries) if base is tuple else base.__new__(kind)


def fill(made: Any, entries: Iterable[Any], attributes: dict[str, Any]) -> None:
    """Complete what `blank` gave. A dict's entries are pairs."""
    kind: Any = type(made)
    base = plain_base(kind)
    if base is list:
        list.extend(made, entries)
    for key, each in entries if issubclass(base, dict) else ():
        base.__setitem__(made, key, each)
    for name, value in attributes.items():
        if name == OWN_DICT:
            object.__setattr__(made, "__dict__", made)
        elif isinstance(slot := getattr(type(made), name, None), types.MemberDescriptorType):
            slot.__set__(made, value)
        else:
            vars(made)[name] = value


def entries_of(value: Any) -> list[Any]:
    """A container's entries as `blank` and `fill` take them."""
    return list(value.items() if isinstance(value, dict) else (v for _, v in items_of(value)))


def held_in(attributes: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each object in these attributes that is no scalar and no bare container, with its path."""
    waiting, entered = list(attributes.items())[::-1], set()
    while waiting:
        path, value = waiting.pop()
        if type(value) in SCALARS:
            continue
        if type(value) not in CONTAINERS:
            yield path, value
        if id(value) in entered or isinstance(value, CODE):
            continue
        entered.add(id(value))
        held = enumerate([*items_of(value), *state_of(value).items()])
        found = [
            (f"{path}.{key if _reads_alike(key) else at}", each)
            for at, (key, each) in held
            if type(each) not in SCALARS
        ]
        keys = enumerate(value) if isinstance(value, dict) else ()
        found += ((f"{path}.keys.{at}", key) for at, key in keys if type(key) not in SCALARS)
        waiting += reversed(found)


def renumbered(value: Any, ids: dict[int, int], objects: dict[int, Any]) -> Any:
    """A copy of nested containers with other numbers for these ids, and other objects by id."""
    if type(value) is int:
        return ids.get(value, value)
    if id(value) in objects:
        return objects[id(value)]
    if type(value) in (list, tuple, set):
        return type(value)(renumbered(each, ids, objects) for each in value)
    if type(value) is dict:
        return dict(renumbered(list(value.items()), ids, objects))
    if type(value) not in STANDARD:
        return value
    made = blank(type(value))
    fill(made, *renumbered([entries_of(value), state_of(value)], ids, objects))
    return made


def _reads_alike(key: Any) -> bool:
    """Whether another process would give a key the same text."""
    return type(key) in SCALARS or " at 0x" not in f"{key}"
