"""The layers that rearrange, repeat, pad and crop."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from renom_like import _layout
from renom_like._settings import whole_number
from renom_like._window import Window
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras._checks import one_of
from renom_like.keras._layer import Layer
from renom_like.keras._symbolic import KerasTensor
from renom_like.keras.layers._core import reshaped
from renom_like.keras.layers._spatial import _Spatial, channels_last
from renom_like.layers._resampling import Padded, interpolated, repeated


class Flatten(Layer):
    """(batch, ...) as (batch, features), counted with the channels last."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        formats = "channels_last", "channels_first"
        self.data_format = one_of(self, "data_format", data_format or formats[0], *formats)

    def call(self, inputs: Node) -> Node:
        self._check_rank(inputs, "batch, ...")
        is_first = self.data_format == "channels_first" and inputs.ndim > 2
        x = channels_last(inputs) if is_first else inputs
        return reshaped(x, len(x), math.prod(x.shape[1:]))


class Reshape(Layer):
    """Each sample in `target_shape`, of which one size may be -1."""

    def __init__(self, target_shape: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = _layout.as_shape(target_shape)

    def call(self, inputs: Node) -> Node:
        self._check_rank(inputs, "batch, ...")
        return inputs.reshape(len(inputs), *_layout.reshaped(inputs.shape[1:], self.target_shape))

    def _infer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No size that stands in for an unknown one need fit the target."""
        x = args[0] if args else kwargs["inputs"]
        if not isinstance(x, KerasTensor) or None not in x.shape[1:]:
            return super()._infer(args, kwargs)
        self._note_built((x.shape,), {})
        return KerasTensor(
            (x.shape[0], *(None if n < 0 else n for n in self.target_shape)), x.dtype
        )


class Permute(Layer):
    """The axes of each sample in the order `dims`, which counts them from 1."""

    def __init__(self, dims: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dims = _layout.as_shape(dims)
        if sorted(self.dims) != list(range(1, len(self.dims) + 1)):
            raise ValueError(f"dims must hold each of the axes 1 to {len(self.dims)}, not {dims}.")

    def call(self, inputs: Node) -> Node:
        self._check_rank(inputs, ", ".join(["batch", *(f"axis {k}" for k in sorted(self.dims))]))
        return inputs.transpose(0, *self.dims)


class RepeatVector(Layer):
    """x (batch, features) as (batch, n, features)."""

    def __init__(self, n: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n = whole_number("n", n, 1)

    def call(self, inputs: Node) -> Node:
        self._check_rank(inputs, "batch, features")
        return repeated(inputs[:, None], (1, self.n, 1))


class _Resizing(_Spatial):
    def _on_axes(self, x: Node, values: Any, other: int) -> tuple[int, ...]:
        """One entry for each axis of x, from those for the spatial ones."""
        self._check_images(x)
        return (other, *values, other) if self._channel_axis == -1 else (other, other, *values)

    def _ends(self, given: Any) -> tuple[tuple[int, int], ...]:
        """A pair (before, after) for each spatial axis."""
        is_pair = self._rank == 1 and isinstance(given, list | tuple) and len(given) != 1
        window = Window.of(self._rank, 1, 1, (given,) if is_pair else given)
        return tuple(zip(window.before, window.after, strict=True))


class _UpSampling(_Resizing):
    interpolation = "nearest"

    def __init__(self, size: Any = 2, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.size = self._per_axis("size", size)

    def call(self, inputs: Node) -> Node:
        resized = repeated if self.interpolation == "nearest" else interpolated
        return resized(inputs, self._on_axes(inputs, self.size, 1))


class _ZeroPadding(_Resizing):
    def __init__(self, padding: Any = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = self._ends(padding)

    def call(self, inputs: Node) -> Node:
        before, after = (self._on_axes(inputs, e, 0) for e in zip(*self.padding, strict=True))
        return Padded(inputs, before, after)


class _Cropping(_Resizing):
    _default: ClassVar[int] = 1

    def __init__(self, cropping: Any = None, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = self._ends(self._default if cropping is None else cropping)

    def call(self, inputs: Node) -> Node:
        before, after = (self._on_axes(inputs, e, 0) for e in zip(*self.cropping, strict=True))
        axes = list(zip(before, inputs.shape, after, strict=True))
        if any(0 < first + last >= size for first, size, last in axes):
            raise ShapeError(
                f"cropping={self.cropping} leaves nothing of the shape {inputs.shape}."
            )
        return inputs[tuple(slice(first, size - last) for first, size, last in axes)]


class UpSampling1D(_UpSampling):
    """Makes x (batch, steps, channels) `size` times as large."""

    _rank = 1


class UpSampling2D(_UpSampling):
    """Makes x (batch, height, width, channels) `size` times as large."""

    _rank = 2

    def __init__(
        self,
        size: Any = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(size, data_format, **kwargs)
        self.interpolation = one_of(self, "interpolation", interpolation, "nearest", "bilinear")


class UpSampling3D(_UpSampling):
    """Makes x (batch, depth, height, width, channels) `size` times as large."""

    _rank = 3


class ZeroPadding1D(_ZeroPadding):
    """Puts zeros around x (batch, steps, channels)."""

    _rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Puts zeros around x (batch, height, width, channels)."""

    _rank = 2


class ZeroPadding3D(_ZeroPadding):
    """Puts zeros around x (batch, depth, height, width, channels)."""

    _rank = 3


class Cropping1D(_Cropping):
    """Cuts the edges off x (batch, steps, channels)."""

    _rank = 1


class Cropping2D(_Cropping):
    """Cuts the edges off x (batch, height, width, channels)."""

    _rank = 2
    _default = 0


class Cropping3D(_Cropping):
    """Cuts the edges off x (batch, depth, height, width, channels)."""

    _rank = 3
