"""Turns values into JSON and named arrays. _decoder.py is its inverse."""

from __future__ import annotations

import argparse
import enum
import functools
import inspect
import math
from collections import deque
from pathlib import PurePath
from typing import Any

import numpy as np

import renom_like.layers
from renom_like import _dtypes, _parts, operation
from renom_like._parts import SCALARS
from renom_like._registry import BUILT_IN, Configurable, UsedUp, is_ours
from renom_like._window import Window
from renom_like.core._node import Node
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._holders import Indirect
from renom_like.saving import _generators
from renom_like.saving._attributes import PYTHON_TYPES, is_numbers
from renom_like.saving._members import OTHER_WAY

MOST_DEPTH = 64
# In one container, counting those that it holds twice as two.
MOST_VALUES = 1 << 26
# The plain classes that need no `custom_objects`.
STANDARD = {f"python.{each.__name__}": each for each in (*_parts.STANDARD, argparse.Namespace)}
_LONG = 64
_COMPLEX = (complex, np.complex64, np.complex128)
_NOT_OPS = (
    *("from_cuda_array_interface", "from_dlpack", "gradient_check"),
    *("col2im", "im2col", "out_size", "transpose_out_size", "tuplize"),
)
# By names such as "keras.activations.relu". Importing renom_like.keras fills it.
KERAS_FUNCTIONS: dict[str, Any] = {}


@functools.cache
def built_in_functions() -> dict[str, Any]:
    """The ops and losses that can serve as layers, losses or metrics, by name."""
    modules = renom_like.layers, operation
    public = (getattr(module, name) for module in modules for name in module.__all__)
    named = {each.__name__: each for each in public if callable(each)}
    return {name: each for name, each in named.items() if name not in (*BUILT_IN, *_NOT_OPS)}


def library_name(named: Any) -> str | None:
    """What files call a class or a function that they can name without `custom_objects`."""
    key = f"{getattr(named, '_KEY_PREFIX', '')}{getattr(named, '__name__', '')}"
    if named is BUILT_IN.get(key) or named is built_in_functions().get(key):
        return f"rm.{key}"
    if named is STANDARD.get(f"python.{key}"):
        return f"python.{key}"
    return next((f"rm.{key}" for key, each in KERAS_FUNCTIONS.items() if each is named), None)


class ValueEncoder:
    """Plain data stays as it is. A subclass says how objects are written."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.customs: dict[str, Any] = {}
        self._objects: list[dict[str, Any]] = []
        # These go by id, and keep each object, so that no other can take its id.
        self._array_names: dict[int, tuple[str, Any]] = {}
        self._members: dict[int, tuple[Any, str, Any]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        # The ids of the encoded forms of the containers that are held twice.
        self._shared: set[int] = set()

    def _object(self, value: Any, where: str, depth: int) -> int:
        """Its position in the table of objects."""
        raise NotImplementedError

    def _with_sharing(self, description: dict[str, Any]) -> dict[str, Any]:
        """A container that is held twice moves into the table of objects."""
        moved: dict[int, int] = {}
        added: list[Any] = []

        def copied(value: Any, is_moving: bool = False) -> Any:
            if id(value) in self._shared and not is_moving:
                if id(value) not in moved:
                    added.append({"value": copied(value, True)})
                    moved[id(value)] = len(self._objects) + len(added) - 1
                return {"object": moved[id(value)]}
            if isinstance(value, dict):
                return {key: copied(each) for key, each in value.items()}
            return [copied(each) for each in value] if isinstance(value, list) else value

        description = copied(description) if self._shared else description
        return description | {"objects": description["objects"] + added}

    def encode(self, value: Any, where: str, depth: int = 0) -> Any:
        """`where` names the value in errors, and names its arrays."""
        if depth > MOST_DEPTH:
            raise ValueError(
                f"Cannot save {where[:80]}: it holds itself, or is nested over {MOST_DEPTH} deep."
            )
        if type(value) in (str, int, bool, type(None)):
            return value
        if id(value) in self._containers:
            encoded = self._containers[id(value)][0]
            self._shared.add(id(encoded))
            return encoded
        if type(value) in _parts.CONTAINERS:
            encoded = self._container(value, where, depth)
            if type(value) not in (tuple, frozenset):
                self._containers[id(value)] = encoded, value
            return encoded
        if (encoded := self._data(value, where, depth)) is not None:
            return encoded
        is_code = inspect.isfunction(value) or isinstance(value, type)
        if is_code and (library_name(value) or id(value) not in self._members):
            return {"named": self._name(value, where)}
        if id(value) in self._members or is_object(value):
            return {"object": self._object(value, where, depth)}
        return self._unknown(value, where)

    def _unknown(self, value: Any, where: str) -> Any:
        kind = value.kind if isinstance(value, UsedUp) else type(value).__name__
        raise ValueError(
            f"Cannot save {where}, which is a {kind}. A file holds numbers, text, arrays, "
            "containers, plain objects, layers and named functions. Make anything else inside a "
            f"constructor. {OTHER_WAY}"
        )

    def _container(self, value: Any, where: str, depth: int) -> Any:
        if isinstance(value, dict):
            if len(value) > _LONG and set(map(type, value.values())) in ({int}, {float}, {str}):
                keys = self._list(list(value), f"{where}.keys", depth)
                return {"pairs": [keys, self._list(list(value.values()), where, depth)]}
            values = [self.encode(v, f"{where}.{k}", depth + 1) for k, v in value.items()]
            if all(type(key) in (str, Indirect) for key in value):
                return {"dict": dict(zip(value, values, strict=True))}
            return {"pairs": [self._list(list(value), f"{where}.keys", depth), values]}
        entries = self._list(_parts.entries_of(value), where, depth)
        if isinstance(value, deque):
            return {"deque": [entries, value.maxlen]}
        return entries if isinstance(value, list) else {type(value).__name__: entries}

    def _data(self, value: Any, where: str, depth: int) -> Any:
        """None if it is not one of the small, fixed kinds of value, or an array."""
        if isinstance(value, float) and is_ours(type(value)):  # Keras's learning rate
            value = float(value)
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return {"float": repr(value)}
        if kind in (bytes, np.bytes_):
            return {"bytes": value.decode("latin-1")}
        if kind in SCALARS or kind is np.str_:
            return value
        if kind is Window:
            return {"window": [list(each) for each in value]}
        if kind is slice or (kind is range and len(value) <= MOST_VALUES):
            return {kind.__name__: self._list([value.start, value.stop, value.step], where, depth)}
        if value is Ellipsis:
            return {"ellipsis": None}
        if isinstance(value, PurePath):
            return {"path": str(value)}
        if isinstance(value, np.dtype) and is_numbers(np.empty(0, value)):
            return {"dtype": value.name}
        if isinstance(value, type) and value in PYTHON_TYPES.values():
            return {"type": value.__name__}
        if isinstance(value, type) and issubclass(value, np.generic) and _is_number_type(value):
            return {"type": f"numpy.{_dtypes.supported(value).name}"}
        if kind is GPUValue:
            return {"gpu": self._array(value, where)}
        if is_numbers(value) and not (kind is np.memmap and id(value) in self._members):
            if isinstance(value, np.generic):
                return {"scalar": [value.dtype.name, self.encode(value.item(), where)]}
            return {"array": self._shared_array(value, where)}
        if kind is np.ndarray and value.dtype.kind in "SUO":
            entries = self._list(value.ravel().tolist(), where, depth)
            return {"entries": [value.dtype.kind, list(value.shape), entries]}
        if (kind is np.ndarray and value.dtype.kind == "c") or kind in _COMPLEX:
            return {"complex": self._list([value.real, value.imag], where, depth)}
        return None

    def _list(self, values: list[Any], where: str, depth: int) -> Any:
        """A long list of numbers or text goes into arrays, so that data never fills the header."""
        kinds = set(map(type, values)) if len(values) > _LONG else None
        if kinds == {str}:
            text = np.frombuffer("".join(values).encode("utf-8", "surrogatepass"), np.uint8)
            ends = np.cumsum(list(map(len, values)))
            return {"texts": [self._array(text, where), self._array(ends, where)]}
        if kinds == {float} or (kinds == {int} and max(map(abs, values)) < 2**63):
            return {"list": self._array(np.array(values), where)}
        return [self.encode(each, f"{where}.{k}", depth + 1) for k, each in enumerate(values)]

    def _array(self, array: Any, where: str) -> str:
        name = where.removeprefix("model.")
        if name in self.arrays or name == "__metadata__":
            return self._array(array, f"{name}#{len(self.arrays)}")
        self.arrays[name] = array
        return name

    def _shared_array(self, array: np.ndarray, where: str) -> str:
        if id(array) not in self._array_names:
            native = array.astype(_dtypes.supported(array.dtype), copy=False)
            self._array_names[id(array)] = self._array(native, where), array
        return self._array_names[id(array)][0]

    def _name(self, named: Any, where: str) -> str:
        """The library's own names start with "rm.". The others are for `custom_objects`."""
        if key := library_name(named):
            return key
        name = named.__name__
        if not name.isidentifier():
            raise ValueError(
                f"Cannot save {where}, which is a lambda. Define it with def, and give it to "
                f"load_model in custom_objects. {OTHER_WAY}"
            )
        if is_ours(named) and name.startswith("_"):
            raise ValueError(f"Cannot save {where}: {name} is private to the library.")
        if self.customs.setdefault(name, named) is not named:
            raise ValueError(
                f"Cannot save {where}: two different functions or classes are called {name}, and "
                "custom_objects could not tell them apart. Rename one, or make it a layer."
            )
        return name


def is_object(value: Any) -> bool:
    """Whether it goes into the table of objects, whoever made it."""
    if isinstance(value, Node | Configurable | enum.Enum):
        return True
    return type(value) in _generators.GENERATORS or _parts.is_plain_object(value)


def _is_number_type(kind: type) -> bool:
    is_concrete = kind in np.sctypeDict.values() or kind.__module__ != "numpy"
    return is_concrete and is_numbers(np.empty(0, kind))
