"""Losses as metrics."""

from __future__ import annotations

from typing import Any, ClassVar

from renom_like.core._node import Node
from renom_like.keras import losses
from renom_like.keras._loss import Counting
from renom_like.keras.metrics._metric import _MeanOfValues
from renom_like.models._reducing import Values
from renom_like.operation._functions import sqrt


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
