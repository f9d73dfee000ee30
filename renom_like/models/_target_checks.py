"""Checks a source's targets as a whole, once the first batch has shown the model's outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from renom_like import _nests
from renom_like.core._node import Node
from renom_like.errors import LabelError
from renom_like.layers._ranges import rank_of
from renom_like.models._classes import refuse_signs, signs_in
from renom_like.models._losses import Loss


def check_source(source: Any, name: str, loss: Loss, output: Node, y: Any, target: Any) -> None:
    """Check all of a source's targets for one output, before any weight has changed.

    `target` is their first batch, in `y`. Those that a step has made for itself are left alone.
    """
    given = _nests.leaves(y)
    if type(target) is not Node or not target._constant:
        return
    at = next(at for at, each in enumerate(given) if each is target)
    is_signed = loss.would_drop_signs(output, target)
    if hasattr(source, "signs"):  # it gives batches, which the step checks one by one
        own = {at: f"the batches of {name}"} if is_signed else {}
        source.signs.judged = (source.signs.judged or {}) | own
        return
    arrays = _nests.items(source.samples.y, name)
    if len(arrays) != len(given) or arrays[at][1].shape[1:] != target.shape[1:]:
        return
    place, whole = arrays[at][0], np.asarray(arrays[at][1])
    try:
        loss.check_targets(output, whole, place)
    except LabelError:
        if (counts := _counting(source, at, len(given), whole)) is None:
            raise
        loss.check_targets(output, np.where(counts, whole, 0), place)
    if is_signed:
        refuse_signs(signs_in(whole), place)


def _counting(source: Any, at: int, outputs: int, targets: np.ndarray) -> np.ndarray | None:
    """Which of the targets have a weight other than 0. None if they have no weights."""
    x, y, weights = source.samples
    weights = _nests.leaves(source.class_weight.of(x, y) if source.class_weight else weights)
    if not weights:
        return None
    if len(weights) not in (1, outputs):  # only the step knows which output has which
        return np.zeros((), bool)
    own = np.asarray(weights[at % len(weights)])
    shape = own.shape[: rank_of(own)]
    return own.reshape(*shape, *(1,) * (targets.ndim - len(shape))) != 0
