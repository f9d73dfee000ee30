"""The share of right answers, as classes and as functions."""

from __future__ import annotations

from typing import Any

from renom_like import _dtypes
from renom_like._settings import number, whole_number
from renom_like.core._node import Node
from renom_like.core._op import as_operand, constant
from renom_like.keras import _lookup
from renom_like.keras._loss import Counting
from renom_like.keras.metrics._metric import _MeanOfValues
from renom_like.layers._loss import paired
from renom_like.layers._ranges import NOT_NEGATIVE
from renom_like.layers._scores import reading_of
from renom_like.metrics import _means
from renom_like.models import _terms
from renom_like.models._reducing import Values
from renom_like.operation._numeric import widened


def _class_axis(output: Node) -> int:
    """The last, unless the output's loss has its classes elsewhere."""
    reading = reading_of(output)
    return reading.axis if reading.has_classes and reading.axis is not None else -1


def _as_rows(output: Node, target: Any, is_sparse: bool, counting: Counting) -> tuple[Node, Node]:
    """The scores (rows, classes), and their targets. Only a loss can have a label ignored."""
    axis, reading = _class_axis(output), reading_of(output)
    if not is_sparse:
        target = _terms.one_hot_rows(output, target, axis)
    else:
        if reading.targets not in ("labels", "classes"):  # or the loss has checked them
            NOT_NEGATIVE.check(target, counting)
        target = _terms.label_rows(output, target, axis, reading.ignored)
    return _terms.rows(_terms.classes_last(output, axis)), target


def _has_scores(output: Node) -> bool:
    is_wide = output.ndim > 1 and output.shape[_class_axis(output)] > 1
    return is_wide and output.dtype in _dtypes.FLOATS


def _hits(metric: Any, output: Node, target: Any, is_sparse: bool, counting: Counting) -> Values:
    """What a metric of the library's, whose classes are on axis 1, makes of each position."""
    hits, counted = metric(*_as_rows(output, target, is_sparse, counting))
    axis = _class_axis(output)
    counted = None if counted is None else _terms.as_samples(counted, output, axis)
    return _terms.as_samples(hits, output, axis), counted


class Accuracy(_MeanOfValues):
    """How often y_pred equals y_true."""

    _direction = "up"

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        output, target = paired(output, target)
        return output == target, None


class BinaryAccuracy(_MeanOfValues):
    """How often y_pred is above `threshold` just where y_true is 1."""

    _direction = "up"

    def __init__(self, name: str | None = None, dtype: Any = None, threshold: float = 0.5) -> None:
        super().__init__(name, dtype)
        self.threshold = number("threshold", threshold)

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        return _means.binary_hits(output, target, self.threshold), None


class CategoricalAccuracy(_MeanOfValues):
    """How often the best of y_pred is the class of a one-hot y_true."""

    _direction = "up"
    _is_sparse = False

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        return _hits(_means._class_hits, output, target, self._is_sparse, counting)

    def _class_rows(self, output: Node, target: Any) -> tuple[Node, Node] | None:
        is_usual = type(self)._values is CategoricalAccuracy._values and _has_scores(output)
        return _as_rows(output, target, self._is_sparse, ()) if is_usual else None


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """The same for integer labels. The `ignore_class` of the compiled loss does not count."""

    _is_sparse = True


class TopKCategoricalAccuracy(CategoricalAccuracy):
    """How often the class of a one-hot y_true is among the `k` best of y_pred."""

    def __init__(self, k: int = 5, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.k = whole_number("k", k, 1)

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        return _hits(self._among_best, output, target, self._is_sparse, counting)

    def _among_best(self, output: Node, target: Node) -> Values:
        labels, counted = _means._labels(output, target)
        hits = _terms.among_best(output, labels, self.k)
        return hits if counted is None else hits & counted, counted


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """The same for integer labels. The `ignore_class` of the compiled loss does not count."""

    _is_sparse = True

    def __init__(
        self, k: int = 5, name: str | None = None, dtype: Any = None, from_sorted_ids: bool = False
    ) -> None:
        super().__init__(k, name, dtype)
        _lookup.only_defaults(self, from_sorted_ids=(from_sorted_ids, False))


class AnyAccuracy(BinaryAccuracy):
    """What "accuracy" stands for in `compile`. The loss and the shapes say which one it is."""

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        if _means.is_binary(output, _class_axis(output)):
            return super()._values(output, target)
        is_sparse = as_operand(target).shape != output.shape
        return _hits(_means._class_hits, output, target, is_sparse, counting)

    def _class_rows(self, output: Node, target: Any) -> tuple[Node, Node] | None:
        if _means.is_binary(output, _class_axis(output)) or not _has_scores(output):
            return None
        return _as_rows(output, target, as_operand(target).shape != output.shape, ())


def _as_floats(metric: _MeanOfValues, y_true: Any, y_pred: Any) -> Node:
    return widened(metric._values(constant(y_pred), y_true)[0])


def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Node:
    """1 for each element that is right, and 0 for the others."""
    return _as_floats(BinaryAccuracy(threshold=threshold), y_true, y_pred)


def categorical_accuracy(y_true: Any, y_pred: Any) -> Node:
    """1 for each sample that is right, and 0 for the others."""
    return _as_floats(CategoricalAccuracy(), y_true, y_pred)


def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Node:
    """The same for integer labels."""
    return _as_floats(SparseCategoricalAccuracy(), y_true, y_pred)


def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Node:
    """1 for each sample whose class is among the `k` best, and 0 for the others."""
    return _as_floats(TopKCategoricalAccuracy(k), y_true, y_pred)


def sparse_top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Node:
    """The same for integer labels."""
    return _as_floats(SparseTopKCategoricalAccuracy(k), y_true, y_pred)
