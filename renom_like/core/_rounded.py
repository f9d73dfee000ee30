"""The 16-bit copy of a float32 Variable on a GPU, which mixed precision computes with.

The optimiser's launch writes the weights and the copy together. Any other write makes the copy
stale, and it is made again before its next use, or before the next replay of a graph that uses it.
A Variable that has handed out its memory cannot know of writes, so it is cast at each use.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from renom_like import _changes
from renom_like.cuda._replay import capturing, each_step
from renom_like.cuda.gpuvalue import GPUValue

# Another object after any copy has gone stale. Unlike a count, it loses nothing between threads.
_latest_write = object()


class Rounded:
    """`array` holds the values of `source`, unless it is stale."""

    def __init__(self, source: GPUValue, dtype: np.dtype) -> None:
        self.source = source
        self.array = source._empty(dtype=dtype, order=source._order)
        self._is_stale = True
        # The chores of the capture in which the source was last written to.
        self._written_in: list[Any] | None = None

    def refresh(self) -> None:
        if self._is_stale:
            self.array._assign(self.source)
            self._is_stale = False

    def expect_write(self) -> None:
        """Call before writing to the source alone."""
        self._written_in = capturing.chores
        each_step(self._go_stale)

    def _go_stale(self) -> None:
        global _latest_write
        self._is_stale = True
        _latest_write = object()


class _Refresher:
    """The chore of a graph that uses copies."""

    def __init__(self) -> None:
        self.copies: list[Rounded] = []
        self._seen: object = None

    def __call__(self) -> None:
        if (latest := _latest_write) is not self._seen:
            for copy in self.copies:
                copy.refresh()
            self._seen = latest


def rounded(variable: Any, dtype: np.dtype) -> GPUValue:
    """The present values of a Variable on a GPU as `dtype`, with no launch in a steady step."""
    if variable._is_shared:
        return variable._data._as(dtype)
    copy, chores = variable._rounded, capturing.chores
    is_missing = copy is None or copy.array.dtype != dtype or copy.source is not variable._data
    if chores is None:
        if is_missing:
            copy = variable._rounded = Rounded(variable._data, dtype)
            _changes.note(variable)  # a captured update must write it from now on
        copy.refresh()
        return copy.array
    if is_missing or copy._written_in is chores:
        return variable._data._as(dtype)
    refresher = next((each for each in chores if isinstance(each, _Refresher)), None)
    if refresher is None:
        each_step(refresher := _Refresher())
    refresher.copies.append(copy)
    return copy.array
