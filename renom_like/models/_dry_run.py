"""A dry run: a step whose only effect is that layers make their weights, for replicas to copy."""

from __future__ import annotations

import contextlib
import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from renom_like._parts import attributes_of
from renom_like._registry import is_ours
from renom_like.core._backward import Exchange
from renom_like.core._grads import Grads
from renom_like.core._node import Node
from renom_like.layers._base import Layer
from renom_like.metrics import Metric
from renom_like.models._contents import contents_of, held_by, is_large
from renom_like.optimizer._base import Optimizer


class _NoUpdate(Exchange):
    def finish(self, grads: Grads) -> None:
        grads._is_dry_run = True


@contextlib.contextmanager
def dry_run(model: Layer) -> Iterator[None]:
    """A step in this block updates nothing, and the layers' state is put back afterwards."""
    before = [_Before(layer) for layer in model.iter_models()]
    try:
        with _NoUpdate().running():
            yield
    finally:
        makers = [each for each in before if each.end()]
        # A layer that has made or initialised something keeps its numbers, which may be sizes.
        kept = {id(value) for each in makers for value, _ in each.held}
        for each in before:
            each.put_statistics_back()
            if each not in makers:
                each.put_back(kept)
    known = {id(node) for each in before for node, _ in each.nodes}
    for layer in model.iter_models():
        for node in layer._statistics():  # those that Keras's layers have only just made
            first = getattr(layer, f"{getattr(node, 'name', None)}_initializer", None)
            if first and id(node) not in known:
                node.copy_from(first(node.shape))
    model.truncate()


class _Before:
    """A layer's state before the dry run: its statistics, and a user's counters, flags and logs."""

    def __init__(self, layer: Layer) -> None:
        self._layer, self._parts = layer, _parts(layer)
        self._statistics = {
            name: copy.copy(value)
            for name in layer.SERIALIZED
            if isinstance(value := getattr(layer, name, None), Node | np.ndarray | int | float)
            and not hasattr(value, "_auto_update")
        }
        own = {k: v for k, v in vars(layer).items() if k not in (*layer._UNSAVED, "_origin")}
        held = (
            [] if is_ours(type(layer)) else contents_of([*own.values()], (Layer, Metric, Optimizer))
        )
        self._attributes = own
        self._written: list[tuple[Node, Any]] = []
        self.held = [(each, _copy_of(each)) for each in held if not is_large(each)]
        # A Node that has a reader is copied before it is written to.
        self.nodes = [(node, node._data) for node in layer._own_parameters().values()]
        for node, _ in self.nodes:
            node._readers += 1

    def end(self) -> bool:
        """Stop watching, and say whether the layer has made or initialised anything."""
        for node, array in self.nodes:
            if node._data is array:
                node._readers -= 1
            elif not np.array_equal(node.as_ndarray(), Node._of(array).as_ndarray()):
                self._written.append((node, array))  # and not only moved
        is_initialised = any(getattr(node, "_is_trained", False) for node, _ in self._written)
        return is_initialised or self._parts != _parts(self._layer)

    def put_statistics_back(self) -> None:
        for name, value in self._statistics.items():
            setattr(self._layer, name, value)

    def put_back(self, kept: set[int]) -> None:
        """Restore all but the statistics, and but the objects whose ids are in `kept`."""
        layer = self._layer
        own = {k: v for k, v in vars(layer).items() if k not in layer._UNSAVED} if self.held else {}
        before = {
            name: self._attributes.get(name, getattr(type(layer), name, None)) for name in own
        }
        vars(layer).update((k, v) for k, v in before.items() if type(v) in (int, float))
        # A flag such as `is_ready` may stand for what was written, which all replicas must share.
        if any(type(v) is bool and v is not own[k] for k, v in before.items()):
            return
        for node, array in self._written:
            node.copy_from(Node._of(array))
        for value, earlier in self.held:
            if id(value) not in kept:
                _refill(value, earlier)


def _parts(layer: Any) -> list[Any]:
    has_built = not is_ours(getattr(layer, "build", Layer)) and getattr(layer, "built", None)
    return [has_built, *layer._own_parameters(), *(name for name, _ in layer._members())]


def _copy_of(value: Any) -> Any:
    if isinstance(value, list | dict | set | deque | np.ndarray):
        return copy.copy(value)
    return attributes_of(value)


def _refill(value: Any, earlier: Any) -> None:
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            value[...] = earlier
    elif isinstance(value, list | dict | set | deque):
        if list(map(id, held_by(value))) == list(map(id, held_by(earlier))):
            return
        value.clear()
        (value.extend if isinstance(value, list | deque) else value.update)(earlier)
    else:
        for name, each in attributes_of(value).items():
            if earlier.get(name, each) is not each:
                object.__setattr__(value, name, earlier[name])
