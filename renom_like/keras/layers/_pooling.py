"""Max and average pooling, over windows and over whole images."""

from __future__ import annotations

from typing import Any

from renom_like._settings import flag
from renom_like._window import Window
from renom_like.core._node import Node
from renom_like.keras._checks import one_of
from renom_like.keras.layers._spatial import _Spatial
from renom_like.layers._masked_steps import as_mask
from renom_like.layers._pooling import MaxPool
from renom_like.layers._resampling import average_inside
from renom_like.operation import amax, mean, sum, where
from renom_like.operation._numeric import Maximum


class _Pooling(_Spatial):
    _pool: Any

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, name=name, **kwargs)
        self.pool_size = self._per_axis("pool_size", pool_size)
        self.strides = self.pool_size if strides is None else self._per_axis("strides", strides)
        self.padding = one_of(self, "padding", padding, "valid", "same")

    def call(self, inputs: Node) -> Node:
        x, none = self._inward(inputs), (0,) * self._rank
        window = Window(self.pool_size, self.strides, none, none, (1,) * self._rank)
        return self._outward(self._pool(x, self._padded(window, x.shape[2:], self.padding)))


class _MaxPooling(_Pooling):
    _pool = MaxPool


class _AveragePooling(_Pooling):
    _pool = staticmethod(average_inside)


class _GlobalPooling(_Spatial):
    _reduce: Any

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.keepdims = flag("keepdims", keepdims)

    def call(self, inputs: Node) -> Node:
        x = self._inward(inputs)
        return self._shaped(self._reduce(x, tuple(range(2, x.ndim)), self.keepdims))

    def _shaped(self, y: Node) -> Node:
        return self._outward(y) if self.keepdims else y


class GlobalAveragePooling1D(_GlobalPooling):
    """The mean over the steps of x (batch, steps, channels) that its mask, if any, keeps."""

    _rank, _reduce = 1, mean

    def call(self, inputs: Node, mask: Any = None) -> Node:
        if mask is None:
            return super().call(inputs)
        x, counts = self._inward(inputs), as_mask(mask)[:, None]
        total, count = (sum(each, 2, self.keepdims) for each in (where(counts, x, 0), counts))
        return self._shaped(total / Maximum(count, 1))

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """The mask is used up."""


class GlobalAveragePooling2D(_GlobalPooling):
    """The mean of each channel of x (batch, height, width, channels)."""

    _rank, _reduce = 2, mean


class GlobalAveragePooling3D(_GlobalPooling):
    """The mean of each channel of x (batch, depth, height, width, channels)."""

    _rank, _reduce = 3, mean


class GlobalMaxPooling1D(_GlobalPooling):
    """The maximum of each channel of x (batch, steps, channels)."""

    _rank, _reduce = 1, staticmethod(amax)


class GlobalMaxPooling2D(_GlobalPooling):
    """The maximum of each channel of x (batch, height, width, channels)."""

    _rank, _reduce = 2, staticmethod(amax)


class GlobalMaxPooling3D(_GlobalPooling):
    """The maximum of each channel of x (batch, depth, height, width, channels)."""

    _rank, _reduce = 3, staticmethod(amax)


class MaxPooling1D(_MaxPooling):
    """The maximum of each window of x (batch, steps, channels)."""

    _rank = 1


class MaxPooling2D(_MaxPooling):
    """The maximum of each window of x (batch, height, width, channels)."""

    _rank = 2


class MaxPooling3D(_MaxPooling):
    """The maximum of each window of x (batch, depth, height, width, channels)."""

    _rank = 3


class AveragePooling1D(_AveragePooling):
    """`MaxPooling1D` with the mean, in which padding does not count."""

    _rank = 1


class AveragePooling2D(_AveragePooling):
    """`MaxPooling2D` with the mean, in which padding does not count."""

    _rank = 2


class AveragePooling3D(_AveragePooling):
    """`MaxPooling3D` with the mean, in which padding does not count."""

    _rank = 3


MaxPool1D, MaxPool2D, MaxPool3D = MaxPooling1D, MaxPooling2D, MaxPooling3D
AvgPool1D, AvgPool2D, AvgPool3D = AveragePooling1D, AveragePooling2D, AveragePooling3D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalMaxPool3D = GlobalMaxPooling3D
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
GlobalAvgPool3D = GlobalAveragePooling3D
