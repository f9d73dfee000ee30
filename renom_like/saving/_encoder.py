"""Writes a model's layers, optimisers and Nodes as a table of objects. _decoder.py reads it.

A value refers to an object by its position, so what is shared stays shared.
"""

from __future__ import annotations

import enum
import functools
import inspect
from collections import deque
from pathlib import PurePath
from types import MethodType
from typing import Any

import numpy as np

from renom_like import _parts
from renom_like._initializers import Initializer
from renom_like._parts import FUNCTIONS
from renom_like._registry import Configurable, is_ours
from renom_like._window import Window
from renom_like.core import _arrays
from renom_like.core._node import Node, Variable, array_of
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._base import Function, Layer
from renom_like.layers._holders import found_in
from renom_like.saving import _attributes, _generators
from renom_like.saving._closures import code_name
from renom_like.saving._members import OTHER_WAY, contents_to_save, made_by
from renom_like.saving._records import Record, record_of, records_of, shown
from renom_like.saving._values import KERAS_FUNCTIONS, ValueEncoder, is_object, library_name

SEQUENTIAL = "rm.Sequential"


class Encoder(ValueEncoder):
    """It starts with the layers' weights. `description` and `arrays` grow as more is encoded."""

    def __init__(self, layers: list[tuple[str, Layer]]) -> None:
        super().__init__()
        self._layers: dict[str, Any] = {}
        # By id, with the object, so that no other can take its id.
        self._positions: dict[Any, tuple[int, Any]] = {}
        self._unfinished: deque[tuple[Any, dict[str, Any], str]] = deque()
        self._paths = {id(layer): path for path, layer in reversed(layers)}
        # The ids of the layers and Variables that only functions hold.
        parts = [p for _, e in layers for p in (*e._members(), *e._attributes_of(Variable))]
        others = {id(each) for path, each in parts if not getattr(path, "in_function", False)}
        self._in_functions = {id(each) for _, each in parts} - others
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
            return self._users_member(value, where, depth) if is_member else {}
        if kind in _generators.GENERATORS:
            return {"generator": self.encode(_generators.described(value), where, depth + 1)}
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
            state = self._state(_held_data(value, self._in_functions), where, depth)
            return {"state": state, "code": code_name(value)}
        return self._foreign(value, *self._members[id(value)][:2], where)

    def _users_member(self, value: Any, where: str, depth: int) -> dict[str, Any]:
        """With plain arguments, it can be made even if its owner's constructor leaves it out."""
        given = [list(value._origin.args), value._origin.kwargs]
        entry = {"name": type(value).__name__}
        if not any(_parts.held_in({"": given})):
            entry["call"] = self.encode([self._hint(type(value)), *given], where, depth + 1)
        return entry

    def _has_contents(self, value: Any, owner: Any, path: str, where: str) -> bool:
        """Whether another library's object needs an entry."""
        has_any = contents_to_save(value, owner, path, where) is not None
        return has_any and id(value) in self._members

    def _foreign(self, value: Any, owner: Any, path: str, where: str) -> dict[str, Any]:
        """What its entry needs."""
        if (contents := contents_to_save(value, owner, path, where)) is None:
            return {}
        return {"digest": contents.digest, "arrays": self.encode(contents.arrays, where)}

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
        if not is_ours(type(owner)) and vars(owner).get("_graph"):  # a functional subclass
            changes |= {name: vars(owner)[name] for name in ("_graph", "_freed")}
        for name, value in _attributes.settings_of(owner).items():
            if name in changes or not _attributes.is_settable(owner, name):
                continue
            if is_ours(type(owner)) or isinstance(value, Configurable):
                if self._needs_setting(value):
                    changes[name] = value
            elif _is_fixed(value):
                if self._has_contents(value, owner, name, f"{where}.{name}"):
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


def _is_fixed(value: Any) -> bool:
    """Whether a file could add nothing to what a constructor makes of it."""
    if isinstance(value, Variable | np.memmap):
        return True
    if type(value) is np.ndarray:
        return value.dtype.kind in "mM" or value.dtype.names is not None
    kinds = (
        *FUNCTIONS,
        type,
        PurePath,
        np.dtype,
        np.number,
        complex,
        slice,
        range,
        GPUValue,
        Window,
    )
    is_storable = type(value) in _parts.CONTAINERS or isinstance(value, kinds) or is_object(value)
    return not (is_storable or _attributes.is_plain(value))


def _is_edited(value: Any) -> bool:
    """Whether it, or an object that it holds, is no longer as its constructor left it."""
    held = (each for each in _attributes.settings_of(value).values() if each is not value)
    return bool(_attributes.changes_of(value) or _attributes.deleted_from(value)) or any(
        _is_edited(each) for each in held if isinstance(each, Configurable)
    )


def _held_data(function: Any, own: set[int]) -> dict[str, Any]:
    """What a function holds. Layers and weights keep their identity, unless they are its `own`."""
    state = _parts.state_of(function)
    if isinstance(function, functools.partial):
        return state
    if isinstance(function, MethodType) and not is_object(function.__self__):
        return {}
    return {
        name: each
        for name, each in state.items()
        for parts in [{id(part) for _, part in found_in("", each, (Configurable, Variable))}]
        if _parts.is_plain_object(each) or not parts or parts & own
    }
