"""Keras's metrics. They take (y_true, y_pred), with classes on the last axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from renom_like import _dtypes, _layout, _nests, metrics
from renom_like._mode import mode
from renom_like._settings import checked, number, whole_number
from renom_like.core._node import Node
from renom_like.core._op import as_operand, constant
from renom_like.keras import _lookup, initializers, losses
from renom_like.keras._loss import Counting, name_for, values_of
from renom_like.keras._symbolic import mask_of
from renom_like.keras._variable import Variable
from renom_like.layers._base import name_of
from renom_like.layers._loss import paired
from renom_like.layers._ranges import NOT_NEGATIVE
from renom_like.layers._scores import reading_of
from renom_like.metrics import _base, _confusion, _means
from renom_like.metrics._state import RunningSum, State
from renom_like.metrics._sums import with_hits
from renom_like.metrics._weights import weights_and_mask
from renom_like.models import _reducing, _terms, _totals
from renom_like.models._reducing import Values
from renom_like.operation._functions import sqrt
from renom_like.operation._numeric import widened
from renom_like.operation._sources import filled

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "CategoricalHinge",
    "CosineSimilarity",
    "FalseNegatives",
    "FalsePositives",
    "Hinge",
    "KLDivergence",
    "LogCoshError",
    "Mean",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Metric",
    "Poisson",
    "Precision",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "SquaredHinge",
    "Sum",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "binary_accuracy",
    "categorical_accuracy",
    "get",
    "sparse_categorical_accuracy",
    "sparse_top_k_categorical_accuracy",
    "top_k_categorical_accuracy",
]


class Metric(_lookup.Configured, metrics.Metric):
    """A subclass of the user's defines `update_state` and `result`.

    If it keeps its state in sums made by `add_variable`, or in other metrics, it needs no
    `reset_state`, and works on several devices.
    """

    _KEY_PREFIX = "keras.metrics."
    dtype = "float32"
    # Keras's names for the sums that a built-in metric keeps.
    _sum_names: tuple[str, ...] = ()

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        _lookup.only_float32(self, dtype)
        self.name = name or self.name

    def add_variable(
        self, shape: Any, initializer: Any, dtype: Any = None, name: str | None = None
    ) -> State:
        """An array with `assign` and `assign_add`, which `reset_state` sets to 0."""
        dtype = _lookup.as_dtype(dtype)
        values = initializers.get(initializer)(_layout.as_shape(shape), dtype=dtype)
        state = State(np.asarray(values), dtype)
        state.name = name
        vars(self).setdefault("_variables", []).append(state)
        return state

    def add_weight(
        self, shape: Any = (), initializer: Any = None, dtype: Any = None, name: str | None = None
    ) -> State:
        return self.add_variable(shape, initializer or "zeros", dtype, name)

    @property
    def variables(self) -> list[Node]:
        """Its state, and then that of the metrics among its attributes."""
        sums = [RunningSum.of(self, name) for name in self._sum_names]
        inner = [each for metric in self._inner() for each in getattr(metric, "variables", ())]
        return [*sums, *self._own_variables(), *inner]

    def __getattr__(self, name: str) -> Node:
        if name not in self._sum_names:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return RunningSum.of(self, name)

    def _held(self, kind: type) -> list[Any]:
        held = (each for name, each in vars(self).items() if name not in ("_origin", "_function"))
        found = (each for each in _nests.leaves(list(held)) if isinstance(each, kind))
        return list({id(each): each for each in found}.values())

    def _inner(self) -> list[metrics.Metric]:
        return self._held(metrics.Metric)

    def _own_variables(self) -> list[Any]:
        """A layer's weight is not the metric's to reset."""
        loose = [each for each in self._held(Variable) if each._layer is None]
        return [*vars(self).get("_variables", ()), *loose]

    def reset_state(self) -> None:
        for state in self._own_variables():
            state.copy_from(np.zeros(state.shape, state.dtype))  # which leaves it on its device
        for metric in self._inner():
            metric.reset_state()
        if isinstance(self, _base.Summing):
            _base.Summing.reset_state(self)

    @property
    def merge_state(self) -> Callable[[Iterable[Any]], None]:
        """Adds other metrics' state to its own. One that has none, or only sums, lacks it."""
        if not self._own_variables() and not self._inner():
            raise AttributeError(f"{type(self).__name__} has no variables to merge.")
        return self._merge_variables

    def _merge_variables(self, others: Iterable[Any]) -> None:
        for other in others:
            for own, theirs in zip(self._own_variables(), other._own_variables(), strict=True):
                own.assign_add(theirs)
            for own, theirs in zip(self._inner(), other._inner(), strict=True):
                _totals.merge_into(own, [theirs])
            if isinstance(self, _base.Summing) and other._sums:
                self._add(*other._sums)


class Mean(Metric, metrics.Mean):
    """The weighted mean of all the values that it is given."""

    _sum_names: tuple[str, ...] = ("total", "count")

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(dtype, name)

    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        with mode.unrecorded():
            values = constant(np.asarray(values) if isinstance(values, list) else values)
            self._add_mean(*_reducing.masked(values, None, mask_of(values)), sample_weight)

    def _read_sums(self) -> dict[str, Any]:
        return dict(zip(("total", "count"), self._sums or (0.0, 0.0), strict=True))

    def _write_sums(self, sums: dict[str, Any]) -> None:
        self._sums = tuple(Node(each, _dtypes.FLOAT64) for each in sums.values())


class Sum(Mean):
    """The weighted sum of all the values that it is given."""

    _sum_names = ("total",)

    def result(self) -> Node:
        return +self._sums[0] if self._sums else super().result()


class _MeanOfValues(Mean):
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        with mode.unrecorded():
            output = constant(y_pred)
            counting = weights_and_mask(output, sample_weight)
            if not counting and (rows := self._class_rows(output, y_true)) is not None:
                self._sums = with_hits(self, self._sums, *rows)
                return
            values, counted = self._values(output, y_true, counting)
            if not values.ndim and output.ndim and counted is None:
                values = filled(output.shape[:1], 1) * values  # it stands for each sample
            self._add_mean(*_reducing.masked(values, counted, mask_of(output)), sample_weight)

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        raise NotImplementedError

    def _class_rows(self, output: Node, target: Any) -> tuple[Node, Node] | None:
        """Both as rows, if it is the accuracy of the best class, which takes one pass."""
        return None


class MeanMetricWrapper(_MeanOfValues):
    """The mean of the values of `fn(y_true, y_pred, **kwargs)`."""

    def __init__(self, fn: Any, name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name or getattr(fn, "name", None) or name_for(fn), dtype)
        self._function, self._settings = fn, kwargs
        if isinstance(fn, losses.Loss) or any(fn is each for each in losses._CLASSES):
            self._direction = "down"
        elif any(fn is each for each in _FUNCTIONS):
            self._direction = "up"

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        function = self._function
        is_mean = isinstance(function, losses.Loss) and function._takes_mean
        if is_mean and not function._has_own_reduction and not self._settings:
            return function._values(output, target, counting)
        return values_of(function, target, output, **self._settings), None


# Accuracies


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


# Losses as metrics


class _OfLoss(_MeanOfValues):
    _direction = "down"
    _kind: ClassVar[type[losses.Loss]]

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        self._start(name, dtype)

    def _start(self, name: str | None, dtype: Any, **settings: Any) -> None:
        super().__init__(name, dtype)
        self._loss = self._kind(**settings)

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        return self._loss._values(output, target, counting)


class MeanSquaredError(_OfLoss):
    """The mean of (y_true - y_pred) ** 2."""

    _kind = losses.MeanSquaredError


class RootMeanSquaredError(MeanSquaredError):
    """The root of `MeanSquaredError` over all batches."""

    def result(self) -> Node:
        return sqrt(super().result())


class MeanAbsoluteError(_OfLoss):
    """The mean of abs(y_true - y_pred)."""

    _kind = losses.MeanAbsoluteError


class MeanAbsolutePercentageError(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.MeanAbsolutePercentageError


class MeanSquaredLogarithmicError(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.MeanSquaredLogarithmicError


class Hinge(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.Hinge


class SquaredHinge(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.SquaredHinge


class CategoricalHinge(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.CategoricalHinge


class KLDivergence(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.KLDivergence


class Poisson(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.Poisson


class LogCoshError(_OfLoss):
    """The loss `LogCosh`, as a metric."""

    _kind = losses.LogCosh

    def __init__(self, name: str = "logcosh", dtype: Any = None) -> None:
        self._start(name, dtype)


class CosineSimilarity(_OfLoss):
    """The mean cosine of the angle between y_true and y_pred along `axis`."""

    _direction = "up"
    _kind = losses.CosineSimilarity

    def __init__(self, name: str | None = None, dtype: Any = None, axis: int = -1) -> None:
        self._start(name, dtype, axis=axis)

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        return -super()._values(output, target)[0], None


class BinaryCrossentropy(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.BinaryCrossentropy

    def __init__(
        self,
        name: str | None = None,
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
    ) -> None:
        self._start(name, dtype, from_logits=from_logits, label_smoothing=label_smoothing)


class CategoricalCrossentropy(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.CategoricalCrossentropy

    def __init__(
        self,
        name: str | None = None,
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        axis: int = -1,
    ) -> None:
        settings = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        self._start(name, dtype, **settings)


class SparseCategoricalCrossentropy(_OfLoss):
    """The loss of that name, as a metric."""

    _kind = losses.SparseCategoricalCrossentropy

    def __init__(
        self,
        name: str | None = None,
        dtype: Any = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        self._start(name, dtype, from_logits=from_logits, ignore_class=ignore_class, axis=axis)


# Binary decisions

_COUNTS = "true_positives", "false_positives", "true_negatives", "false_negatives"


class _Decisions(Metric, _confusion.Confusion):
    """The library's counts, which Keras has as four variables."""

    def _read_sums(self) -> dict[str, Any]:
        true, false, positives, negatives = self._counts()
        counts = true, false, negatives - false, positives - true
        sums = dict(zip(_COUNTS, counts, strict=True))
        return sums | {"accumulator": sums.get(self._counted)}

    def _write_sums(self, sums: dict[str, Any]) -> None:
        sums |= {self._counted: sums["accumulator"]} if self._counted else {}
        true, false, rejected, missed = (np.asarray(sums[name]) for name in _COUNTS)
        pairs = (true, missed), (false, rejected)
        self._sums = tuple(Node(np.r_[a[0] + b[0], a], _dtypes.FLOAT64) for a, b in pairs)

    @property
    def _counted(self) -> str:
        """The one count that it reports, if it is such a metric."""
        names = (_lookup.snake_case(kind.__name__) for kind in type(self).__mro__)
        return next((name for name in names if name in _COUNTS), "")


class _AtThreshold(_Decisions):
    _sum_names: tuple[str, ...] = ("accumulator",)

    def __init__(self, thresholds: Any = None, name: str | None = None, dtype: Any = None) -> None:
        if np.size(thresholds) != 1:
            raise NotImplementedError(
                f"{type(self).__name__}: several thresholds are not supported by renom_like.keras. "
                "Make one metric for each."
            )
        given = 0.5 if thresholds is None else np.ravel(thresholds)[0]
        _lookup.only_float32(self, dtype)
        _confusion.Confusion.__init__(self, [checked("thresholds", given, most=1)], name)
        self.thresholds = [float(given)]


class TruePositives(_AtThreshold):
    """How many targets of 1 have a y_pred above `thresholds`, one number."""

    def result(self) -> float:
        return float(self._counts()[0][0])


class FalsePositives(_AtThreshold):
    """How many targets of 0 have a y_pred above `thresholds`, one number."""

    def result(self) -> float:
        return float(self._counts()[1][0])


class FalseNegatives(_AtThreshold):
    """How many targets of 1 have no y_pred above `thresholds`, one number."""

    def result(self) -> float:
        true, _, positives, _ = self._counts()
        return float(positives - true[0])


class TrueNegatives(_AtThreshold):
    """How many targets of 0 have no y_pred above `thresholds`, one number."""

    def result(self) -> float:
        _, false, _, negatives = self._counts()
        return float(negatives - false[0])


class _Rate(_AtThreshold):
    _direction = "up"

    def __init__(
        self,
        thresholds: Any = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        _lookup.only_defaults(self, top_k=(top_k, None))
        super().__init__(thresholds, name, dtype)
        self.class_id = None if class_id is None else whole_number("class_id", class_id, 0)


class Precision(_Rate):
    """The share of the y_pred above `thresholds`, one number, whose target is 1."""

    _sum_names = ("true_positives", "false_positives")
    result: Any = metrics.Precision.result


class Recall(_Rate):
    """The share of the targets of 1 whose y_pred is above `thresholds`, one number."""

    _sum_names = ("true_positives", "false_negatives")
    result: Any = metrics.Recall.result


class AUC(_Decisions, metrics.AUC):
    """The area under the "ROC" or the precision-recall ("PR") curve."""

    _sum_names = _COUNTS

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Any = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Any = None,
        from_logits: bool = False,
    ) -> None:
        _lookup.only_float32(self, dtype)
        _lookup.only_defaults(
            self,
            summation_method=(summation_method, "interpolation"),
            thresholds=(thresholds, None),
            multi_label=(multi_label, False),
            num_labels=(num_labels, None),
            label_weights=(label_weights, None),
        )
        curve = curve.upper() if isinstance(curve, str) else curve
        metrics.AUC.__init__(self, num_thresholds, curve, name=name, from_logits=from_logits)
        self.num_thresholds = num_thresholds


# The function forms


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


_LOSS_FUNCTIONS = {function.__name__: function for function in losses._CLASSES}
del _LOSS_FUNCTIONS["cosine_similarity"]  # the metric has the other sign
globals().update(_LOSS_FUNCTIONS)

_KINDS = {k: v for k, v in _lookup.exported(globals()).items() if isinstance(v, type)}
del _KINDS["Metric"], _KINDS["MeanMetricWrapper"]
_BY_NAME = _LOSS_FUNCTIONS | {_lookup.snake_case(name): kind for name, kind in _KINDS.items()}
_BY_NAME |= {
    "mse": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "mape": MeanAbsolutePercentageError,
    "msle": MeanSquaredLogarithmicError,
    "bce": BinaryCrossentropy,
}
_FUNCTIONS = [globals()[name] for name in __all__ if name.endswith("_accuracy")]


def get(identifier: Any) -> Any:
    """The metric for a name, a class, a dict or a function of (y_true, y_pred); or None."""
    return None if identifier is None else _lookup.found("metric", identifier, _BY_NAME)


def _as_object(identifier: Any) -> metrics.Metric:
    """What `compile` keeps, and a file can hold. A name is also the metric's in the logs."""
    name = identifier if isinstance(identifier, str) else None
    if name in ("accuracy", "acc"):
        return AnyAccuracy(name)
    if any(identifier is function for function in _FUNCTIONS):
        return _as_object(identifier.__name__)
    metric = get(identifier)
    if isinstance(metric, metrics.Metric):
        return metric if name is None else type(metric)(name=name)
    if hasattr(metric, "_terms"):
        raise TypeError(f"{name_of(metric)} takes (output, target), but a metric here the reverse.")
    is_ours = any(metric is function for function in losses._CLASSES)
    return MeanMetricWrapper(losses._as_object(metric) if is_ours else metric, name)


__getattr__ = _lookup.unknown_names(__name__)
