"""The formulas of Keras's losses, metrics and penalties. Classes are on the last axis.

Each loss takes (output, target) and gives its terms in float32 at least, with no mean taken yet.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._layout import Shape
from renom_like.core._deferred import check_on_host
from renom_like.core._node import Node
from renom_like.core._op import as_operand, constant
from renom_like.errors import ShapeError
from renom_like.layers import _labels
from renom_like.layers._activation import relu, sigmoid
from renom_like.layers._cross_entropy import (
    EPSILON,
    LabelTerms,
    OneHotTerms,
    SigmoidTerms,
)
from renom_like.layers._distances import HuberTerms, LogCosh
from renom_like.layers._loss import ElementwiseTerms, fixed, paired
from renom_like.layers._ranges import PROBABILITIES
from renom_like.layers._scores import known_scores, probabilities
from renom_like.layers._softmax import softmax
from renom_like.metrics._means import differences
from renom_like.models._losses import binary_terms, log_of_rows
from renom_like.operation._composed import normalized
from renom_like.operation._functions import log, square, where
from renom_like.operation._numeric import Expm1, Log1p, Maximum, clip, widened
from renom_like.operation._reductions import amax, mean, sum, wide_sum
from renom_like.operation._sources import Ramp


def penalty(x: Node, l1: float, l2: float) -> Node:
    """l1 * sum(abs(x)) + l2 * sum(x ** 2)."""
    x = widened(x)
    if not l1:
        return wide_sum(square(x)) * l2
    total = wide_sum(abs(x)) * l1
    return total + wide_sum(square(x)) * l2 if l2 else total


def _wide_pair(output: Any, target: Any) -> tuple[Node, Node]:
    output, target = paired(output, target)
    return widened(output), widened(target)


# Distances


def squared_error(output: Node, target: Any) -> Node:
    return square(differences(output, target))


def absolute_error(output: Node, target: Any) -> Node:
    return abs(differences(output, target))


def percentage_error(output: Node, target: Any) -> Node:
    output, target = _wide_pair(output, target)
    return 100 * abs(output - target) / Maximum(abs(target), EPSILON)


def squared_log_error(output: Node, target: Any) -> Node:
    first, second = (Log1p(Maximum(each, EPSILON)) for each in _wide_pair(output, target))
    return square(first - second)


def huber(output: Node, target: Any, delta: float) -> Node:
    return HuberTerms(*paired(output, target), -delta, delta)


def log_cosh(output: Node, target: Any) -> Node:
    return LogCosh(differences(output, target))


def poisson(output: Node, target: Any) -> Node:
    output, target = _wide_pair(output, target)
    return output - target * log(output + EPSILON)


def divergence(output: Node, target: Any) -> Node:
    pair = _wide_pair(probabilities(output, PROBABILITIES), target)
    output, target = (clip(each, EPSILON, 1) for each in pair)
    return target * log(target / output)


def unit_length(x: Node, axis: int, least: float = EPSILON) -> Node:
    """x over its length along `axis`, which counts as `least` if it is shorter."""
    return normalized(x, 2, axis, least)


def cosine(output: Node, target: Any, axis: int) -> Node:
    """One value for each vector along `axis`."""
    output, target = (unit_length(each, axis) for each in _wide_pair(output, target))
    return sum(output * target, axis)


# Margins


def hinge(output: Node, target: Any) -> Node:
    """A target of 0 stands for -1."""
    output, target = _wide_pair(output, target)
    return relu(1 - where(target == 0, -1, target) * output)


def categorical_hinge(output: Node, target: Any) -> Node:
    """One value for each vector of classes."""
    output, target = _wide_pair(output, target)
    return relu(amax((1 - target) * output, -1) - sum(target * output, -1) + 1)


# Cross entropies


def _smoothed(target: Node, smoothing: float, classes: int) -> Node:
    return widened(target) * (1 - smoothing) + smoothing / classes if smoothing else target


def binary_entropy(output: Node, target: Any, from_logits: bool, smoothing: float) -> Node:
    output, target = paired(output, target)
    target = _smoothed(target, smoothing, 2)
    return SigmoidTerms(output, target) if from_logits else binary_terms(output, target)[0]


class Focus(ElementwiseTerms):
    """missed ** gamma. Its slope may be infinite at 0, where the entropy that it scales is 0."""

    value = lambda missed, gamma: np.power(np.maximum(missed, 0), gamma)
    gradients = (
        lambda missed, gamma, y, dy: np.where(missed > 1e-37, gamma * y * (dy / missed), 0),
        fixed,
    )


def binary_focal(
    output: Node, target: Any, from_logits: bool, smoothing: float, gamma: float, alpha: Any
) -> Node:
    """`alpha` is the weight of the class 1, or None."""
    target = _smoothed(widened(paired(output, target)[1]), smoothing, 2)
    if (scores := output if from_logits else known_scores(output, sigmoid)) is None:
        p = widened(probabilities(output, None))
        missed, entropy = target * (1 - p) + (1 - target) * p, binary_terms(output, target)[0]
    else:
        scores = widened(scores)
        missed = target * sigmoid(-scores) + (1 - target) * sigmoid(scores)
        entropy = SigmoidTerms(scores, target)
    terms = Focus(missed, gamma) * entropy
    return terms if alpha is None else terms * (target * alpha + (1 - target) * (1 - alpha))


def classes_last(x: Node, axis: int) -> Node:
    axis = range(x.ndim)[axis]
    others = [each for each in range(x.ndim) if each != axis]
    return x if axis == x.ndim - 1 else x.transpose(*others, axis)


def _reshaped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else x.reshape(shape)


def rows(x: Node) -> Node:
    """(..., classes) as a matrix, which is what the fused softmax loss works on."""
    if not x.ndim:
        raise ShapeError("The output has shape (), but needs an axis of classes.")
    return _reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def log_probabilities(output: Node, from_logits: bool, axis: int) -> Node:
    """As `rows`. They come from the scores wherever those are known."""
    scores = output if from_logits else known_scores(output, softmax, range(output.ndim)[axis])
    return log_of_rows(output, scores, lambda x: rows(classes_last(x, axis)))


def without_classes(output: Node, axis: int) -> Shape:
    if not -output.ndim <= axis < output.ndim:
        raise ShapeError(f"The output has shape {output.shape}, so no classes on axis {axis}.")
    axis %= output.ndim
    return output.shape[:axis] + output.shape[axis + 1 :]


def one_hot_rows(output: Node, target: Any, axis: int, smoothing: float = 0) -> Node:
    """One-hot or soft targets, as `rows`."""
    without_classes(output, axis)
    target = constant(target, _dtypes.computed_in(output.dtype))
    if target.shape != output.shape:
        raise ShapeError(
            f"The output has shape {output.shape} and the targets have {target.shape}, but one-hot "
            "targets have the output's shape. For integer labels, use the sparse form, as in "
            '"sparse_categorical_crossentropy".'
        )
    return _smoothed(rows(classes_last(target, axis)), smoothing, output.shape[axis])


def label_rows(output: Node, target: Any, axis: int, ignored: int | None = None) -> Node:
    """Integer labels as a vector, in which -1 takes the place of `ignored`."""
    shape, target = without_classes(output, axis), as_operand(target, "y")
    if target.shape not in (shape, (*shape, 1)):
        raise ShapeError(
            f"The output has shape {output.shape}, with its classes on axis {axis}, so integer "
            f"labels have the shape {shape}, not {target.shape}. For one-hot targets, use the form "
            'that is not sparse, as in "categorical_crossentropy".'
        )
    given = constant(target, _dtypes.FLOAT64)
    labels = _reshaped(given, (math.prod(shape),))
    if ignored is not None and ignored != _labels.IGNORED:
        return _labels.relabeled(labels, ignored)
    check_on_host(given if given.ndim else labels, _labels.check_labels, output.shape[axis])
    return labels


def label_entropy(log_p: Node, labels: Node, smoothing: float) -> Node:
    terms = LabelTerms(log_p, labels)
    if not smoothing:
        return terms
    spread = where(labels != _labels.IGNORED, mean(log_p, axis=1), 0)
    return terms * (1 - smoothing) - spread * smoothing


def categorical_focal(log_p: Node, target: Node, alpha: Any, gamma: float) -> Node:
    return OneHotTerms(log_p, target) * Focus(-Expm1(log_p), gamma) * alpha


def as_samples(values: Node, output: Node, axis: int) -> Node:
    """A value for each row, in the shape of the output less its classes."""
    return _reshaped(values, without_classes(output, axis))


def among_best(scores: Node, labels: Node, k: int) -> Node:
    """Whether fewer than k of each row's scores are above its label's. A NaN is a miss."""
    classes = Ramp(0, 1, scores.shape[1:], _dtypes.INT64)
    own = sum(where(labels.reshape(-1, 1) == classes, scores, 0), axis=1, keepdims=True)
    return sum(widened(scores <= own), axis=1) > max(scores.shape[1] - k, 0)
