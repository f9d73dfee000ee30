"""Batch, layer and group normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from renom_like import _layout
from renom_like._layout import Shape
from renom_like._settings import checked, flag, whole_number
from renom_like.core._node import Node
from renom_like.cuda._device import Device
from renom_like.errors import ShapeError
from renom_like.keras._layer import Layer
from renom_like.keras._lookup import lacking
from renom_like.keras.layers._spatial import channels_first, channels_last
from renom_like.layers._masked_statistics import standardized_where
from renom_like.layers._masked_steps import as_mask
from renom_like.layers._standardize import Running, Standardize, StandardizeBy
from renom_like.layers._weight_views import viewed
from renom_like.operation._sources import filled


class _Normalization(Layer):
    """gamma * standardised x + beta. Its arguments are those of `LayerNormalization`."""

    _supports_masking = True

    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon = axis, checked("epsilon", epsilon)
        self.center, self.scale = flag("center", center), flag("scale", scale)
        self._declare("beta", beta_initializer, beta_regularizer)
        self._declare("gamma", gamma_initializer, gamma_regularizer)

    def build(self, input_shape: Any) -> None:
        self._check_rank(input_shape, "batch, ..., features")
        self._sizes = tuple(self._size_on(input_shape, axis) for axis in self._axes(input_shape))
        self.gamma = self._weight("gamma", self._sizes) if self.scale else None
        self.beta = self._weight("beta", self._sizes) if self.center else None

    def _axes(self, shape: Shape) -> Shape:
        """Those along which gamma and beta lie."""
        axes = tuple(sorted(_layout.axes_of(shape, _layout.as_shape(self.axis))))
        if 0 in axes:
            raise ShapeError(f"{self.name} has axis={self.axis}, the batch axis of {shape}.")
        return axes

    def _checked_axes(self, x: Node) -> Shape:
        self._check_rank(x, "batch, ..., features")
        axes = self._axes(x.shape)
        for axis, size in zip(axes, self._sizes, strict=True):
            self._size_on(x.shape, axis, size)
        return axes

    def _scaled(self, y: Node, axes: Shape) -> Node:
        shape = tuple(n if axis in axes else 1 for axis, n in enumerate(y.shape))[axes[0] :]
        y = y if self.gamma is None else y * viewed(self.gamma, shape)
        return y if self.beta is None else y + viewed(self.beta, shape)


class LayerNormalization(_Normalization):
    """Standardises each sample over `axis`, which may be a list, and then scales and shifts it."""

    def call(self, inputs: Node) -> Node:
        axes = self._checked_axes(inputs)
        return self._scaled(Standardize(inputs, None, None, axes, self.epsilon), axes)


class GroupNormalization(_Normalization):
    """Standardises each group of channels of each sample. With `groups=-1`, each channel is one."""

    def __init__(self, groups: int = 32, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(whole_number("axis", axis), *args, **kwargs)
        self.groups = groups if groups == -1 else whole_number("groups", groups, 1)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        if self._sizes[0] % self.groups:
            raise ShapeError(
                f"The input of {self.name} has shape {input_shape}. Its {self._sizes[0]} channels "
                f"do not divide into {self.groups} groups."
            )

    def call(self, inputs: Node) -> Node:
        (axis,), shape, (channels,) = self._checked_axes(inputs), inputs.shape, self._sizes
        groups = channels if self.groups == -1 else self.groups
        grouped = inputs.reshape(*shape[:axis], groups, channels // groups, *shape[axis + 1 :])
        within = tuple(each for each in range(1, grouped.ndim) if each != axis)
        standard = Standardize(grouped, None, None, within, self.epsilon)
        return self._scaled(standard.reshape(shape), (axis,))


@lacking("", hooks="_moments")
class BatchNormalization(_Normalization):
    """Standardises each channel: by the batch in training, and else by the moving statistics.

    moving = momentum * moving + (1 - momentum) * batch, where the batch's variance is biased.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        made = beta_initializer, gamma_initializer, beta_regularizer, gamma_regularizer
        super().__init__(whole_number("axis", axis), epsilon, center, scale, *made, **kwargs)
        self.momentum = checked("momentum", momentum, most=1)
        self._declare("moving_mean", moving_mean_initializer)
        self._declare("moving_variance", moving_variance_initializer)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.moving_mean = self._weight("moving_mean", self._sizes, trainable=False)
        self.moving_variance = self._weight("moving_variance", self._sizes, trainable=False)

    def _statistics(self) -> list[Node]:
        return [self.moving_mean, self.moving_variance] if self.built else []

    def call(self, inputs: Node, training: Any = None, mask: Any = None) -> Node:
        (axis,) = self._checked_axes(inputs)
        x = channels_first(inputs, axis)
        axes, shape = (0, *range(2, x.ndim)), (1, *self._sizes, *(1,) * (x.ndim - 2))
        w, b = viewed(self.gamma, shape), viewed(self.beta, shape)
        track = _Track(self, shape, float(self.momentum), (*map(id, self._statistics()),))
        if training and self.trainable and (mask is not None or (w is None and b is None)):
            # The op would not be recorded, and so track nothing, if it had nothing to train.
            mask = None if mask is None else channels_first(self._over(inputs, mask, axis), axis)
            y = standardized_where(x, w, b, mask, axes, self.epsilon, track)
            return channels_last(y, axis)
        w = filled(shape, 1) if w is None else w
        if training and self.trainable:
            return channels_last(Standardize(x, w, b, axes, self.epsilon, track=track), axis)
        mean, variance = (viewed(each, shape) for each in self._statistics())
        return channels_last(StandardizeBy(x, w, b, mean, variance, axes, self.epsilon), axis)

    def _over(self, x: Node, mask: Any, axis: int) -> Node:
        """The mask, with an axis of 1 for the channels."""
        mask = as_mask(mask)
        if mask.shape != x.shape[:axis] + x.shape[axis + 1 :]:
            raise ShapeError(
                f"The input of {self.name} has shape {x.shape}, so its mask must have that without "
                f"axis {axis}, but has {mask.shape}."
            )
        return mask.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])


@dataclass(frozen=True)
class _Track:
    """Hands a layer's moving statistics to the op. Like any setting, it is compared by value."""

    layer: BatchNormalization
    shape: Shape
    keep: float
    # A graph writes to the Variables that it was captured with, so others need another graph.
    ids: tuple[int, ...]

    def __call__(self, device: Device | None, count: int) -> Running:
        arrays = (each._for_writing(device) for each in self.layer._statistics())
        mean, variance = (each.reshape(self.shape) for each in arrays)
        return Running(mean, variance, self.keep, 1 - self.keep, 1 - self.keep)
