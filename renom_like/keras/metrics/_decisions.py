"""Metrics that count binary decisions."""

from __future__ import annotations

from typing import Any

import numpy as np

from renom_like import _dtypes, metrics
from renom_like._settings import checked, whole_number
from renom_like.core._node import Node
from renom_like.keras import _lookup
from renom_like.keras.metrics._metric import Metric
from renom_like.metrics import _confusion

_COUNTS = "true_positives", "false_positives", "true_negatives", "false_negatives"
# The attributes that follow an edit of `thresholds`.
_OF_THRESHOLDS = "_thresholds", "_is_at_half", "_applied"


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
        self.thresholds, self._applied = [float(given)], [float(given)]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        if (wanted := np.ravel(self.thresholds).tolist()) != self._applied:
            edited = vars(_AtThreshold(wanted))
            vars(self).update({name: edited[name] for name in _OF_THRESHOLDS})
        super().update_state(y_true, y_pred, sample_weight)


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
    top_k = None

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


@_lookup.lacking("thresholds")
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
