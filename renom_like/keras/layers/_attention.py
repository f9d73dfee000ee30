"""MultiHeadAttention."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from renom_like import _layout
from renom_like._layout import Shape
from renom_like._settings import flag, whole_number
from renom_like.core._node import Node
from renom_like.core._product import dot
from renom_like.errors import ShapeError
from renom_like.keras._checks import rate_of, refuse
from renom_like.keras._lookup import lacking
from renom_like.keras.layers._core import as_rows
from renom_like.keras.layers._dropout import _Dropping
from renom_like.layers._attention import attention_weights, causal_mask
from renom_like.layers._masked_steps import as_mask
from renom_like.layers._weight_views import viewed

_AXES = "batch, steps, features"


@lacking(
    "key_dense output_dense query_dense value_dense",
    hooks="_compute_attention _compute_attention_mask _compute_causal_mask _masked_softmax",
)
class MultiHeadAttention(_Dropping):
    """Lets query (batch, T, features) attend to value and key (batch, S, features).

    Its weights are a kernel and a bias for each of the query, the key, the value and the output.
    """

    kernel_initializer: Any

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: Any = None,
        attention_axes: Any = None,
        *,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if attention_axes not in (1, (1,), [1]):
            refuse(self, attention_axes=attention_axes)
        self.num_heads = whole_number("num_heads", num_heads, 1)
        self.key_dim = whole_number("key_dim", key_dim, 1)
        self.value_dim = whole_number("value_dim", key_dim if value_dim is None else value_dim, 1)
        self.dropout = rate_of("dropout", dropout)
        self.use_bias = flag("use_bias", use_bias)
        self._output_shape = None if output_shape is None else _layout.as_shape(output_shape)
        self._declare("kernel", kernel_initializer, kernel_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:
        shapes = query_shape, key_shape or value_shape, value_shape
        for name, shape in zip(("query", "key", "value"), shapes, strict=True):
            self._check_rank(shape, _AXES)
            heads = self.num_heads, self.value_dim if name == "value" else self.key_dim
            self._make_projection(name, (self._size_on(shape, -1),), heads)
        self._make_projection("output", heads, self._output_shape or (query_shape[-1],))

    def _make_projection(self, name: str, inputs: Shape, outputs: Shape) -> None:
        def as_matrix(shape: Shape, dtype: Any = None) -> Any:
            """The fans are those of the matrix that it stands for."""
            flat = math.prod(inputs), math.prod(outputs)
            return np.reshape(self.kernel_initializer(flat, dtype=dtype), shape)

        self._weight("kernel", inputs + outputs, f"{name}_kernel", initializer=as_matrix)
        if self.use_bias:
            self._weight("bias", outputs, f"{name}_bias")

    def _projected(self, name: str, x: Node, axes: int = 1) -> Node:
        """x with its last `axes` axes multiplied into the first ones of a kernel."""
        kernel, rows = self.params[f"{name}_kernel"], as_rows(x, axes)
        outputs = kernel.shape[axes:]
        w = viewed(kernel, (rows.shape[1], math.prod(outputs)))
        b = viewed(self.params.get(f"{name}_bias"), (math.prod(outputs),))
        return dot._apply(rows, w, b).reshape(*x.shape[:-axes], *outputs)

    def _heads(self, name: str, x: Node) -> Node:
        self._check_rank(x, _AXES)
        self._size_on(x.shape, -1, len(self.params[f"{name}_kernel"]))
        heads = self._projected(name, x)
        if self.activity_regularizer is not None:  # as in Keras, on each projection
            self._add_activity_losses(heads)
        return heads.transpose(0, 2, 1, 3)

    def call(
        self,
        query: Node,
        value: Node,
        key: Node | None = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: Any = None,
        use_causal_mask: bool = False,
    ) -> Any:
        """`attention_mask` is (batch, T, S), or broadcasts to that, and true where T may see S."""
        key = value if key is None else key
        q, k, v = map(self._heads, ("query", "key", "value"), (query, key, value))
        if key.shape[:2] != value.shape[:2]:
            raise ShapeError(
                f"key has shape {key.shape} and value has {value.shape}, but they must have the "
                "same samples and steps."
            )
        masks = [as_mask(m)[:, None, None] for m in (value_mask, key_mask) if m is not None]
        if query_mask is not None:
            masks.append(as_mask(query_mask)[:, None, :, None])
        if use_causal_mask:
            masks.append(causal_mask(query.shape[1], value.shape[1]))
        if attention_mask is not None:
            masks.append(_over_heads(as_mask(attention_mask), (*q.shape[:3], k.shape[2])))
        mask = functools.reduce(operator.and_, masks) if masks else None
        weights = attention_weights(q, k, mask)
        # Keras has two ways of computing it, which differ for a query that may see nothing.
        if mask is not None and (self.dropout or return_attention_scores):
            weights = weights * mask
        heads = (self._dropped(weights, self.dropout) if training and self.dropout else weights) @ v
        output = self._projected("output", heads.transpose(0, 2, 1, 3), 2)
        return (output, weights) if return_attention_scores else output

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """The output has the query's."""
        return mask


def _over_heads(mask: Node, scores: Shape) -> Node:
    given, mask = mask.shape, mask[:, None] if mask.ndim == 3 else mask
    sizes = zip(mask.shape[::-1], scores[::-1], strict=False)
    if not 2 <= mask.ndim <= 4 or any(own not in (1, size) for own, size in sizes):
        raise ShapeError(
            f"attention_mask has shape {given}, but must broadcast to (batch, queries, keys), "
            f"which is {(scores[0], *scores[2:])}."
        )
    return mask
