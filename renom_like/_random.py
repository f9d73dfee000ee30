"""The one stream of random words behind every mask, on every device.

It is cuRAND's Philox4x32-10 stream. This module holds only the seed and the position, and hands
out ranges; each device computes the words of a range for itself.
"""

import contextlib
import operator
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from renom_like import _mode
from renom_like._layout import Shape, channels_last

_lock = threading.Lock()
_seed: int | None = None
_offset = 0


@dataclass
class Cursor:
    """A shard's own offset in the stream. It has `rows` of a batch's `total`, from `start`."""

    offset: int
    start: int
    rows: int
    total: int

    def take(self, count: int) -> int:
        """The offset of the words that these rows would get in a draw for the whole batch."""
        each = -(-count // max(self.rows, 1))
        self.offset += each * self.total
        return self.offset - each * (self.total - self.start)


class OwnStream:
    """The base of a generator that is apart from this stream. A backup keeps its state."""

    def getstate(self) -> tuple[int, int]:
        raise NotImplementedError

    def setstate(self, state: tuple[int, int]) -> None:
        raise NotImplementedError


class _Thread(threading.local):
    cursor: Cursor | None = None


_thread = _Thread()


@contextlib.contextmanager
def following(cursor: Cursor) -> Iterator[None]:
    """This thread's draws move `cursor` within the block, and leave the stream's position."""
    before = _thread.cursor
    try:
        _thread.cursor = cursor
        yield
    finally:
        _thread.cursor = before


def share() -> tuple[int, int, int]:
    """The `start`, `rows` and `total` of this thread's draws."""
    cursor = _thread.cursor
    return (0, 1, 1) if cursor is None else (cursor.start, cursor.rows, cursor.total)


def skip(count: int) -> tuple[int, int]:
    """Pass over the words that a `Cursor` from 0 has taken. Return the seed and their offset."""
    cursor = _thread.cursor
    if cursor is None:
        return reserve(count)
    cursor.offset += count
    return reserve(0)[0], cursor.offset - count


def catch_up(cursors: Iterable[Cursor]) -> None:
    """Move the stream's position past all that these have taken."""
    global _offset
    with _lock:
        _offset = max(_offset, *(cursor.offset for cursor in cursors))


def restart(seed: int) -> None:
    """Go to the start of the stream of `seed`."""
    seed = operator.index(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"A seed is a whole number from 0 to 2**64 - 1, not {seed}.")
    go_to(seed, 0)


def reserve(count: int) -> tuple[int, int]:
    """The seed and the offset of the next `count` words, which nobody else will be given."""
    global _offset
    _mode.catch_up("draws from curand_generator")
    seed = take_seed()
    with _lock:
        if _thread.cursor is not None:
            return seed, _thread.cursor.take(count)
        _offset += count
        return seed, _offset - count


def take_seed() -> int:
    """The seed. If nobody has set one, it comes from NumPy's generator now."""
    global _seed
    with _lock:
        if _seed is None:
            _seed = int(np.random.randint(2**63, dtype=np.int64))
        return _seed


def position() -> tuple[int | None, int]:
    """The seed, if there is one yet, and the offset of the next word."""
    with _lock:
        return _seed, _offset


def go_to(seed: int | None, offset: int) -> None:
    """Return to a `position`."""
    global _seed, _offset
    _mode.catch_up("sets the seed")
    with _lock:
        _seed, _offset = seed, offset


def word_order(ndim: int) -> Shape:
    """The order of axes in which words are dealt to the elements of an array.

    It depends on the rank alone, so that strides cannot change a mask. For images it is the
    order in which they are normally stored.
    """
    return channels_last(ndim) if ndim >= 4 else tuple(range(ndim))


def threshold(chance: float) -> int:
    """The value that a word falls below with the given chance."""
    return round(chance * 2**32)


def set_renom_seed(seed: int = 30) -> None:
    """Seed the initial weights and the shuffling (NumPy's global generator) and all masks."""
    np.random.seed(seed)
    restart(seed)


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
