"""Sets a switch of a model's layers for a block. Threads' blocks may end in any order."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple


class _Block(NamedTuple):
    """`before` has each layer, by id, with the value to give back to it."""

    thread: int
    name: str
    before: dict[int, tuple[Any, Any]]


_lock = threading.RLock()
# The blocks that have not ended, by id, from the earliest.
_open: dict[int, _Block] = {}


@contextlib.contextmanager
def switched(model: Any, name: str, value: Any) -> Iterator[Any]:
    layers = list(model.iter_models())
    before: dict[int, tuple[Any, Any]] = {}
    block = _Block(threading.get_ident(), name, before)
    try:
        with _lock:
            before.update({id(layer): (layer, getattr(layer, name)) for layer in layers})
            _open[id(block)] = block
            for layer in layers:
                setattr(layer, name, value)
        yield model
    except GeneratorExit:
        # A Ctrl-C struck as the block began or ended, so this runs after the blocks around it
        # have put their own values back.
        for key in [key for key, (_, earlier) in before.items() if earlier == value]:
            del before[key]
        raise
    finally:
        try:
            with _lock:
                _end(block)
        except KeyboardInterrupt:
            with _lock:
                _end(block)
            raise


def _end(block: _Block) -> None:
    """A layer that another thread has switched since is left to that thread. It may be redone."""
    if id(block) not in _open:
        return
    blocks, at = list(_open.values()), list(_open).index(id(block))
    later = [b.before for b in blocks[at:] if b.name == block.name and b.thread != block.thread]
    for key, (layer, earlier) in block.before.items():
        heir = next((each for each in later if key in each), None) if later else None
        if heir is None:
            setattr(layer, block.name, earlier)
        else:
            heir[key] = layer, earlier
    del _open[id(block)]


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    for key in [key for key, block in _open.items() if block.thread != threading.get_ident()]:
        del _open[key]


os.register_at_fork(after_in_child=_forget_other_threads)
