"""Dense, Embedding, and the layers that wrap a function or another layer."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._registry import is_ours
from renom_like._settings import flag, whole_number
from renom_like.core._node import Node
from renom_like.core._product import dot
from renom_like.errors import ShapeError
from renom_like.keras import _trees, activations, ops
from renom_like.keras._building import on_request
from renom_like.keras._calling import context, signature_of
from renom_like.keras._input import InputLayer
from renom_like.keras._layer import Layer
from renom_like.keras._library import KINDS, LibraryLayer
from renom_like.keras._masks import set_mask
from renom_like.keras._symbolic import mask_of, shapes_in, tensors_for, tensors_in
from renom_like.layers._embedding import Lookup
from renom_like.operation import where
from renom_like.operation._numeric import widened


def reshaped(x: Node, *shape: int) -> Node:
    return x if x.shape == shape else x.reshape(shape)


def as_rows(x: Node, axes: int = 1) -> Node:
    """A matrix whose columns are the last axes of x."""
    return reshaped(x, math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:]))


def activated(activation: Callable[..., Any], y: Node, view: Callable[[Node], Node]) -> Node:
    """The activation of a view of y. ReLU goes first, where it is fused with the product."""
    return view(activation(y)) if activation is activations.relu else activation(view(y))


class Dense(Layer):
    """activation(x @ kernel + bias), over the last axis of x."""

    _supports_masking = True

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.units = whole_number("units", units, 1)
        self.activation = activations.get(activation)
        self.use_bias = flag("use_bias", use_bias)
        self._declare("kernel", kernel_initializer, kernel_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)

    def build(self, input_shape: Any) -> None:
        self._check_rank(input_shape, "..., features")
        self.kernel = self._weight("kernel", (self._size_on(input_shape, -1), self.units))
        self.bias = self._weight("bias", (self.units,)) if self.use_bias else None

    def call(self, inputs: Node) -> Node:
        self._check_rank(inputs, "batch, ..., features")
        self._size_on(inputs.shape, -1, len(self.kernel))
        y = dot._apply(as_rows(inputs), self.kernel, self.bias)
        return activated(self.activation, y, lambda y: reshaped(y, *inputs.shape[:-1], self.units))


class Embedding(Layer):
    """A row of `embeddings` for each index. With `mask_zero`, later layers skip the index 0."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        weights: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(embeddings_constraint=embeddings_constraint, **kwargs)
        self.input_dim = whole_number("input_dim", input_dim, 1)
        self.output_dim = whole_number("output_dim", output_dim, 1)
        self.mask_zero = flag("mask_zero", mask_zero)
        self._declare("embeddings", embeddings_initializer, embeddings_regularizer)
        if weights is not None:
            self.build()
            is_list = isinstance(weights, list) and len(weights) == 1 and np.ndim(weights[0]) == 2
            self.set_weights(weights if is_list else [weights])
            if type(self) is Embedding:  # or a file would hold the table twice
                self._origin.args = self._origin.args[:6]
                self._origin.kwargs.pop("weights", None)

    def build(self, input_shape: Any = None) -> None:
        self.embeddings = self._weight("embeddings", (self.input_dim, self.output_dim))

    def _connect(self, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        for tensor in tensors_in((args, kwargs)):
            maker = tensor._call.target if hasattr(tensor, "_call") else None
            if isinstance(maker, InputLayer):
                maker._holds_indices = True
        return super()._connect(args, kwargs, output)

    def call(self, inputs: Node) -> Node:
        return Lookup(inputs, self.embeddings)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return inputs != 0 if self.mask_zero else None

    def _has_mask_rule(self) -> bool:
        return self.mask_zero or not is_ours(type(self).compute_mask)


class Masking(Layer):
    """Has later layers skip the steps whose features all equal `mask_value`, and zeroes those."""

    def __init__(self, mask_value: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.any(inputs != self.mask_value, axis=-1)

    def call(self, inputs: Node) -> Node:
        mask = self.compute_mask(inputs)
        return set_mask(where(mask[..., None], inputs, 0), mask)


class Identity(Layer):
    """Gives its input."""

    _supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs


class Rescaling(Layer):
    """x * scale + offset. Each is a number, or has one for each channel."""

    _supports_masking = True

    def __init__(self, scale: Any, offset: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = scale, offset

    def call(self, inputs: Node) -> Node:
        scaled = (inputs if inputs.dtype in _dtypes.FLOATS else widened(inputs)) * self.scale
        return scaled + self.offset if np.any(self.offset) else scaled


class Lambda(Layer):
    """`function(x, **arguments)` as a layer. To be saved, the function needs a name."""

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(function):
            raise TypeError(f"Lambda takes a function, not {function!r}.")
        self.function, self.arguments = function, arguments or {}
        self._output_shape, self._mask = output_shape, mask
        self.supports_masking = mask is not None

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        names = inspect.signature(self.function).parameters
        asked = {k: v for k, v in (("mask", mask), ("training", training)) if k in names}
        asked = {k: v for k, v in asked.items() if v is not None or k not in self.arguments}
        output = self.function(inputs, **self.arguments | asked)
        if self._output_shape is not None and isinstance(output, Node):
            self._check_output(inputs, output.shape)
        return output

    def _check_output(self, inputs: Any, found: tuple[int, ...]) -> None:
        stated = self._output_shape
        stated = tuple(stated(shapes_in(inputs))) if callable(stated) else (None, *stated)
        sizes = zip(stated, found, strict=False)
        if len(stated) != len(found) or any(a not in (None, b) for a, b in sizes):
            raise ShapeError(f"output_shape says {stated}, but the function gave {found}.")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self._mask(inputs, mask) if callable(self._mask) else self._mask


class TimeDistributed(Layer):
    """Applies a layer to each step of x (batch, steps, ...), with the steps as further samples."""

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, KINDS):
            raise TypeError(f"TimeDistributed takes a layer, not {layer!r}.")
        self.layer = layer if isinstance(layer, Layer) else LibraryLayer(layer)

    @on_request
    def build(self, input_shape: Any) -> None:
        self._check_rank(input_shape, "batch, steps, ..., features")
        if not self.layer.built:
            self.layer._infer((tensors_for((None, *input_shape[2:])),), {})

    def call(self, inputs: Node, mask: Any = None, training: Any = None) -> Any:
        self._check_rank(inputs, "batch, steps, ..., features")
        batch, steps, *rest = inputs.shape
        x = inputs.reshape(batch * steps, *rest)
        if mask is not None and mask.shape[:2] != (batch, steps):
            raise ShapeError(
                f"The input of {self.name} has shape {inputs.shape}, so its mask must start with "
                f"{(batch, steps)}, but has {mask.shape}."
            )
        # Each step is a sequence itself, or a row that batch normalisation must know to leave out.
        is_asked = "mask" in signature_of(type(self.layer).call).names
        if mask is not None and (mask.ndim > 2 or (is_asked and inputs.ndim == 3)):
            set_mask(x, mask.reshape(batch * steps, *mask.shape[2:]))
        with context.having("steps", steps * (context.steps or 1)):
            inner = self.layer(x)

        def unfolded(y: Any) -> Any:
            return None if y is None else y.reshape(batch, steps, *y.shape[1:])

        return _trees.mapped(lambda y: set_mask(unfolded(y), unfolded(mask_of(y))), inner, Node)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Unless the layer gave a mask, a step counts if any part of it does."""
        if mask is None or mask.ndim == 2:
            return mask
        return ops.any(mask, axis=tuple(range(2, mask.ndim)))
