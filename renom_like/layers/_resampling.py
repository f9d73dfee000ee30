"""Padding, upsampling, and the forms of pooling and convolution that are made with those."""

from __future__ import annotations

import functools
import math
from typing import Any, Self

import numpy as np

from renom_like import _layout
from renom_like._layout import Shape
from renom_like._window import Window
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Saved
from renom_like.core._views import Rearrangement
from renom_like.layers._convolution import Convolution
from renom_like.layers._pooling import AveragePool
from renom_like.layers._weight_views import viewed
from renom_like.operation._joining import concat
from renom_like.operation._sources import Broadcast


class Padded(Rearrangement):
    """x with so many zeros `before` and `after` each axis. Its axes keep their order in memory."""

    def __new__(cls, x: Any, before: Shape, after: Shape) -> Self:
        return cls._apply(x, before=before, after=after)

    @staticmethod
    def _shape(x: Shape, before: Shape, after: Shape) -> Shape:
        return tuple(map(sum, zip(before, x, after, strict=True)))

    @classmethod
    def _forward(cls, x: Array, before: Shape, after: Shape) -> Array:
        shape, order = cls._shape(x.shape, before, after), _arrays.order_of(x)
        zeros = _arrays.zeros_like(x, x.dtype, tuple(shape[axis] for axis in order))
        y = zeros.transpose(_layout.inverse(order))
        _inside(y, before, x.shape)[...] = x
        return y

    def _backward(self, dy: Array, saved: Saved, before: Shape, after: Shape) -> Gradients:
        return (_inside(dy, before, saved.inputs[0].shape),)


def _inside(array: Array, starts: Shape, shape: Shape) -> Array:
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        array = _arrays.part(array, axis, start, size)
    return array


def repeated(x: Node, factors: Shape) -> Node:
    """x with each element so many times along each axis."""
    spaced = x.reshape([n for size in x.shape for n in (size, 1)])
    spread = Broadcast(
        spaced, tuple(n for pair in zip(x.shape, factors, strict=True) for n in pair)
    )
    return spread.reshape([size * factor for size, factor in zip(x.shape, factors, strict=True)])


def interpolated(x: Node, factors: Shape) -> Node:
    """x stretched along each axis, linearly between the cells' centres and flat beyond those."""
    for axis, factor in enumerate(factors):
        if factor > 1:
            x = _stretched(x, axis, factor)
    return x


def _stretched(x: Node, axis: int, factor: int) -> Node:
    lead, size, rest = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    cells = x.reshape(math.prod(lead), size, 1, math.prod(rest))
    earlier = concat(cells[:, :1], cells[:, :-1], axis=1)
    later = concat(cells[:, 1:], cells[:, -1:], axis=1)
    # Where each new cell's centre lies, from that of the old one that it is part of.
    offsets = ((np.arange(factor) + 0.5) / factor - 0.5)[:, None]
    y = cells * (1 - abs(offsets)) + earlier * (-offsets).clip(0) + later * offsets.clip(0)
    return y.reshape(*lead, size * factor, *rest)


def average_inside(x: Node, window: Window) -> Node:
    """Average pooling of x (N, C, ...) in which padding does not count."""
    y = AveragePool(x, window)
    if not any(window.before + window.after):
        return y
    counts = []
    for axis, (size, before) in enumerate(zip(window.size, window.before, strict=True)):
        starts = np.arange(y.shape[axis + 2]) * window.stride[axis] - before
        counts.append(np.minimum(starts + size, x.shape[axis + 2]) - np.maximum(starts, 0))
    return y * (math.prod(window.size) / functools.reduce(np.multiply.outer, counts))


def transposed_to(x: Node, w: Node, b: Node | None, window: Window, sizes: Shape) -> Node:
    """A transposed convolution, with no flip, whose result is cut or lengthened to `sizes`.

    `window` has no padding. The cut is shared between the two ends, and zeros go at the end.
    """
    spare = [full - n for full, n in zip(window.input_size(x.shape[2:]), sizes, strict=True)]
    before = tuple(max(n, 0) // 2 for n in spare)
    after = tuple(max(n, 0) - cut for n, cut in zip(spare, before, strict=True))
    window = window._replace(before=before, after=after)
    if min(spare) >= 0:
        return Convolution(x, w, b, window, flip=False, transposed=True)
    y = Convolution(x, w, None, window, flip=False, transposed=True)
    longer = Padded(y, (0,) * y.ndim, (0, 0, *(max(-n, 0) for n in spare)))
    return longer if b is None else longer + viewed(b, (b.size, *(1 for _ in sizes)))
