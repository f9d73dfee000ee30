"""Keras's metrics. They take (y_true, y_pred), with classes on the last axis."""

from __future__ import annotations

import functools
from typing import Any

from renom_like import metrics
from renom_like.core._node import Node
from renom_like.keras import _lookup, losses
from renom_like.keras._loss import Counting, name_for, values_of
from renom_like.keras.metrics._accuracies import (
    Accuracy,
    AnyAccuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy,
)
from renom_like.keras.metrics._decisions import (
    AUC,
    FalseNegatives,
    FalsePositives,
    Precision,
    Recall,
    TrueNegatives,
    TruePositives,
)
from renom_like.keras.metrics._metric import Mean, Metric, Sum, _MeanOfValues
from renom_like.keras.metrics._of_losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalHinge,
    CosineSimilarity,
    Hinge,
    KLDivergence,
    LogCoshError,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    RootMeanSquaredError,
    SparseCategoricalCrossentropy,
    SquaredHinge,
)
from renom_like.layers._base import name_of
from renom_like.models._reducing import Values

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


# An `rm.Model` would take them for functions of (output, target).
for _function in _FUNCTIONS:
    _function._as_metric = functools.partial(_as_object, _function)

__getattr__ = _lookup.unknown_names(__name__)
