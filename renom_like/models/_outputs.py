"""Collects the outputs of `predict`, in no more memory than the result takes."""

from typing import Any

import numpy as np

from renom_like import _nests
from renom_like.errors import ShapeError


class _Rows:
    """An array that grows along axis 0. `resize` remaps a large one's pages, and copies nothing."""

    def __init__(self, name: str, first: np.ndarray, batches: int) -> None:
        self._name, self._count, self._array = name, len(first), first
        self._is_own = False
        if batches > 1:
            self._resize(len(first) * batches)

    def add(self, rows: np.ndarray) -> None:
        if rows.shape[1:] != self._array.shape[1:]:
            raise ShapeError(
                f"{self._name} has shape {rows.shape} for one batch, but earlier samples have "
                f"{self._array.shape[1:]}, so they cannot be joined. Pad the batches to one "
                "shape, or call predict_on_batch for each."
            )
        if rows.dtype != self._array.dtype:
            self._array = self._array.astype(np.result_type(self._array, rows), copy=False)
        start, self._count = self._count, self._count + len(rows)
        if self._count > len(self._array):
            self._resize(self._count + start // 16)
        self._array[start : self._count] = rows

    def whole(self) -> np.ndarray:
        if self._count < len(self._array):
            self._resize(self._count)
        return self._array

    def _resize(self, count: int) -> None:
        earlier, shape = self._array, (count, *self._array.shape[1:])
        if self._is_own:
            earlier.resize(shape, refcheck=False)
        else:  # a callback may hold the first batch's outputs
            self._array, self._is_own = np.empty(shape, earlier.dtype), True
            self._array[: len(earlier)] = earlier


class Outputs:
    """Outputs of one structure, put end to end. `batches` is their number, if that is known."""

    def __init__(self, batches: int | None) -> None:
        self._batches = batches or 1
        self._rows: Any = None

    def add(self, outputs: Any) -> None:
        if self._rows is None:
            start = lambda first, name: _Rows(name, first, self._batches)
            self._rows = _nests.mapped_with_names(start, outputs, "The output")
            return
        if type(outputs) is np.ndarray and type(self._rows) is _Rows:
            self._rows.add(outputs)
            return
        given, known = dict(_nests.items(outputs)), dict(_nests.items(self._rows))
        if given.keys() != known.keys():
            raise ShapeError(f"One batch has the outputs {[*given]}, and another {[*known]}.")
        for name, rows in known.items():
            rows.add(given[name])

    def whole(self) -> Any:
        return _nests.mapped(_Rows.whole, self._rows)
