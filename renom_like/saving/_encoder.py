"""Turns values into JSON and named arrays. _decoder.py is its inverse.

Plain data stays as it is. Layers, optimisers and Nodes go into a table of objects, to which a
value refers by position. So what is shared stays shared.
"""

from __future__ import annotations

import argparse
import enum
import functools
import inspect
import math
from collections import deque
from pathlib import PurePath
from types import MethodType
from typing import Any

import numpy as np

import renom_like.layers
from renom_like import _dtypes, _parts, operation
from renom_like._functions import FUNCTIONS
from renom_like._initializers import Initializer
from renom_like._parts import SCALARS
from renom_like._registry import BUILT_IN, Configurable, UsedUp, is_ours
from renom_like.core import _arrays
from renom_like.core._node import Node, Variable, array_of
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._base import Function, Layer, found_in
from renom_like.saving import _attributes, _generators
from renom_like.saving._attributes import PYTHON_TYPES, is_numbers
from renom_like.saving._members import OTHER_WAY, check_remakable, made_by
from renom_like.saving._records import Record, record_of, records_of, shown

MOST_DEPTH = 64
SEQUENTIAL = "rm.Sequential"
# The plain classes that need no `custom_objects`.
STANDARD = {f"python.{each.__name__}": each for each in (*_parts.STANDARD, argparse.Namespace)}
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


class Encoder:
    """It starts with the layers' weights. `description` and `arrays` grow as more is encoded."""

    def __init__(self, layers: list[tuple[str, Layer]]) -> None:
        self.arrays: dict[str, Any] = {}
        self.customs: dict[str, Any] = {}
        self._objects: list[dict[str, Any]] = []
        self._layers: dict[str, Any] = {}
        # These go by id, and keep each object, so that no other can take its id.
        self._positions: dict[Any, tuple[int, Any]] = {}
        self._array_names: dict[int, tuple[str, Any]] = {}
        self._members: dict[int, tuple[Any, str, Any]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        # The ids of the encoded forms of the containers that are held twice.
        self._shared: set[int] = set()
        self._unfinished: deque[tuple[Any, dict[str, Any], str]] = deque()
        self._paths = {id(layer): path for path, layer in reversed(layers)}
        # Whether a Variable stands for its values, and not for the one that a constructor makes.
        self._wants_values = True
        for path, record in records_of(layers).items():
            self._add_record(path, record)

    def description(self, **parts: Any) -> dict[str, Any]:
        if "model" in parts:
            # An owner goes first, so that what its constructor made is known as that.
            named = parts["model"].get_models("model")
            for path, layer in sorted(named, key=lambda pair: pair[1]._origin.serial):
                if not is_ours(type(layer)):
                    self._object(layer, path, 0)
        encoded = {name: self.encode(value, name) for name, value in parts.items()}
        while self._unfinished:
            self._finish(*self._unfinished.popleft())
        tables = {"layers": self._layers, "objects": self._objects}
        return self._with_sharing(tables | {"custom_objects": sorted(self.customs)} | encoded)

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
        if id(value) in self._containers:
            encoded = self._containers[id(value)][0]
            self._shared.add(id(encoded))
            return encoded
        if type(value) in _parts.CONTAINERS:
            encoded = self._container(value, where, depth)
            if type(value) not in (tuple, frozenset):
                self._containers[id(value)] = encoded, value
            return encoded
        if value is None or (encoded := self._data(value, where, depth)) is not None:
            return None if value is None else encoded
        is_code = inspect.isfunction(value) or isinstance(value, type)
        if is_code and (library_name(value) or id(value) not in self._members):
            return {"named": self._name(value, where)}
        if id(value) in self._members or _is_object(value):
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
            values = [self.encode(v, f"{where}.{k}", depth + 1) for k, v in value.items()]
            if all(type(key) is str for key in value):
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
        if kind in (slice, range):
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
        """A long list of numbers goes into an array, so that a log never fills the header."""
        kinds = set(map(type, values)) if len(values) > 64 else None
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

    def _hint(self, named: Any) -> str:
        """The name of a member's class or code. It is looked up only if the member has another."""
        return library_name(named) or named.__name__

    def _object(self, value: Any, where: str, depth: int) -> int:
        key: Any = id(value)
        is_member = key in self._members and type(value) not in _generators.GENERATORS
        if isinstance(value, Node):
            is_member = is_member and not self._wants_values
            key = (key, "member") if is_member else key
        if key in self._positions:
            return self._positions[key][0]
        entry: dict[str, Any] = {}
        if is_member:
            owner, path, _ = self._members[id(value)]
            entry = {"member": path, "of": self._object(owner, where, depth)}
        elif isinstance(value, Node):
            entry = self._node(value, where)
        elif isinstance(value, Configurable):
            entry = self._constructed(value, where, depth)
            if not is_ours(type(value)):
                self._note_members(value)
        if key not in self._positions:  # its owner's arguments may have led to it
            self._positions[key] = len(self._objects), value
            self._objects.append(entry)
            if not isinstance(value, Node):
                entry |= self._contents(value, is_member, where, depth)
            if isinstance(value, Configurable):
                self._unfinished.append((value, entry, where))
        return self._positions[key][0]

    def _contents(self, value: Any, is_member: bool, where: str, depth: int) -> dict[str, Any]:
        """The rest of an object's entry, which may refer to the object itself."""
        kind = type(value)
        if isinstance(value, Configurable):
            if is_member and library_name(kind):  # its arguments may have been drawn at random
                return self._constructed(value, where, depth)
            return {"name": kind.__name__} if is_member else {}
        if kind in _generators.GENERATORS:
            return {"generator": self.encode(_generators.state_of(value), where, depth + 1)}
        if isinstance(value, enum.Enum) or _parts.is_plain_object(value):
            name = self._hint(kind) if is_member else self._name(kind, where)
            if isinstance(value, enum.Enum):
                return {"name": name, "enum": value.name}
            entries = self._list(_parts.entries_of(value), where, depth)
            state = self._state(_parts.state_of(value), where, depth)
            return {"name": name, "entries": entries, "state": state}
        if isinstance(value, type) or (inspect.isfunction(value) and "<" not in value.__qualname__):
            return {"name": self._hint(value)}
        if isinstance(value, FUNCTIONS):
            self._note_members(value)
            return {"state": self._state(_held_data(value), where, depth)}
        return self._check_remakable(value, *self._members[id(value)][:2], where)

    def _check_remakable(self, value: Any, owner: Any, path: str, where: str) -> dict[str, Any]:
        """What its entry needs, which for a file is nothing."""
        check_remakable(value, owner, path, where)
        return {}

    def _state(self, state: dict[str, Any], where: str, depth: int) -> dict[str, Any]:
        return {k: self.encode(v, f"{where}.{k}", depth + 1) for k, v in state.items()}

    def _node(self, node: Node, where: str) -> dict[str, Any]:
        array = array_of(node, copy_variable=False)
        entry = {"node": self._array(array, where), "order": list(_arrays.order_of(array))}
        if isinstance(node, KERAS_FUNCTIONS.get("keras.Variable", ())):
            entry["keras"] = [node.name, node._is_state, node._is_thawed]
        if isinstance(node, Variable):
            decay = None if node.weight_decay is None else float(node.weight_decay)
            return entry | {"auto_update": bool(node._auto_update), "weight_decay": decay}
        return entry

    def _constructed(self, value: Any, where: str, depth: int) -> dict[str, Any]:
        name, args = self._name(type(value), where), value._origin.args
        if name == SEQUENTIAL:  # its present layers, so that a replaced one is not kept
            given = [self.encode(v, f"{where}.l{k}", depth + 1) for k, v in enumerate(value)]
            return {"class": name, "args": [given], "kwargs": {}}
        place = f"{where} ({type(value).__name__})'s argument"
        return {
            "class": name,
            "args": [self.encode(a, f"{place} {k + 1}", depth + 1) for k, a in enumerate(args)],
            "kwargs": {
                k: self.encode(a, f"{place} {k}", depth + 1)
                for k, a in value._origin.kwargs.items()
            },
        }

    def _note_members(self, owner: Any) -> None:
        """What a user's constructor made will be made by it again."""
        has_weights = isinstance(owner, Layer) and not is_ours(type(owner))
        for path, member in made_by(owner).items():
            if isinstance(member, Node):
                if has_weights and isinstance(member, Variable):
                    self._members.setdefault(id(member), (owner, path, member))
            elif not (id(member) in self._positions or id(member) in self._members):
                if member is not owner:
                    self._members[id(member)] = owner, path, member
                if member is not owner and isinstance(member, Configurable):
                    self._note_members(member)

    def _finish(self, value: Any, entry: dict[str, Any], where: str) -> None:
        """Add to an object's entry all that has happened to it since it was made."""
        if isinstance(value, Layer):
            entry["layer"] = self._paths.get(id(value), f"outside.{len(self._layers)}")
            if id(value) not in self._paths:
                self._add_record(entry["layer"], record_of(where, value))
        self._wants_values = False
        if isinstance(value, Layer):
            self._finish_layer(value, entry, where)
        for name, changed in self._changes(value, where).items():
            if not _attributes.is_settable(value, name):
                raise ValueError(
                    f"Cannot save {where}.{name}, which hides a method of the class. Override it "
                    f"in a subclass. {OTHER_WAY}"
                )
            if name != "_layers" or entry.get("class") != SEQUENTIAL:
                entry.setdefault("changes", {})[name] = self.encode(changed, f"{where}.{name}")
        if deleted := _attributes.deleted_from(value):
            entry["deleted"] = deleted
        self._wants_values = True

    def _finish_layer(self, layer: Layer, entry: dict[str, Any], where: str) -> None:
        for name, weight in layer._own_parameters().items():
            if (penalty := getattr(weight, "regularizer", None)) is not None:
                encoded = self.encode(penalty, f"{shown(where, name)}.regularizer")
                entry.setdefault("regularizers", {})[name] = encoded
        settings = layer._origin.before_build
        if names := sorted(n for n in settings if _attributes.is_setting(layer, n)):
            entry["before_build"] = self._state({n: settings[n] for n in names}, where, 0)
        if switches := [name for name in _attributes.SWITCHES if vars(layer).get(name)]:
            entry["switches"] = switches
        for name, member in layer._members():
            if isinstance(member, Layer | Function):
                self._object(member, f"{where}.{name}", 0)

    def _changes(self, owner: Any, where: str) -> dict[str, Any]:
        """The attributes to set after its constructor has run."""
        changes = _attributes.changes_of(owner)
        changes |= {name: vars(owner)[name] for name in getattr(owner, "_ALWAYS_SAVED", ())}
        for name, value in _attributes.settings_of(owner).items():
            if name in changes or not _attributes.is_settable(owner, name):
                continue
            if is_ours(type(owner)) or isinstance(value, Configurable):
                if self._needs_setting(value):
                    changes[name] = value
            elif _is_fixed(value):
                if self._check_remakable(value, owner, name, f"{where}.{name}"):
                    changes[name] = value
            else:  # a user's constructor may not make the same again
                changes[name] = value
        return changes

    def _needs_setting(self, value: Any) -> bool:
        """Of an attribute that is the object that the constructor left there."""
        if _parts.is_plain_object(value):
            return True
        if not isinstance(value, Configurable):
            return False
        # If an argument holds it too, the constructor may make a second one.
        is_known = id(value) in self._positions or id(value) in self._members
        return (is_known and not isinstance(value, Initializer)) or _is_edited(value)

    def _add_record(self, path: str, record: Record) -> None:
        values = {name: self.encode(v, shown(path, name)) for name, v in record["values"].items()}
        self._layers[path] = {**record, "values": values}
        if "built_with" in record:
            shapes = self.encode(record["built_with"], f"{path}'s input shape")
            self._layers[path]["built_with"] = shapes


def _is_object(value: Any) -> bool:
    """Whether it goes into the table of objects, whoever made it."""
    if isinstance(value, Node | Configurable | enum.Enum):
        return True
    return type(value) in _generators.GENERATORS or _parts.is_plain_object(value)


def _is_fixed(value: Any) -> bool:
    """Whether a file could add nothing to what a constructor makes of it."""
    if isinstance(value, Variable | np.memmap):
        return True
    if type(value) is np.ndarray:
        return value.dtype.kind in "mM" or value.dtype.names is not None
    kinds = (*FUNCTIONS, type, PurePath, np.dtype, np.number, complex, slice, range, GPUValue)
    is_storable = type(value) in _parts.CONTAINERS or isinstance(value, kinds) or _is_object(value)
    return not (is_storable or _attributes.is_plain(value))


def _is_number_type(kind: type) -> bool:
    is_concrete = kind in np.sctypeDict.values() or kind.__module__ != "numpy"
    return is_concrete and is_numbers(np.empty(0, kind))


def _is_edited(value: Any) -> bool:
    """Whether it, or an object that it holds, is no longer as its constructor left it."""
    held = (each for each in _attributes.settings_of(value).values() if each is not value)
    return bool(_attributes.changes_of(value) or _attributes.deleted_from(value)) or any(
        _is_edited(each) for each in held if isinstance(each, Configurable)
    )


def _held_data(function: Any) -> dict[str, Any]:
    """What a function holds, but for the layers and weights, which keep their identity."""
    state = _parts.state_of(function)
    if isinstance(function, functools.partial):
        return state
    if isinstance(function, MethodType) and not _is_object(function.__self__):
        return {}
    return {
        name: each
        for name, each in state.items()
        if _parts.is_plain_object(each) or not any(found_in("", each, (Configurable, Variable)))
    }
