"""Hands Keras's images, whose channels are last, to ops that have them on axis 1.

Both ways are views. The ops keep channels last in memory, so no element moves.
"""

from __future__ import annotations

from typing import Any, ClassVar

from renom_like._layout import Shape
from renom_like._window import Window, per_axis
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras._checks import one_of
from renom_like.keras._layer import Layer

_AXES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


def channels_first(x: Node, axis: int = -1) -> Node:
    """x with that axis moved to position 1."""
    axis %= x.ndim
    return x if axis == 1 else x.transpose(0, axis, *(k for k in range(1, x.ndim) if k != axis))


def channels_last(x: Node, axis: int = -1) -> Node:
    """The inverse of `channels_first`."""
    axis %= x.ndim
    return x if axis == 1 else x.transpose(0, *range(2, axis + 1), 1, *range(axis + 1, x.ndim))


class _Spatial(Layer):
    """The base of the layers for x (batch, `_rank` spatial axes, channels)."""

    _rank: ClassVar[int]

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        formats = "channels_last", "channels_first"
        self.data_format = one_of(self, "data_format", data_format or formats[0], *formats)

    @property
    def _channel_axis(self) -> int:
        return -1 if self.data_format == "channels_last" else 1

    def _per_axis(self, name: str, value: Any, least: int = 1) -> Shape:
        return per_axis(name, value, self._rank, least)

    def _check_images(self, given: Any) -> None:
        axes = [_AXES[self._rank], "channels"][:: -self._channel_axis]
        self._check_rank(given, ", ".join(["batch", *axes]))

    def _inward(self, x: Node) -> Node:
        self._check_images(x)
        return channels_first(x, self._channel_axis)

    def _outward(self, y: Node) -> Node:
        return channels_last(y, self._channel_axis)

    def _padded(self, window: Window, sizes: Shape, padding: str) -> Window:
        """The window with Keras's padding for images of those sizes. An odd cell goes after."""
        if padding == "valid":
            if any(n < extent for n, extent in zip(sizes, window.extent, strict=True)):
                raise ShapeError(
                    f"The input of {self.name} has the spatial size {sizes}, which is less than "
                    f'its window spans, {window.extent}. Use padding="same", or fewer layers that '
                    "shrink it."
                )
            return window
        if padding == "causal":
            return window._replace(before=tuple(extent - 1 for extent in window.extent))
        axes = zip(sizes, window.extent, window.stride, strict=True)
        totals = [max(extent - 1 - (n - 1) % stride, 0) for n, extent, stride in axes]
        before, after = tuple(t // 2 for t in totals), tuple(t - t // 2 for t in totals)
        return window._replace(before=before, after=after)
