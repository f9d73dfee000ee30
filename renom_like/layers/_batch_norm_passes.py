"""The passes of one batch normalisation over its data, on each device.

Both take channels-last data as a matrix, with a column for each mean and variance. Making one
from x, w and b finds the statistics, and moves the running ones if there is a `track`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from renom_like import _dtypes, _layout, cpu
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.cuda._kernel import BLOCK, FULL_GRID, WARP, load_kernel, pack_width
from renom_like.cuda._windows import empty_images
from renom_like.layers._standardize import Running, Track
from renom_like.operation._statistics import is_lost, least_variance

_BYTE = np.dtype(np.uint8)
# The fewest rows that pay for what a thread does once: reading factors, and joining totals.
_ROWS_TO_SUM = 24
_ROWS_TO_MAP = 8
# The parts' totals are read this many columns at a time, so that many threads share a column.
_LANES_TO_JOIN = 8


class OnCpu:
    """Calls the compiled passes."""

    def __init__(self, operands: Sequence[Array], epsilon: float, track: Track | None) -> None:
        x, w, b = operands
        self._shapes, self._columns = (x.shape, w.shape, w.shape, x.shape), w.size
        self._dtype = self._real = x.dtype
        self._x = self._matrix(x)
        statistics = cpu.channel_moments(self._x)
        if is_lost(statistics[1], epsilon):
            self._real = _dtypes.FLOAT64
            self._x = self._matrix(x)
            statistics = cpu.channel_moments(self._x)
        if track is not None:
            track(None, len(self._x)).move(*(self._result(each, w.shape) for each in statistics))
        self._factors = self._matrix(w), self._matrix(b), statistics, epsilon

    def result(self, addend: Array, relu: bool) -> Array:
        y = cpu.batch_norm(self._x, *self._factors, self._matrix(addend), relu)
        return self._result(y, self._shapes[0])

    def gradients(self, dy: Array, y: Array, relu: bool, wants_x: bool) -> list[Array]:
        """Those of x, w, b and the addend. Give the result `y` only if there was an addend."""
        found = cpu.batch_norm_backward(
            self._matrix(dy), self._x, *self._factors, self._matrix(y), relu, wants_x
        )
        pairs = zip(found, self._shapes, strict=True)
        return [each if each is None else self._result(each, shape) for each, shape in pairs]

    def _result(self, matrix: np.ndarray, shape: Shape) -> Array:
        return _images(_arrays.cast(matrix, self._dtype), shape)

    def _matrix(self, images: Array) -> Array:
        if images is None:
            return None
        images = _arrays.cast(images, self._real)
        return images.transpose(_layout.channels_last(images.ndim)).reshape(-1, self._columns)


def _images(matrix: np.ndarray, shape: Shape) -> np.ndarray:
    stored, axes = _layout.stored_channels_last(shape)
    return matrix.reshape(stored).transpose(axes)


class OnGpu:
    """Launches batch_norm.cu, in packs of `width` columns. x, w and b lie channels-last."""

    def __init__(
        self, operands: Sequence[Array], width: int, epsilon: float, track: Track | None
    ) -> None:
        x, w, b = operands
        self._x, self._w, self._width = x, w, width
        self._b = _null(w) if b is None else b._as(w.dtype)
        self._rows, self._real = x.size // w.size, _dtypes.computed_in(x.dtype)
        packs = w.size // width
        self._across = -(-packs // WARP)
        self._lanes = -(-packs // self._across)
        self._statistics = statistics = x._empty((3, w.size), self._real)
        if track is None:
            running = Running(_null(statistics), _null(statistics), 0, 0, 0)
        else:
            running = track(x._device, self._rows)
        parts = self._sum_parts("batch_norm_moments", 3, x)
        data = x, self._rows, least_variance(x.dtype, epsilon)
        self._join_parts("batch_norm_statistics", parts, *data, w, statistics, epsilon, *running)

    def result(
        self, addend: Array, second: OnGpu | None, relu: bool, recording: bool
    ) -> tuple[Array, Array]:
        """The result, and the mask for `gradients`. `second` normalises the addend."""
        x, is_masked = self._x, relu and recording and addend is not None
        y, mask = empty_images(x, x.shape), x._empty((x.size // self._width * is_masked,), _BYTE)
        other = second or self
        operands = x, self._statistics, self._b, _null(x) if addend is None else addend
        arguments = *operands, other._statistics, other._b, relu, y, mask
        self._map("batch_norm_apply", *arguments, second=second is not None)
        return y, mask

    def fitted(self, dy: Array) -> Array:
        """dy as `gradients` takes it. The mask's layout rests on the width, so that must stay."""
        dy = _arrays.channels_last(dy)
        return dy.copy() if pack_width(self._w.size, dy) < self._width else dy

    def gradients(
        self, dy: Array, mask: Array, relu: bool, wants_x: bool, wants_addend: bool
    ) -> list[Array]:
        """Those of x, w, b and the addend."""
        x, w, statistics = self._x, self._w, self._statistics
        gate = x, dy, statistics, self._b, relu, mask
        parts = self._sum_parts("batch_norm_gradient_sums", 2, *gate)
        dw, db = empty_images(w, w.shape), empty_images(w, w.shape)
        slopes, share = x._empty((2, w.size), self._real), 1 / self._rows
        self._join_parts("batch_norm_gradient_totals", parts, statistics, share, dw, db, slopes)
        dx, passed = (
            empty_images(x, x.shape) if on else _null(x) for on in (wants_x, wants_addend)
        )
        if wants_x or wants_addend:
            self._map("batch_norm_gradient", *gate, slopes, dx, passed)
        return [dx, dw, db, passed]

    def _map(self, name: str, *arguments: Any, second: bool = False) -> None:
        grid = self._across, self._blocks_down(_ROWS_TO_MAP, 8 * FULL_GRID)
        kernel = self._kernel(name, self._x.dtype, self._width, second)
        kernel(grid, *arguments, self._rows, self._w.size, self._lanes)

    def _sum_parts(self, name: str, numbers: int, *arguments: Any) -> Array:
        """Each part's totals, which are so many `numbers` for each column."""
        count = self._blocks_down(_ROWS_TO_SUM, FULL_GRID)
        parts = self._x._empty((count, self._w.size, numbers), self._real)
        kernel = self._kernel(name, self._x.dtype, self._width)
        kernel((self._across, count), *arguments, parts, self._rows, self._w.size, self._lanes)
        return parts

    def _join_parts(self, name: str, parts: Array, *arguments: Any) -> None:
        count, columns, _ = parts.shape
        lanes = _LANES_TO_JOIN if count > _LANES_TO_JOIN else WARP
        kernel = self._kernel(name, self._x.dtype, 1)
        kernel(-(-columns // lanes), parts, *arguments, count, columns, lanes)

    def _blocks_down(self, least_rows: int, most_blocks: int) -> int:
        depth = BLOCK // self._lanes
        return max(min(self._rows // (depth * least_rows), most_blocks // self._across), 1)

    def _kernel(self, name: str, dtype: np.dtype, width: int, second: bool = False) -> Any:
        types = {"T": dtype, "Real": self._real, "Weight": self._w.dtype}
        constants = {"WIDTH": width, "BLOCK": BLOCK, "SECOND": int(second)}
        return load_kernel(__package__, "batch_norm.cu", name, **types, **constants)


def _null(like: Array) -> Array:
    return like._empty((0,))
