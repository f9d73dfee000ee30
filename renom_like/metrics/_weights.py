"""Sample weights and masks, which have the leading axes of the values that they apply to."""

from __future__ import annotations

from typing import Any

from renom_like import _dtypes
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.errors import ShapeError
from renom_like.layers._ranges import rank_of
from renom_like.operation._numeric import cast
from renom_like.operation._sources import filled


def weighted(values: Node, sample_weight: Any) -> Node:
    """`values` times weights that have its leading axes, such as one for each sample."""
    return values * aligned(sample_weight, values)


def aligned(sample_weight: Any, values: Node) -> Node:
    """The weights with the rank of the values: their leading axes, and then axes of size 1."""
    real = _dtypes.computed_in(_dtypes.common_float([values.dtype], _dtypes.FLOAT32))
    weights = constant(sample_weight, real)
    shape = weights.shape[: rank_of(weights)]
    leading = values.shape[: len(shape)]
    if len(shape) > values.ndim or any(
        n not in (1, m) for n, m in zip(shape, leading, strict=True)
    ):
        raise ShapeError(
            f"The weights have shape {weights.shape}, but the values to weight have "
            f"{values.shape}. Give one weight for each sample."
        )
    if _dtypes.is_exact(weights.dtype) and _dtypes.is_exact(values.dtype):  # or they may overflow
        weights = cast(weights, real)
    ones = (1,) * (values.ndim - len(shape))
    weights = weights.reshape((*shape, *ones))
    return weights if shape == leading else weights * filled((*leading, *ones), 1)


def weights_and_mask(output: Any, sample_weight: Any) -> tuple[Node, ...]:
    """Those of the two that there are. Keras's layers keep a mask on their output."""
    mask = vars(output).get("_keras_mask") if isinstance(output, Node) else None
    return tuple(constant(each) for each in (sample_weight, mask) if each is not None)


def masked_weights(output: Any, sample_weight: Any) -> Any:
    """The weights, which are 0 where the output is masked. None if there are neither."""
    both = weights_and_mask(output, sample_weight)
    if len(both) == 2:
        finer, other = sorted(both, key=rank_of, reverse=True)
        return weighted(finer, other)
    return both[0] if both and sample_weight is None else sample_weight
