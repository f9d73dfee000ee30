"""Lets the result of softmax or sigmoid keep its scores for a loss, even if nothing is recorded."""

from typing import Any, TypeVar

from renom_like._mode import mode
from renom_like.core._node import Node

T = TypeVar("T", bound=Node)


def remembering(probabilities: T, scores: Any, axis: int | None = None) -> T:
    if isinstance(scores, Node) and not scores._changes:
        vars(probabilities)["_scores"] = scores, None if axis is None else axis % scores.ndim
    return probabilities


def remembering_for_a_loss(probabilities: T, scores: Any, axis: int | None = None) -> T:
    """Only within `fit` and `evaluate`, so that other calls hold no more memory."""
    if getattr(mode.model, "_measured", None) is None or probabilities._recorded:
        return probabilities
    return remembering(probabilities, scores, axis)
