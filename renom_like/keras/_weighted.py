"""A metric among `weighted_metrics`. The library's `fit` gives weights to losses alone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from renom_like.metrics import Metric
from renom_like.models import _totals


class Weighted(Metric):
    """`metric`, which `compute_metrics` gives the sample weights of its output."""

    _KEY_PREFIX = "keras.metrics."
    _is_weighted = True

    def __init__(self, metric: Metric, is_named_so: bool) -> None:
        super().__init__("weighted_" * is_named_so + metric.name)
        self.metric, self._direction = metric, metric._direction
        self._inner_name = metric.name

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self.metric.update_state(y_true, y_pred, sample_weight=sample_weight)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def merge_state(self, others: Iterable[Weighted]) -> None:
        _totals.merge_into(self.metric, (other.metric for other in others))
