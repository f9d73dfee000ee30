"""Lets the result of softmax or sigmoid keep its scores for a loss, even if nothing is recorded."""

from typing import Any, TypeVar

from renom_like._mode import mode
from renom_like.core._node import Node

T = TypeVar("T", bound=Node)


def keep_scores(probabilities: T, scores: Any, axis: int | None = None) -> T:
    """Return the probabilities, which now hold their scores. `axis` is None for a sigmoid."""
    if isinstance(scores, Node) and not scores._changes:
        vars(probabilities)["_scores"] = scores, None if axis is None else axis % scores.ndim
    return probabilities


def keep_scores_for_a_loss(probabilities: T, scores: Any, axis: int | None = None) -> T:
    """`keep_scores`, but only in `fit` and `evaluate`, so that other calls hold no more memory."""
    if getattr(mode.model, "_measured", None) is None or probabilities._recorded:
        return probabilities
    return keep_scores(probabilities, scores, axis)
