"""Finds out whether callbacks have changed a model in a way that its replicas must follow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from renom_like.core._node import Node
from renom_like.distributed._copies import is_plain
from renom_like.layers._base import Layer, found_in
from renom_like.optimizer._base import Optimizer

_IGNORED = ("_inputs", "_measured", "history")


def parts_of(model: Layer) -> list[Any]:
    """Its layers, their `Function`s and their optimisers, in an order that a copy shares."""
    found: list[Any] = []
    for layer in model.iter_models():
        found += [layer, *(each for _, each in layer._members() if hasattr(each, "_origin"))]
        found += [each for _, each in found_in("", vars(layer), Optimizer)]
    return list({id(each): each for each in found}.values())


def nodes_of(model: Layer, *others: Any) -> list[Node]:
    """Every Node among the attributes of its parts and of the `others`."""
    return _nodes_in([*parts_of(model), *others])


def _nodes_in(holders: list[Any]) -> list[Node]:
    found = [each for part in holders if isinstance(part, Layer) for each in part.params.values()]
    found += [each for holder in holders for _, each in found_in("", vars(holder), Node)]
    return list({id(each): each for each in found}.values())


class Watch:
    """It sees attributes that are replaced, containers that grow, and Nodes that are written to."""

    def __init__(self, model: Layer) -> None:
        self._model = model
        parts = parts_of(model)
        nodes = _nodes_in(parts)
        self._marks = list(_marks_of(parts, nodes))
        self._arrays = [(node, node._data) for node in nodes]
        # A Node that has a reader is copied before it is written to.
        for node, _ in self._arrays:
            node._readers += 1

    def release(self) -> bool:
        """Stop watching, and say whether a Node has been written to."""
        kept = [node for node, array in self._arrays if node._data is array]
        for node in kept:
            node._readers -= 1
        return len(kept) < len(self._arrays)

    def end(self) -> bool:
        """Stop watching, and say whether anything has changed, apart from numbers and flags."""
        if self.release():
            return True
        parts = parts_of(self._model)
        marks = self._marks, list(_marks_of(parts, _nodes_in(parts)))
        before, now = ([(id(value), mark) for value, mark in each] for each in marks)
        return before != now


def _marks_of(parts: list[Any], nodes: list[Node]) -> Iterator[tuple[Any, Any]]:
    """Objects, each with what must stay the same about it."""
    for node in nodes:
        yield node, node._flags()
    for part in parts:
        yield part, None
        for name, value in vars(part).items():
            if not is_plain(value) and name not in _IGNORED:
                yield value, len(value) if isinstance(value, list | dict) else None
