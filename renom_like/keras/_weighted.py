"""A metric among `weighted_metrics`. The library's `fit` gives weights to losses alone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from renom_like.keras._loss import weights_of
from renom_like.metrics import Metric
from renom_like.models import _totals


class Weighted(Metric):
    """`metric`, with the weights that the output's loss was given."""

    _KEY_PREFIX = "keras.metrics."

    def __init__(self, metric: Metric, is_named_so: bool) -> None:
        super().__init__("weighted_" * is_named_so + metric.name)
        self.metric, self._direction = metric, metric._direction

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        weights = weights_of(y_pred) if sample_weight is None else sample_weight
        self.metric.update_state(y_true, y_pred, sample_weight=weights)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def merge_state(self, others: Iterable[Weighted]) -> None:
        _totals.require_mergeable([self.metric])
        metrics = [self.metric, *(other.metric for other in others)]
        _totals.set_states(self.metric, list(map(_totals.state_of, metrics)))
