"""Makes values again from what _encoder.py wrote.

Names are looked up in the library's registry or in `custom_objects`, and never imported. An
object is made only when a value that refers to it is decoded.
"""

from __future__ import annotations

import enum
import importlib
import itertools
from collections import deque
from collections.abc import Mapping
from functools import WRAPPER_ASSIGNMENTS
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np

from renom_like import _dtypes, _parts
from renom_like._functions import blank_function, fill_function
from renom_like._parts import FUNCTIONS
from renom_like._registry import BUILT_IN, Configurable, frozen, is_ours
from renom_like._window import Window
from renom_like.core import _arrays
from renom_like.core._node import Node, Variable
from renom_like.cuda._switches import is_cuda_active
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import FileFormatError
from renom_like.layers._base import Layer, Parametrized
from renom_like.layers._replicas import ATTRIBUTE
from renom_like.saving import _attributes
from renom_like.saving._attributes import PYTHON_TYPES, is_same, is_settable
from renom_like.saving._closures import code_name, with_code
from renom_like.saving._encoder import SEQUENTIAL
from renom_like.saving._generators import generator_from
from renom_like.saving._members import as_saved, made_by
from renom_like.saving._records import Record
from renom_like.saving._sizing import cloning, resize_for, size_for
from renom_like.saving._values import (
    KERAS_FUNCTIONS,
    MOST_DEPTH,
    MOST_VALUES,
    STANDARD,
    built_in_functions,
)

TOO_DEEP = f"Its description is nested over {MOST_DEPTH} deep, or refers to itself."


class Decoder:
    """While `custom_objects` is None it decodes data alone, and refuses to make any layer."""

    def __init__(self, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.description = description
        self.custom_objects: Mapping[str, Any] | None = None
        # The layers that have been made, by the paths of their records.
        self.layers: dict[str, Layer] = {}
        self._objects = description["objects"]
        self._arrays = arrays
        self._made: dict[int, Any] = {}
        # The number of parts in the value that is being decoded, and in each object.
        self._size = 0
        self._sizes: dict[int, int] = {}
        self._unfinished: deque[int] = deque()
        # Version 1 lists neither switches nor regularisers, nor what plain objects hold.
        self._is_first_version = description.get("version") == "1"
        # For each owner, what its constructor has made this time, by path.
        self._made_by: dict[int, dict[str, Any]] = {}
        self._regularizers: list[tuple[Layer, dict[str, Any]]] = []
        self._members: dict[int, list[int]] = {}
        for position, entry in enumerate(self._objects):
            if "member" in entry and (self._is_first_version or "layer" in entry):
                self._members.setdefault(entry["of"], []).append(position)
        self.records: dict[str, Record] = description["layers"]
        for record in self.records.values():
            record["values"] = {name: self.decode(v) for name, v in record["values"].items()}
            record["may_lack_held"] = self._is_first_version
            if "built_with" in record:
                record["built_with"] = self.decode(record["built_with"])

    def part(self, name: str) -> Any:
        """One part of the description, with all later changes made to the objects in it."""
        value = self.decode(self.description[name])
        while self._unfinished:
            self._finish(self._unfinished.popleft())
        return value

    def set_regularizers(self) -> None:
        """Call it once the layers have all their weights."""
        for layer, penalties in self._regularizers:
            for name, weight in layer._own_parameters().items():
                if hasattr(weight, "regularizer"):
                    weight.regularizer = penalties.get(name)  # type: ignore[attr-defined]

    def decode(self, value: Any, depth: int = 0) -> Any:
        if depth > MOST_DEPTH:
            raise FileFormatError(TOO_DEEP)
        if isinstance(value, list):
            self._count(len(value))
            return [self.decode(each, depth + 1) for each in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        match kind:
            case "float":
                return float(content)
            case "list":
                (_,) = self._arrays[content].shape
                return self._arrays.pop(content).tolist()
            case "texts":
                text, ends = (self._arrays.pop(name) for name in content)
                return _texts(text.tobytes().decode("utf-8", "surrogatepass"), ends)
            case "tuple":
                return tuple(self.decode(content, depth))
            case "set":
                return set(self.decode(content, depth))
            case "frozenset":
                return frozenset(self.decode(content, depth))
            case "bytes":
                return content.encode("latin-1")
            case "range":
                self._count(len(numbers := range(*self.decode(content, depth))))
                return numbers
            case "window":
                size, stride, before, after, dilation = content
                padding = list(zip(before, after, strict=True))
                return Window.of(len(size), size, stride, padding, dilation)
            case "complex":
                real, imaginary = self.decode(content, depth)
                return real + 1j * imaginary
            case "entries":
                return _array_of_entries(content[0], content[1], self.decode(content[2], depth))
            case "gpu":
                array = self._arrays.pop(content)
                return GPUValue(array, dtype=array.dtype) if is_cuda_active() else array
            case "deque":
                return deque(self.decode(content[0], depth), content[1])
            case "dict":
                self._count(len(content))
                return {key: self.decode(each, depth + 1) for key, each in content.items()}
            case "pairs":
                return dict(zip(*(self.decode(each, depth) for each in content), strict=True))
            case "slice":
                return slice(*self.decode(content, depth))
            case "ellipsis":
                return ...
            case "path":
                return Path(content)
            case "scalar":
                return _dtypes.supported(str(content[0])).type(self.decode(content[1], depth))
            case "array":
                return self._arrays[content]
            case "dtype":
                return _dtypes.supported(str(content))
            case "type":
                name = content.removeprefix("numpy.")
                return PYTHON_TYPES[name] if name == content else _dtypes.supported(name).type
            case "object":
                outer, self._size = self._size, 0
                made = self._object(content)
                is_container = "value" in self._objects[content]
                size, self._size = self._sizes.setdefault(content, self._size), outer
                self._count(size if is_container else 0)
                return made
            case "named":
                return self._named(content)
        raise FileFormatError(f"Its description has a value of the unknown kind {kind!r}.")

    def _count(self, values: int) -> None:
        """Containers that hold each other twice could fill the memory of whoever copies them."""
        self._size += values
        if self._size > MOST_VALUES:
            raise FileFormatError(f"A value in it has over {MOST_VALUES:,} parts.")

    def _named(self, name: str) -> Any:
        if name in STANDARD:
            return STANDARD[name]
        if self.custom_objects is None:
            raise FileFormatError(f"It names {name} where there may only be data.")
        if name.startswith("rm."):
            return _from_library(name.removeprefix("rm."))
        if not name.isidentifier():
            raise FileFormatError(f"It names {name}, but loading imports nothing.")
        if name not in self.custom_objects:
            missing = {name, *self.description["custom_objects"]} - set(self.custom_objects)
            example = ", ".join(f"{each!r}: {each}" for each in sorted(missing))
            raise FileFormatError(f"It needs code of yours. Pass custom_objects={{{example}}}.")
        return self.custom_objects[name]

    def _object(self, position: int) -> Any:
        if position in self._made:
            return self._made[position]
        entry = self._objects[position]
        if "node" in entry:
            return self._made.setdefault(position, self._node(entry))
        if "value" in entry:
            return self._made.setdefault(position, self.decode(entry["value"]))
        if "generator" in entry:
            return self._made.setdefault(position, generator_from(*self.decode(entry["generator"])))
        found = self._member(entry) if "member" in entry else None
        if position in self._made:  # it was made with its owner
            return self._made[position]
        if "class" in entry:
            made = self._constructed(position, entry, found)
        elif "entries" in entry or "enum" in entry:
            made = self._plain_object(position, entry, found)
        elif "state" in entry:
            made = self._function(position, entry, self._required(entry, found))
        elif "digest" in entry:
            arrays, digest, path = self.decode(entry["arrays"]), entry["digest"], entry["member"]
            made = as_saved(found, digest, arrays, path)
        else:
            made = self._as_named(entry, found)
        self._made[position] = made
        if entry.keys() & {"state", "digest"} and found is not None:  # for the next save
            self._made_by.get(entry["of"], {})[entry["member"]] = made
        if not isinstance(made, Configurable):
            return made
        self._unfinished.append(position)
        if isinstance(made, Layer) and "layer" in entry:
            self.layers[entry["layer"]] = made
            self._prepare_build(made, entry)
            # A constructor that is given this layer may look at its weights' shapes.
            if (record := self.records[entry["layer"]])["as_made"] or "built_with" in record:
                size_for(made, record)
        # Building has added members, and constructing it again may have dropped some.
        if (earlier := self._made_by.pop(position, None)) and is_ours(type(made)):
            self._made_by[position] = earlier | made_by(made)
        for member in self._members.get(position, ()):
            self._object(member)
        return made

    def _prepare_build(self, layer: Layer, entry: dict[str, Any]) -> None:
        """Set the attributes from which it makes its weights."""
        early = dict(entry.get("before_build", {}))
        if cloning.get() and is_ours(type(layer)):
            for name, each in entry.get("changes", {}).items():
                # One that is a member may have an owner that waits for this layer.
                if name.endswith("_initializer") and self._can_be_made(each):
                    early[name] = each
        if not getattr(layer, "built", False):
            vars(layer).update(self._attributes(layer, early))

    def _can_be_made(self, value: Any) -> bool:
        entry = self._objects[value["object"]] if "object" in (value or ()) else {}
        return "of" not in entry or entry["of"] in self._made

    def _attributes(self, owner: Any, encoded: dict[str, Any]) -> dict[str, Any]:
        for name in encoded:
            if not is_settable(owner, name):
                raise FileFormatError(f"It sets {name}, which is no plain attribute.")
        return {name: self.decode(value) for name, value in encoded.items()}

    def _node(self, entry: dict[str, Any]) -> Node:
        array = _arrays.dense(self._arrays.pop(entry["node"]), tuple(entry["order"]))
        if "auto_update" not in entry:
            return Node._of(array)
        kind: Any = _from_library("keras.Variable") if "keras" in entry else Variable
        variable, decay = kind._of(array), entry["weight_decay"]
        variable._auto_update = bool(entry["auto_update"])
        variable.weight_decay = None if decay is None else float(decay)
        if "keras" in entry:
            name, *flags = entry["keras"]
            variable.name, variable._is_state, variable._is_thawed = str(name), *map(bool, flags)
        return variable

    def _member(self, entry: dict[str, Any]) -> Any:
        """What its owner's constructor has made in its place, if anything."""
        if entry["of"] not in self._made_by:
            owner = self._object(entry["of"])
            if entry["of"] not in self._made_by:
                self._made_by[entry["of"]] = made_by(owner)
        return self._made_by[entry["of"]].get(entry["member"])

    def _required(self, entry: dict[str, Any], found: Any) -> Any:
        if found is None or ("state" in entry and not isinstance(found, FUNCTIONS)):
            owner = self._objects[entry["of"]]
            raise FileFormatError(
                f"When it was saved, the constructor of {owner.get('class') or owner.get('name')} "
                f"made {entry['member']}. The one in custom_objects does not."
            )
        return found

    def _as_named(self, entry: dict[str, Any], found: Any) -> Any:
        """A member that only its constructor can make, or else `custom_objects`."""
        name, kind = entry.get("name"), type(found)
        if name is None:
            return self._required(entry, found)
        if isinstance(found, Configurable) and (
            name == kind.__name__ or (self.custom_objects or {}).get(name) is kind
        ):
            return found
        if "call" in entry:
            name, args, kwargs = self.decode(entry["call"])
            return _construct(name, self._class(name), args, kwargs)
        if "layer" in entry or isinstance(found, Configurable):
            return self._required(entry, None)
        return found if getattr(found, "__name__", None) == name else self._named(name)

    def _class(self, name: str) -> Any:
        kind = self._named(name)
        if not (isinstance(kind, type) and issubclass(kind, Configurable)):
            raise FileFormatError(f"It calls {name}, but {kind!r} is no class that a model holds.")
        return kind

    def _plain_object(self, position: int, entry: dict[str, Any], found: Any) -> Any:
        """A new one, since the constructor may have taken one that the script shares."""
        name = entry["name"]
        kind = type(found) if type(found).__name__ == name else self._named(name)
        if "enum" in entry and isinstance(kind, enum.EnumType):
            return self._made.setdefault(position, kind[entry["enum"]])
        if not isinstance(kind, type) or _parts.plain_base(kind) is None:
            raise FileFormatError(f"It makes a {name}, but {kind!r} is no plain class.")
        is_tuple = issubclass(kind, tuple)
        made = _parts.blank(kind, self.decode(entry["entries"]) if is_tuple else ())
        self._made[position] = made
        for key in entry["state"]:
            if key.startswith("__") and hasattr(kind, key) and key not in WRAPPER_ASSIGNMENTS:
                raise FileFormatError(f"It sets {key}, which is no plain attribute.")
        entries = () if is_tuple else self.decode(entry["entries"])
        _parts.fill(made, entries, {k: self.decode(v) for k, v in entry["state"].items()})
        return made

    def _function(self, position: int, entry: dict[str, Any], found: Any) -> Any:
        """The constructor's code, around the file's data."""
        state, present = entry["state"], _parts.state_of(found)
        self._made_by[position] = made_by(found)
        if entry.get("code") not in (None, code_name(found)):
            found = with_code(found, entry["code"], state, self._made[entry["of"]], entry["member"])
            present = _parts.state_of(found)
        if (
            all(is_same(present.get(k), v) and type(v) in _parts.SCALARS for k, v in state.items())
            and state.keys() <= present.keys()
        ):
            return self._made.setdefault(position, found)
        if isinstance(found, MethodType):
            bound = MethodType(found.__func__, self.decode(state["__self__"]))
            return self._made.setdefault(position, bound)
        made = self._made[position] = blank_function(found, state)
        fill_function(made, {name: self.decode(each) for name, each in state.items()})
        return made

    def _constructed(self, position: int, entry: dict[str, Any], found: Any) -> Any:
        """A member is constructed again, in its place, if it was given other arguments."""
        kind = self._class(entry["class"])
        if "member" in entry:
            self._made_by[position] = made_by(found) if isinstance(found, Configurable) else {}
        if is_there := type(found) is kind:
            self._made[position] = found
        args = tuple(self.decode(each) for each in entry["args"])
        kwargs = {key: self.decode(each) for key, each in entry["kwargs"].items()}
        if is_there and is_same((args, kwargs), (found._origin.args, found._origin.kwargs)):
            record: Any = self.records[entry["layer"]] if "layer" in entry else {}
            if vars(found).get("_built_with") in (None, record.get("built_with")):
                return found
        return _construct(entry["class"], kind, args, kwargs, found if is_there else None)

    def _finish(self, position: int) -> None:
        made, entry, self._size = self._made[position], self._objects[position], 0
        values = self._attributes(made, entry.get("changes", {}))
        deleted = self._attributes(made, dict.fromkeys(entry.get("deleted", ())))
        if not self._is_first_version:
            _undo_changes(made, but=values)
        elif is_ours(type(made).__setattr__):  # which hands a regulariser on to the weights
            for name in (name for name in values if name.endswith("_regularizer")):
                setattr(made, name, values[name])
        vars(made).update(values)
        if values and "layer" in entry and self.records[entry["layer"]]["as_made"]:
            resize_for(made, self.records[entry["layer"]])
            vars(made).update(values)  # building may have set some anew
        if entry.get("class") == SEQUENTIAL:  # a constructor that was given it may have added more
            made._layers = list(self.decode(entry["args"][0]))
        for name in deleted:
            vars(made).pop(name, None)
        if "layer" in entry and not self._is_first_version:
            for name in _attributes.SWITCHES:
                if (is_on := name in entry.get("switches", ())) or name in vars(made):
                    setattr(made, name, is_on)
            _replace_misfit_attributes(made, self.records[entry["layer"]]["values"])
            penalties = entry.get("regularizers", {})
            self._regularizers.append((made, {k: self.decode(v) for k, v in penalties.items()}))


def _construct(name: str, kind: Any, args: Any, kwargs: dict[str, Any], place: Any = None) -> Any:
    """One of the library's objects may be made in the `place` of another of its class."""
    try:
        if not is_ours(kind):
            return kind(*args, **kwargs)
        made = kind.__new__(kind, *args, **kwargs)
        if place is not None:
            vars(place).clear()
            vars(place).update(vars(made))
            made = place
        # The arguments could claim any size, so the weights that the file holds size it.
        if isinstance(made, Parametrized):
            vars(made)["_build"] = lambda input_size: None
        made.__init__(*args, **kwargs)
        vars(made).pop("_build", None)
        made._origin.attributes.pop("_build", None)
        return made
    except Exception as error:
        raise FileFormatError(
            f"{name} could not be made from its saved arguments: {error!r}"
        ) from error


def _from_library(key: str) -> Any:
    if key.startswith("keras."):  # our own package, which is left out until it is needed
        importlib.import_module("renom_like.keras")
    found = BUILT_IN.get(key) or built_in_functions().get(key) or KERAS_FUNCTIONS.get(key)
    if found is None:
        raise FileFormatError(f"It names rm.{key}, which this release does not have.")
    return found


def _texts(text: str, ends: np.ndarray) -> list[str]:
    bounds = [0, *ends.tolist()]
    if bounds != sorted(bounds):  # or each could be a copy of the whole
        raise FileFormatError("It has a list of text whose entries overlap.")
    return [text[start:end] for start, end in itertools.pairwise(bounds)]


def _array_of_entries(kind: str, shape: list[int], entries: list[Any]) -> np.ndarray:
    if kind == "O":
        return np.fromiter(entries, object, len(entries)).reshape(shape)
    width = max(map(len, entries), default=0)
    if width * len(entries) > 1 << 28:
        raise FileFormatError("It has an array of text that would take over 1 GB.")
    return np.array(entries, {"S": bytes, "U": str}[kind]).reshape(shape)


def _undo_changes(made: Any, but: Mapping[str, Any]) -> None:
    """Another's constructor may have set what was set back before the file was saved."""
    before = made._origin.attributes
    for name in (*_attributes.changes_of(made), *_attributes.deleted_from(made)):
        if name in before and name not in but:
            vars(made)[name] = frozen(before[name])
        elif name not in but:
            del vars(made)[name]


def _replace_misfit_attributes(layer: Layer, values: dict[str, Any]) -> None:
    """Its constructor has made a Variable of another shape this time."""
    for name, weight in list(vars(layer).items()):
        saved: Any = values.get(ATTRIBUTE + name)
        is_pair = isinstance(weight, Variable) and isinstance(saved, Variable)
        if is_pair and saved.shape != weight.shape:
            vars(layer)[name] = saved
