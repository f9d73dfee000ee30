"""Losses as `fit` sees them: terms with the samples on axis 0, and what their sum is divided by.

Adding up totals and divisors apart makes an epoch's loss exact whatever the batch sizes are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.distributed import _shards
from renom_like.errors import ShapeError
from renom_like.layers import _labels
from renom_like.layers._activation import sigmoid
from renom_like.layers._base import name_of
from renom_like.layers._cross_entropy import (
    ClippedLog,
    LabelTerms,
    OneHotTerms,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
)
from renom_like.layers._loss import Terms, paired
from renom_like.layers._softmax import softmax
from renom_like.metrics._base import weighted
from renom_like.metrics._means import differences
from renom_like.operation._reductions import sum, wide_sum


def _squared_terms(output: Node, target: Node) -> Terms:
    difference = differences(output, target)
    return difference * difference, float(difference.size)


def _absolute_terms(output: Node, target: Node) -> Terms:
    return abs(differences(output, target)), float(output.size)


def binary_terms(output: Node, target: Node) -> Terms:
    output, target = paired(output, target)
    terms = OneHotTerms(ClippedLog(output), target) + OneHotTerms(
        ClippedLog(1 - output), 1 - target
    )
    return terms, float(output.size)


def _categorical_terms(output: Node, target: Node) -> Terms:
    target, is_labels = _labels.as_target(output, target)
    log_p = ClippedLog(output / sum(output, axis=1, keepdims=True))
    if is_labels:
        return LabelTerms(log_p, target), _labels.count_labels(target)
    return OneHotTerms(log_p, target), float(output.size // output.shape[1])


@dataclass(frozen=True)
class Loss:
    """`expects` is what the outputs must be: "scores" before `squashing`, or "probabilities"."""

    name: str
    terms: Callable[[Node, Node], Any]
    has_classes: bool = False
    expects: str = ""
    # The loss for the other kind of output, and the op that turns scores into probabilities.
    counterpart: str = ""
    squashing: type | None = None

    @property
    def takes_binary_scores(self) -> bool:
        return self.expects == "scores" and not self.has_classes

    def total(self, output: Node, target: Node, weights: Node | None) -> tuple[Node, Node | float]:
        """The weighted sum of a batch's terms, and its divisor."""
        terms, divisor = self.terms(output, target)
        if weights is not None:
            if not terms.ndim:
                raise ValueError(
                    f"The loss {self.name} gives one number for a batch, so its samples cannot be "
                    "weighted. Have it return one value for each sample."
                )
            if self.has_classes and terms.shape == output.shape:  # weights have no class axis
                terms = sum(terms, axis=1)
            terms = weighted(terms, weights)
        total: Node = wide_sum(terms)
        if _shards.current.shard is not None and terms.ndim:
            total, divisor = _shards.current.shard.exact(total, divisor, target)
        if divisor is None:  # the batch's value stands for each of its samples
            return total * len(target), float(len(target))
        return total, divisor

    def check_labels(self, output: Node, y: Any, name: str) -> None:
        """Check a whole array of targets, given the output of one batch."""
        if self.has_classes and _labels.label_shape((len(y), *output.shape[1:]), y.shape):
            _labels.check_labels(np.asarray(y), output.shape[1], name)

    def mismatch(self, output: Node) -> str:
        """Why this is the wrong loss for such outputs, if it is. It may wait for the device."""
        if self.expects == "scores" and type(output) is self.squashing:
            return (
                f"The model ends in {name_of(self.squashing)}, which {self.name} applies again. "
                f'Remove it from the model, or use loss="{self.counterpart}".'
            )
        if self.expects == "probabilities" and output.size:
            values = np.asarray(output).astype(_dtypes.FLOAT64)
            if values.min() < 0 or values.max() > 1:
                return (
                    f"{self.name} takes probabilities, but the outputs range from "
                    f"{values.min():.3g} to {values.max():.3g}. End the model in "
                    f'rm.{name_of(self.squashing)}, or use loss="{self.counterpart}".'
                )
        return ""


def _pair(
    scores: Any, probabilities: list[str], terms: Any, squashing: type, has_classes: bool
) -> list[Loss]:
    name = name_of(scores)
    return [
        Loss(name, scores._terms, has_classes, "scores", probabilities[0], squashing),
        *(Loss(n, terms, has_classes, "probabilities", name, squashing) for n in probabilities),
    ]


_CATEGORICAL = ["categorical_crossentropy", "sparse_categorical_crossentropy"]
# A string that Keras has means Keras's formula.
BY_NAME = {
    loss.name: loss
    for loss in [
        *_pair(softmax_cross_entropy, _CATEGORICAL, _categorical_terms, softmax, True),
        *_pair(sigmoid_cross_entropy, ["binary_crossentropy"], binary_terms, sigmoid, False),
        *(Loss(name, _squared_terms) for name in ("mse", "mean_squared_error")),
        *(Loss(name, _absolute_terms) for name in ("mae", "mean_absolute_error")),
    ]
}


@dataclass(frozen=True)
class UsersTerms:
    """A function of the user's, which gives one value a sample, or their mean."""

    function: Callable[[Node, Node], Any]

    def __call__(self, output: Node, target: Node) -> Terms:
        values, samples = self.function(output, target), len(target)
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
    return Loss(name_of(given).strip("<>"), getattr(given, "_terms", None) or UsersTerms(given))
