"""Activations, one-hot rows and cross entropies."""

from __future__ import annotations

from typing import Any

from renom_like._dtypes import INT32
from renom_like._settings import whole_number
from renom_like.core._node import Node
from renom_like.keras import _lookup, activations, losses
from renom_like.keras.ops._shapes import moveaxis
from renom_like.keras.ops._tensors import cast, op, tensor
from renom_like.layers._marked_targets import guarded
from renom_like.layers._ranges import BINARY_TARGETS
from renom_like.models import _terms
from renom_like.operation._sources import Ramp


def _as_op(name: str) -> None:
    activation = getattr(activations, name)
    op(lambda x, *args, **kwargs: activation(tensor(x), *args, **kwargs), name)


for _name in (
    *("celu", "elu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh"),
    *("leaky_relu", "log_sigmoid", "log_softmax", "relu", "relu6", "selu", "sigmoid", "silu"),
    *("soft_shrink", "softmax", "softplus", "softsign", "swish", "tanh", "tanh_shrink"),
):
    _as_op(_name)


@op
def gelu(x: Any, approximate: bool = True) -> Node:
    """Unlike the activation of this name, it is the estimate by default."""
    return activations.gelu(tensor(x), approximate)


@op
def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Node:
    """A label that is no class gives a row of zeros."""
    _lookup.only_defaults("one_hot", sparse=(sparse, False))
    x, classes = tensor(x), Ramp(0, 1, (whole_number("num_classes", num_classes, 0),), INT32)
    rows = cast(x.reshape(*x.shape, 1) == classes, dtype)
    return rows if axis == -1 else moveaxis(rows, -1, axis)


@op
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Node:
    values = _terms.binary_entropy(tensor(output), target := tensor(target), from_logits, 0)
    return guarded(BINARY_TARGETS, values, target)


@op
def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Node:
    return losses.categorical_crossentropy(tensor(target), tensor(output), from_logits, axis=axis)


@op
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Node:
    target, output = tensor(target), tensor(output)
    return losses.sparse_categorical_crossentropy(target, output, from_logits, axis=axis)
