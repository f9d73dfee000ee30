"""The metrics that are a mean over samples: accuracies and errors."""

from __future__ import annotations

from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._mode import mode
from renom_like._registry import is_ours
from renom_like._settings import number, whole_number
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.layers._activation import sigmoid
from renom_like.layers._labels import IGNORED, as_target, relabeled
from renom_like.layers._loss import ElementwiseTerms, paired
from renom_like.layers._scores import probabilities, reading_of, squashed_by, squashing_due
from renom_like.layers._softmax import softmax
from renom_like.metrics._base import Mean
from renom_like.metrics._sums import with_hits
from renom_like.metrics._weights import masked_weights
from renom_like.operation._functions import where
from renom_like.operation._reductions import BestClass, sum

Values = tuple[Node, Node | None]


class _MeanOfValues(Mean):
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        with mode.unrecorded():
            output = constant(y_pred)
            self._take(output, y_true, masked_weights(output, sample_weight))

    def _take(self, output: Node, target: Any, sample_weight: Any) -> None:
        self._add_mean(*self._values(output, target), sample_weight)

    def _values(self, output: Node, target: Any) -> Values:
        """The values to average, and which of them count, if not all."""
        raise NotImplementedError


def differences(output: Any, target: Any) -> Node:
    """output - target, in float32 at least."""
    output, target = paired(output, target)
    if output.dtype.itemsize == 2 or _dtypes.is_exact(output.dtype):
        output = output * Node(1, _dtypes.FLOAT32)
    return output - target


class MeanSquaredError(_MeanOfValues):
    """The mean of (output - target) ** 2 over all elements.

    Outputs and targets are (N, ...), of one shape apart from a trailing 1.
    """

    _direction = "down"

    def _values(self, output: Node, target: Any) -> Values:
        difference = differences(output, target)
        return difference * difference, None


class MeanAbsoluteError(_MeanOfValues):
    """The mean of abs(output - target) over all elements.

    Outputs and targets are (N, ...), of one shape apart from a trailing 1.
    """

    _direction = "down"

    def _values(self, output: Node, target: Any) -> Values:
        return abs(differences(output, target)), None


class BinaryHits(ElementwiseTerms):
    value = lambda output, target, threshold: np.where(
        np.where(output > threshold, target == 1, (target == 0) | (target == -1)), 1, 0
    )


def binary_hits(output: Node, target: Any, threshold: float) -> Node:
    """1 for each right decision. A threshold of 0.5 is a probability, also for scores."""
    if threshold == 0.5 and squashing_due(output) is sigmoid:
        threshold = 0.0
    elif threshold == 0.5:
        output = probabilities(output, None)
    return BinaryHits(*paired(output, target), threshold)


def is_binary(output: Node, axis: int) -> bool:
    """Whether each element is a decision of its own, and `axis` holds no classes to choose from."""
    has_binary_loss = reading_of(output).targets == "binary" and squashed_by(output) is not softmax
    return has_binary_loss or output.ndim < 2 or output.shape[axis] == 1


class BinaryAccuracy(_MeanOfValues):
    """How often an output is above `threshold` just where its target is 1, and not 0 or -1.

    Outputs and targets are (N, ...), of one shape apart from a trailing 1.
    """

    _direction = "up"

    def __init__(self, name: str | None = None, *, threshold: float = 0.5) -> None:
        super().__init__(name)
        self.threshold = number("threshold", threshold)

    def _values(self, output: Node, target: Any) -> Values:
        return binary_hits(output, target, self.threshold), None


def _as_target(output: Node, target: Any) -> tuple[Node, bool]:
    return as_target(output, relabeled(target, reading_of(output).ignored))


def _labels(output: Node, target: Any) -> Values:
    """The labels of either kind of target, and which of them count, if not all."""
    target, is_labels = _as_target(output, target)
    return (target, target != IGNORED) if is_labels else (BestClass(target), None)


def _class_hits(output: Node, target: Any) -> Values:
    labels, counted = _labels(output, target)
    return BestClass(output) == labels, counted


class _ClassAccuracy(_MeanOfValues):
    _direction = "up"

    def _take(self, output: Node, target: Any, sample_weight: Any) -> None:
        """The usual case takes one pass."""
        is_usual = output.ndim == 2 and self._has_classes(output) and output.dtype in _dtypes.FLOATS
        if is_usual and sample_weight is None and is_ours(self._values):
            self._sums = with_hits(self, self._sums, output, _as_target(output, target)[0])
        else:
            super()._take(output, target, sample_weight)

    def _has_classes(self, output: Node) -> bool:
        return output.shape[1] > 1


class CategoricalAccuracy(_ClassAccuracy):
    """How often the best of the outputs (N, classes, ...) is the class of a one-hot target."""

    def _values(self, output: Node, target: Any) -> Values:
        return _class_hits(output, target)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """How often the best of the outputs (N, classes, ...) is the label (N, ...), if not -1."""


class TopKCategoricalAccuracy(_MeanOfValues):
    """How often fewer than `k` outputs are above that of a one-hot target's class.

    Outputs and targets are (N, classes, ...).
    """

    _direction = "up"

    def __init__(self, k: int = 5, name: str | None = None) -> None:
        super().__init__(name)
        self.k = whole_number("k", k, 1)

    def _values(self, output: Node, target: Any) -> Values:
        labels, counted = _labels(output, target)
        classes = np.arange(output.shape[1]).reshape(-1, *(1,) * (output.ndim - 2))
        is_label = labels.reshape(len(output), 1, *output.shape[2:]) == classes
        own = sum(where(is_label, output, 0), axis=1, keepdims=True)
        # Counting those that are not above it makes a NaN a miss.
        not_above = sum((output <= own) * Node(1, _dtypes.FLOAT32), axis=1)
        hits = not_above > max(output.shape[1] - self.k, 0)
        return hits if counted is None else hits * counted, counted


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """`TopKCategoricalAccuracy` for integer labels (N, ...), of which -1 does not count."""


class AnyAccuracy(_ClassAccuracy, BinaryAccuracy):
    """What "accuracy" stands for: binary for one output or a binary loss, else over classes."""

    def _has_classes(self, output: Node) -> bool:
        return not is_binary(output, 1)

    def _values(self, output: Node, target: Any) -> Values:
        if is_binary(output, 1):
            return super()._values(output, target)
        return _class_hits(output, target)
