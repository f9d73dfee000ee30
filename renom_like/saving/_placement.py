"""Puts records into a model: all of them, or none."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from renom_like import _changes, _dtypes, config
from renom_like._registry import is_ours
from renom_like.core import _arrays
from renom_like.core._node import Node, Variable
from renom_like.core._protocol import _users_stack_level
from renom_like.errors import ShapeError
from renom_like.layers._base import Layer
from renom_like.layers._holders import Indirect
from renom_like.layers._replicas import ATTRIBUTE
from renom_like.saving._attributes import is_numbers
from renom_like.saving._records import Record, shown, values_of
from renom_like.saving._sizing import cloning, is_unbuilt, put_back, size_for, snapshot


class Placement:
    """A block in which records are matched to layers. They are written when it ends well.

    On entering, it raises with every name that does not fit. `exactly` also takes each weight's
    type and flags, and which weights are one; without it, the model keeps its own.
    """

    def __init__(
        self, layers: Iterable[tuple[str, Layer]], records: dict[str, Record], exactly: bool
    ) -> None:
        self._layers, self._records, self._exactly = layers, records, exactly
        self._before: dict[int, tuple[Layer, dict[str, Any]]] = {}
        self._pairs: list[tuple[str, Layer, Record]] = []
        # The model's Nodes, by id, each with its new values and the name of those.
        self._writes: dict[int, tuple[Node, Node, str]] = {}
        # For each Node of the file, by id, the model's Node that takes its values.
        self.placed: dict[int, Node] = {}
        self._unsaved: dict[str, Any] = {}

    def __enter__(self) -> Placement:
        try:
            problems = self._match()
            if problems := problems or self._plan():
                raise ShapeError("\n  ".join(["The file does not fit the model:", *problems]))
            # One that is held twice may have come under its other name.
            written = {id(target) for target, _, _ in self._writes.values()}
            if unsaved := [name for name, each in self._unsaved.items() if id(each) not in written]:
                warnings.warn(
                    f"The file has no values for {', '.join(unsaved)}. Whatever wrote it "
                    "did not look into plain objects, such as dataclasses.",
                    stacklevel=_users_stack_level(),
                )
        except BaseException:
            self._undo()
            raise
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if error is not None:
            self._undo()
            return
        for target, source, _ in self._writes.values():
            if target._device is not None and not self._exactly:
                target.copy_from(source)
            elif not cloning.get():
                target._replace(source._data)
            if isinstance(source, Variable) and isinstance(target, Variable):
                self._copy_flags(source, target)
        for _, layer, _ in self._pairs:
            _changes.note_edit(layer)

    def _copy_flags(self, source: Any, target: Any) -> None:
        """With the weights alone, ReNom takes whether each is trained, and Keras does not."""
        is_keras = hasattr(target, "_is_thawed")
        if self._exactly or not is_keras:
            target._auto_update = source._auto_update
        if self._exactly:
            target.weight_decay = source.weight_decay
        if self._exactly and is_keras:
            target._is_thawed = getattr(source, "_is_thawed", False)

    def _undo(self) -> None:
        for layer, attributes in self._before.values():
            put_back(layer, attributes)

    def _match(self) -> list[str]:
        problems: list[str] = []
        left = dict(self._records)
        for path, layer in self._layers:
            record = left.pop(path, None)
            if record is None and self._was_never_saved(path):
                self._unsaved |= {shown(path, k): v for k, v in layer._own_parameters().items()}
                continue
            if record is None:
                names = ["(all of its weights)"] if is_unbuilt(layer) else values_of(layer)
                problems += (f"missing: {shown(path, name)}" for name in names)
                continue
            self._before.setdefault(id(layer), (layer, snapshot(layer)))
            if record["as_made"] or not (self._exactly and is_ours(type(layer))):
                size_for(layer, record)
            if self._exactly and not record["as_made"]:
                _drop_misfits(layer, record["values"])
            problems += self._differences(path, layer, record)
            self._pairs.append((path, layer, record))
        return problems + [f"extra: {shown(p, name)}" for p in left for name in left[p]["values"]]

    def _was_never_saved(self, path: str) -> bool:
        records = self._records.values()
        return isinstance(path, Indirect) and any(each.get("may_lack_held") for each in records)

    def _differences(self, path: str, layer: Layer, record: Record) -> list[str]:
        own, given = values_of(layer), record["values"]
        absent = [name for name in own if name not in given]
        self._unsaved |= {shown(path, n): own[n] for n in absent if self._was_never_saved(n)}
        problems = [f"missing: {shown(path, n)}" for n in absent if not self._was_never_saved(n)]
        weights = layer._own_parameters()
        for name, value in given.items():
            shape = getattr(value, "shape", ())
            if name not in own and not self._may_add(layer, record, name):
                problems.append(f"extra: {shown(path, name)}")
            elif (expected := _other_shape(weights, name, shape)) is not None:
                problems.append(
                    f"misshapen: {shown(path, name)} is {shape} in the file, and {expected} here"
                )
            elif (name in weights or is_ours(type(layer))) and not _is_numeric(value):
                problems.append(f"not numbers: {shown(path, name)}")
        return problems

    def _may_add(self, layer: Layer, record: Record, name: str) -> bool:
        """A user's layer may make its weights in `forward`, and only the file knows those."""
        attribute, is_users = name.removeprefix(ATTRIBUTE), not is_ours(type(layer))
        is_same_kind = record["kind"] in (None, type(layer).__name__)
        if attribute == name:
            is_open = self._exactly or (is_users and not layer.params)
            return is_open and is_same_kind and not record["as_made"]
        if attribute.startswith("__") or not attribute.isidentifier():
            return False
        is_free = is_users and is_same_kind and getattr(layer, attribute, None) is None
        return attribute in layer.SERIALIZED or (
            is_free and isinstance(record["values"][name], Variable)
        )

    def _plan(self) -> list[str]:
        """Do all that could fail, and can be undone. Only writing the weights is left."""
        problems = []
        if self._exactly:  # a constructor or an attribute may have been given a Node of the file
            held = (n for _, layer, _ in self._pairs for n in layer._own_parameters().values())
            self.placed = {id(node): node for node in held}
        for path, layer, record in self._pairs:
            targets = layer._own_parameters()
            for name, value in record["values"].items():
                if name in targets:
                    problems += self._plan_weight(layer, name, targets[name], value, path)
                elif name.startswith(ATTRIBUTE):
                    value = self._adopted(value) if isinstance(value, Variable) else value
                    setattr(layer, name.removeprefix(ATTRIBUTE), value)
                else:
                    layer.params[name] = self._adopted(value)
            if self._exactly:
                layer.params = {n: layer.params[n] for n in record["values"] if n in layer.params}
        for _, layer, record in self._pairs if self._exactly else ():
            # A Variable belongs to the last layer that took it.
            layer.params.update(
                {k: v for k, v in layer.params.items() if k not in record["borrowed"]}
            )
        return problems

    def _adopted(self, node: Node) -> Node:
        if not self._exactly and node.dtype in _dtypes.FLOATS:
            node._replace(_arrays.cast(node._data, np.dtype(config.precision)))
        return self.placed.setdefault(id(node), node)

    def _plan_weight(self, layer: Layer, name: str, own: Node, value: Any, path: str) -> list[str]:
        if not isinstance(value, Node):
            source = Node._of(np.asarray(value))
        elif name in layer.params and isinstance(own, Variable) != isinstance(value, Variable):
            layer.params[name] = self._adopted(value)
            return []
        elif (first := self.placed.setdefault(id(value), own)) is own:
            source = value
        elif self._exactly and name in layer.params:
            layer.params[name] = first
            # A Keras layer computes with the attribute that `build` set to it.
            vars(layer).update({key: first for key, each in vars(layer).items() if each is own})
            return []
        elif self._exactly and name.removeprefix(ATTRIBUTE) in vars(layer):
            vars(layer)[name.removeprefix(ATTRIBUTE)] = first
            return []
        else:
            source = value.copy()  # they are one weight in the file, and two here
        if not self._exactly:
            array = _arrays.cast(source._data, own.dtype)
            order = _arrays.order_of(array if own._device else own._data)
            source._replace(_arrays.dense(array, order))
        _, other, label = self._writes.setdefault(id(own), (own, source, shown(path, name)))
        if other is source or np.array_equal(other._data, source._data, equal_nan=True):
            return []
        return [f"unequal: {label} and {shown(path, name)} are one weight here, but differ"]


def _drop_misfits(layer: Layer, values: dict[str, Any]) -> None:
    """Its parameters were replaced or deleted before it was saved, so the file's count."""
    for name, weight in list(layer.params.items()):
        if name not in values or values[name].shape != weight.shape:
            del layer.params[name]


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Node | int | float) or is_numbers(value)


def _other_shape(weights: dict[str, Node], name: str, shape: Any) -> Any:
    """The shape that a value must have, if it has another."""
    if name in weights:
        return None if shape == weights[name].shape else weights[name].shape
    if name in (f"{ATTRIBUTE}_mov_mean", f"{ATTRIBUTE}_mov_std") and "w" in weights:
        return None if np.prod(shape) in (1, weights["w"].size) else weights["w"].shape
    return None
