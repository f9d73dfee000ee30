"""Activations as layers."""

from __future__ import annotations

from typing import Any

from renom_like import _layout
from renom_like._settings import checked, number
from renom_like.core._node import Node
from renom_like.keras import activations
from renom_like.keras._layer import Layer
from renom_like.keras._masks import over
from renom_like.keras._symbolic import mask_of
from renom_like.layers._activation import leaky_relu
from renom_like.layers._attention import left_out
from renom_like.layers._masked_steps import as_mask


class Activation(Layer):
    """An activation, given by its name or as a function."""

    _supports_masking = True

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Node) -> Node:
        return self.activation(inputs)


class ReLU(Layer):
    """`activations.relu` as a layer."""

    _supports_masking = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = None if max_value is None else checked("max_value", max_value)
        self.negative_slope = checked("negative_slope", negative_slope)
        self.threshold = checked("threshold", threshold)

    def call(self, inputs: Node) -> Node:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """`activations.leaky_relu` as a layer. `alpha` is the older name of `negative_slope`."""

    _supports_masking = True

    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        self.negative_slope = checked("negative_slope", kwargs.pop("alpha", negative_slope))
        super().__init__(**kwargs)

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key != "alpha"}

    def call(self, inputs: Node) -> Node:
        return activations.leaky_relu(inputs, self.negative_slope)


class ELU(Layer):
    """`activations.elu` as a layer."""

    _supports_masking = True

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = number("alpha", alpha)

    def call(self, inputs: Node) -> Node:
        return activations.elu(inputs, self.alpha)


class PReLU(Layer):
    """`LeakyReLU` with a trained slope for each element of a sample, but along `shared_axes`."""

    _supports_masking = True

    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha_constraint=alpha_constraint, **kwargs)
        self._declare("alpha", alpha_initializer, alpha_regularizer)
        self.shared_axes = () if shared_axes is None else _layout.as_shape(shared_axes)

    def build(self, input_shape: Any) -> None:
        self._check_rank(input_shape, "batch, ...")
        shared, axes = _layout.axes_of(input_shape, self.shared_axes), range(1, len(input_shape))
        shape = tuple(1 if axis in shared else self._size_on(input_shape, axis) for axis in axes)
        self.alpha = self._weight("alpha", shape)

    def call(self, inputs: Node) -> Node:
        return leaky_relu(inputs, self.alpha)


class Softmax(Layer):
    """`activations.softmax` as a layer. Where a `mask` is false, the result is 0."""

    _supports_masking = True

    def __init__(self, axis: Any = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Node, mask: Any = None) -> Node:
        if mask is None:
            return activations.softmax(inputs, self.axis)
        # A layer's mask has the leading axes, and a given one broadcasts.
        mask = over(mask, inputs) if mask is mask_of(inputs) else as_mask(mask)
        return activations.softmax(left_out(inputs, mask), self.axis) * mask
