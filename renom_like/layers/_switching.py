"""Attributes such as `inference`, which a block sets for its own thread alone."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from renom_like import _changes
from renom_like._mode import mode
from renom_like.layers._freezing import catch_up_if_used

# An attribute's name, and its value for each layer, by id.
Block = tuple[str, dict[int, Any]]


class _Thread(threading.local):
    def __init__(self) -> None:
        # The blocks that have not ended, from the latest.
        self.blocks: list[Block] = []


_thread = _Thread()
# The blocks of each thread that is in `sharing_blocks`.
_shared: dict[object, list[Block]] = {}


class Switch:
    """A layer's attribute that `switched` can override for one thread and one block.

    Within such a block, an assignment lasts until the block ends. Outside, the value is in the
    layer's `vars`, where copies and files find it.
    """

    def __init__(self, default: Any) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, kind: Any = None) -> Any:
        if layer is None:
            return self._default
        key, blocks = id(layer), _thread.blocks
        if _shared and not blocks:
            blocks = [block for each in list(_shared.values()) for block in each.copy()]
        for name, values in blocks:
            if name == self._name and key in values:
                return values[key]
        return layer.__dict__.get(self._name, self._default)

    def __set__(self, layer: Any, value: Any) -> None:
        _before_switching([layer], self._name, {id(layer): value})
        for name, values in _thread.blocks:
            if name == self._name and id(layer) in values:
                values[id(layer)] = value
                break
        else:
            vars(layer)[self._name] = value
        _changes.note_edit(layer)

    def __delete__(self, layer: Any) -> None:
        del vars(layer)[self._name]


def _before_switching(layers: Sequence[Any], name: str, values: dict[int, Any]) -> None:
    """Run the traced ops that use these layers' weights, or they would see the new value."""
    if mode.trace and name == "auto_update":
        changed = [each for each in layers if each.auto_update != values[id(each)]]
        catch_up_if_used([w for each in changed for w in each._own_parameters().values()])


@contextlib.contextmanager
def switched(layers: Sequence[Any], name: str, value: Any) -> Iterator[Any]:
    """Give the layers this value for a block. The first is the model of the others."""
    values = dict.fromkeys(map(id, layers), value)
    before = {id(each): getattr(each, name) for each in layers}
    _before_switching(layers, name, values)
    blocks, plain = _thread.blocks, []
    try:
        blocks.insert(0, (name, values))
        for layer in layers:
            if before[id(layer)] is not value and getattr(layer, name) is not value:  # no `Switch`
                plain.append((layer, before[id(layer)]))
                setattr(layer, name, value)
        _note_difference(layers[0], before, values)
        yield layers[0]
        _before_switching(layers, name, before)
    finally:
        try:
            blocks[:] = [each for each in blocks if each[1] is not values]
        except KeyboardInterrupt:
            blocks[:] = [each for each in blocks if each[1] is not values]
            raise
        finally:
            for layer, earlier in plain:
                setattr(layer, name, earlier)
            _note_difference(layers[0], before, values)


def _note_difference(model: Any, before: dict[int, Any], values: dict[int, Any]) -> None:
    if before != values:
        _changes.note_edit(model)


@contextlib.contextmanager
def sharing_blocks() -> Iterator[None]:
    """Let threads that have no block follow this thread's, since `forward` may hand them work."""
    key = object()
    try:
        _shared[key] = _thread.blocks
        yield
    finally:
        _shared.pop(key, None)


def sharing_if_outermost() -> contextlib.AbstractContextManager[None]:
    """`sharing_blocks` for a block of the user's. One within `fit` stays its thread's own."""
    return contextlib.nullcontext() if _thread.blocks else sharing_blocks()


def _forget_other_threads() -> None:
    for key in [key for key, blocks in _shared.items() if blocks is not _thread.blocks]:
        del _shared[key]


os.register_at_fork(after_in_child=_forget_other_threads)
