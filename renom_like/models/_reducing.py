"""Keras's reductions of a loss's values, with weights and masks, as a total and a divisor."""

from __future__ import annotations

from typing import Any

from renom_like._mode import mode
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.layers._loss import share
from renom_like.metrics._weights import weighted
from renom_like.operation._functions import where
from renom_like.operation._reductions import wide_sum
from renom_like.operation._sources import filled

# Values, and which of them count, if not all. Those that do not are 0.
Values = tuple[Node, Node | None]


def masked(values: Node, counted: Node | None, mask: Node | None) -> Values:
    """The values, of which only those count that `mask` keeps. It has their leading axes."""
    if mask is None:
        return values, counted
    if mask.shape != values.shape[: mask.ndim]:
        raise ShapeError(f"The mask has shape {mask.shape}, but the values have {values.shape}.")
    if mask.ndim < values.ndim:
        mask = weighted(filled(values.shape, 1), mask)
    mask = mask if mask.dtype == bool else mask != 0
    return where(mask, values, 0), mask if counted is None else mask & counted


def scaled(values: Node, weights: Any) -> Node:
    """The values times their weights, which may be None, or one number for all."""
    return values if weights is None else weighted(values, weights)


def total_and_divisor(
    values: Node, counted: Node | None, weights: Any, reduction: str
) -> tuple[Node, Node | float | None]:
    total = wide_sum(scaled(values, weights))
    if reduction == "sum":
        return total, None
    if reduction == "mean_with_sample_weight" and weights is not None:
        ones = filled(values.shape, 1) if counted is None else counted
        return total, wide_sum(scaled(ones, weights))
    return total, float(values.size) if counted is None else wide_sum(counted)


def for_fit(total: Node, divisor: Any, samples: int, labels: Any) -> tuple[Node, Node | float]:
    """The parts that `fit` adds up over batches and over shards.

    A count weighs only within its batch, as in Keras. `labels` are the targets, if the divisor
    counts those that are not -1.
    """
    stands_alone = divisor is None or isinstance(divisor, Node)
    if mode.shard is not None:
        total, divisor = mode.shard.exact(total, divisor, labels)
    return (share(total, divisor) * samples, float(samples)) if stands_alone else (total, divisor)
