"""Losses as `fit` sees them: terms with the samples on axis 0, and what their sum is divided by.

Adding up totals and divisors apart makes an epoch's loss exact whatever the batch sizes are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from renom_like import _nests
from renom_like._mode import mode
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.errors import ShapeError
from renom_like.layers import _labels
from renom_like.layers._activation import sigmoid
from renom_like.layers._base import name_of
from renom_like.layers._cross_entropy import (
    ClippedLog,
    LabelTerms,
    OneHotTerms,
    SigmoidCrossEntropy,
    SigmoidTerms,
    SoftmaxCrossEntropy,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
)
from renom_like.layers._loss import Terms, paired
from renom_like.layers._ranges import BINARY_TARGETS, PROBABILITIES
from renom_like.layers._scores import (
    UNKNOWN,
    Reading,
    known_scores,
    probabilities,
    refuse_squashing_twice,
)
from renom_like.layers._softmax import softmax, wide_log_softmax
from renom_like.metrics._means import differences
from renom_like.metrics._weights import masked_weights, weighted, weights_and_mask
from renom_like.models._broadcasts import refusing_broadcasts
from renom_like.operation._numeric import widened
from renom_like.operation._reductions import sum, wide_sum


def _squared_terms(output: Node, target: Node) -> Terms:
    difference = differences(output, target)
    return difference * difference, float(difference.size)


def _absolute_terms(output: Node, target: Node) -> Terms:
    return abs(differences(output, target)), float(output.size)


def binary_terms(output: Node, target: Node) -> Terms:
    output, target = paired(output, target)
    if (scores := known_scores(output, sigmoid)) is not None:
        return SigmoidTerms(scores, target), float(output.size)
    output = widened(probabilities(output, PROBABILITIES))
    terms = OneHotTerms(ClippedLog(output), target) + OneHotTerms(
        ClippedLog(1 - output), 1 - target
    )
    return terms, float(output.size)


def log_of_rows(output: Node, scores: Node | None, as_rows: Any = lambda x: x) -> Node:
    """The log-probabilities, with the classes on axis 1. They are exact if the scores are known."""
    if scores is not None:
        return wide_log_softmax(as_rows(scores))
    output = widened(as_rows(probabilities(output, PROBABILITIES)))
    return ClippedLog(output / sum(output, axis=1, keepdims=True))


def _categorical_terms(output: Node, target: Node) -> Terms:
    target, is_labels = _labels.as_target(output, target)
    log_p = log_of_rows(output, known_scores(output, softmax, 1))
    if is_labels:
        return LabelTerms(log_p, target), _labels.count_labels(target)
    return OneHotTerms(log_p, target), float(output.size // output.shape[1])


@dataclass(frozen=True)
class Loss:
    """A loss, or a loss that serves as a metric. `terms` is a function of (output, target)."""

    name: str
    terms: Callable[[Node, Node], Any]
    reading: Reading = UNKNOWN
    # For a loss of scores, the one that takes probabilities.
    counterpart: str = ""

    @property
    def is_users(self) -> bool:
        return isinstance(self.terms, _UsersTerms)

    def total(self, output: Any, target: Any, weights: Node | None) -> tuple[Node, Node | float]:
        """The weighted sum of a batch's terms, and its divisor."""
        if self.counterpart:
            cure = f'use loss="{self.counterpart}"'
            refuse_squashing_twice(output, self.reading.squashing, self.name, cure)
        if self.reading.targets == "binary":
            BINARY_TARGETS.check(target, weights_and_mask(output, weights))
        terms, divisor = self.terms(output, target)
        if not self.reading.has_classes and terms.ndim > 1:
            weights = masked_weights(output, weights)
        if weights is not None:
            if not terms.ndim:
                raise unweighable(self.name)
            if self.reading.has_classes and terms.shape == output.shape:
                terms = sum(terms, axis=1)  # weights have no class axis
            terms = weighted(terms, weights)
        total: Node = wide_sum(terms)
        if mode.shard is not None and terms.ndim:
            total, divisor = mode.shard.exact(total, divisor, target)
        if divisor is None:  # the batch's value stands for each of its samples
            return total * samples_in(target), float(samples_in(target))
        return total, divisor

    def check_output(self, output: Node) -> None:
        axis = self.reading.axis
        if self.reading.has_classes and output.ndim > 1 and output.shape[axis:][:1] == (1,):
            raise ShapeError(
                f"The output has shape {output.shape}, so one class, for which {self.name} is "
                "always 0. Give the model an output for each class, or use a binary loss."
            )

    def check_targets(self, output: Node, y: np.ndarray, name: str) -> None:
        """Check a whole array of targets, given the output of one batch."""
        if self.reading.targets == "binary" and not weights_and_mask(output, None):
            BINARY_TARGETS(y, name)
        elif self.reading.has_classes and _labels.label_shape((len(y), *output.shape[1:]), y.shape):
            _labels.check_labels(y, output.shape[1], name)

    def would_drop_signs(self, output: Node, target: Node) -> bool:
        """Whether it would take labels of -1 and 1 for one class, and labels that do not count.

        A function of the user's shows that by what it has just done with them.
        """
        if isinstance(self.terms, _UsersTerms):
            return _labels.classes_of(target) == 2
        is_two = self.reading.targets == "classes" and output.shape[1:2] == (2,)
        return is_two and target.shape != output.shape


def samples_in(target: Any) -> int:
    return len(_nests.leaves(target)[0])


def unweighable(name: str) -> ValueError:
    return ValueError(
        f"The loss {name} gives one number for a batch, so its samples cannot be weighted. Have it "
        "return one value for each sample."
    )


def _pair(of_scores: Any, names: list[str], terms: Any, targets: str) -> list[Loss]:
    """A loss of scores, and those of probabilities that have these names."""
    return [
        Loss(name_of(of_scores), of_scores._terms, Reading(targets, True, 1), names[0]),
        *(Loss(name, terms, Reading(targets, False, 1)) for name in names),
    ]


_CATEGORICAL = ["categorical_crossentropy", "sparse_categorical_crossentropy"]
# A string that Keras has means Keras's formula.
BY_NAME = {
    loss.name: loss
    for loss in [
        *_pair(softmax_cross_entropy, _CATEGORICAL, _categorical_terms, "classes"),
        *_pair(sigmoid_cross_entropy, ["binary_crossentropy"], binary_terms, "binary"),
        *(Loss(name, _squared_terms) for name in ("mse", "mean_squared_error")),
        *(Loss(name, _absolute_terms) for name in ("mae", "mean_absolute_error")),
    ]
}


@dataclass(frozen=True)
class _UsersTerms:
    """A function of the user's, which gives one value a sample, or their mean."""

    function: Callable[[Node, Node], Any]

    def __call__(self, output: Node, target: Node) -> Terms:
        with refusing_broadcasts(output, target, name_of(self.function)):
            values, samples = self.function(output, target), samples_in(target)
        if values is None:
            raise TypeError(f"{name_of(self.function)} returned None, not a Node.")
        values = constant(values)
        if values.shape in ((samples,), (samples, 1)):
            return values, float(samples)
        if values.size == 1:
            return values.reshape(), None
        raise ShapeError(
            f"{name_of(self.function)} gave the shape {values.shape}, but must give one number, "
            f"or one for each sample: ({samples},). Try rm.mean(values, axis=1)."
        )


def loss_from(given: Any, kind: str = "loss", others: Any = ()) -> Loss:
    """The loss that a name, a built-in loss or a function of (output, target) stands for."""
    if isinstance(given, str):
        if given.lower() not in BY_NAME:
            raise ValueError(
                f"There is no {kind} {given!r}. Use one of {', '.join([*others, *BY_NAME])}, or a "
                "function of (output, target)."
            )
        return BY_NAME[given.lower()]
    if isinstance(given, type) and not issubclass(given, Node):
        raise TypeError(f"Pass a {kind}, not its class: {given.__name__}().")
    if hasattr(given, "_for_fit"):  # one of Keras's
        return given._for_fit()
    if not callable(given):
        raise TypeError(f"A {kind} is a name or a function of (output, target), not {given!r}.")
    if type(given) in (SoftmaxCrossEntropy, SigmoidCrossEntropy):
        given = type(given)._function
    if given in (softmax_cross_entropy, sigmoid_cross_entropy):
        return BY_NAME[given.__name__]
    return Loss(name_of(given).strip("<>"), getattr(given, "_terms", None) or _UsersTerms(given))
