"""The metrics of binary decisions, from the counts of true and false positives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._mode import catch_up, mode
from renom_like._settings import number, whole_number
from renom_like.core._node import Node
from renom_like.layers._activation import sigmoid
from renom_like.layers._loss import ElementwiseTerms, paired
from renom_like.layers._ranges import RANKED, TWO_CLASSES
from renom_like.layers._scores import probabilities
from renom_like.metrics._base import Summing
from renom_like.metrics._weights import aligned, masked_weights
from renom_like.operation._reductions import sum


def _ratio(part: Any, whole: Any) -> Any:
    """0 where there is nothing to divide by, as in Keras."""
    return np.divide(part, whole, out=np.zeros(np.broadcast(part, whole).shape), where=whole != 0)


class Above(ElementwiseTerms):
    """The weight of an output that is above the threshold. Even a NaN is above minus infinity."""

    value = lambda output, threshold, weight: np.where(
        (output > threshold) | (threshold < -3e38), weight, 0
    )


class Confusion(Summing):
    """Counts the positive and the negative targets whose output is above each threshold.

    A positive target is 1, or above 0.5, and a negative one 0 or -1. Masked ones do not count.
    """

    class_id: int | None = None

    def __init__(self, thresholds: Sequence[float], name: str | None) -> None:
        super().__init__(name)
        # The first counts all positives and all negatives, even those whose output is NaN.
        self._thresholds = Node(np.array([-np.inf, *thresholds]), _dtypes.FLOAT32)
        self._is_at_half = list(thresholds) == [0.5]
        self._one = Node(1, _dtypes.FLOAT32)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        with mode.unrecorded():
            output, target = paired(y_pred, y_true)
            weights = masked_weights(output, sample_weight)
            weights = self._one if weights is None else aligned(weights, output)
            TWO_CLASSES.check(y_true, () if weights is self._one else (weights,))
            output = self._compared(output)
            if (at := self.class_id) is not None:
                output, target = output[..., at], target[..., at]
                weights = weights[..., at * (weights.shape[-1] > 1)] if weights.ndim else weights
            pair = output.reshape(-1, 1), self._thresholds
            kinds = (target > 0.5) * weights, (target <= 0.5) * weights
            self._add(*(sum(Above(*pair, kind.reshape(-1, 1)), axis=0) for kind in kinds))

    def _compared(self, output: Node) -> Node:
        """What the thresholds apply to. 0.5 is a probability, also where the outputs are scores."""
        return probabilities(output, None) if self._is_at_half else output

    def _counts(self) -> tuple[np.ndarray, np.ndarray, float, float]:
        """The true and the false positives at each threshold; all positives; all negatives."""
        catch_up("reads a metric")
        true, false = map(np.asarray, self._sums or np.zeros((2, self._thresholds.size)))
        return true[1:], false[1:], true[0], false[0]


class Precision(Confusion):
    """The share of the outputs above `thresholds`, one number, whose target is 1.

    Outputs and targets are (N, ...), of one shape apart from a trailing 1.
    """

    _direction = "up"

    def __init__(self, thresholds: float | None = None, *, name: str | None = None) -> None:
        super().__init__([0.5 if thresholds is None else number("thresholds", thresholds)], name)

    def result(self) -> float:
        true, false, _, _ = self._counts()
        return float(_ratio(true, true + false)[0])


class Recall(Precision):
    """The share of the targets of 1 whose output is above `thresholds`, one number.

    Outputs and targets are (N, ...), of one shape apart from a trailing 1.
    """

    def result(self) -> float:
        true, _, positives, _ = self._counts()
        return float(_ratio(true, positives)[0])


class AUC(Confusion):
    """The area under the "ROC" or the precision-recall ("PR") curve of probabilities.

    The curve has `num_thresholds` evenly spaced points, and is interpolated as Keras does.

    Outputs and targets are (N, ...), of one shape apart from a trailing 1.
    """

    _direction = "up"

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        *,
        name: str | None = None,
        from_logits: bool = False,
    ) -> None:
        count = whole_number("num_thresholds", num_thresholds, 2)
        if count > 1_000_000:  # a saved file can ask for any number
            raise ValueError(f"num_thresholds is at most 1,000,000, not {count}.")
        if curve not in ("ROC", "PR"):
            raise ValueError(f'curve is "ROC" or "PR", not {curve!r}.')
        super().__init__([-np.inf, *np.linspace(0, 1, count)[1:-1], np.inf], name)
        self._curve = curve
        self._from_logits = from_logits

    def _compared(self, output: Node) -> Node:
        return sigmoid(output) if self._from_logits else probabilities(output, RANKED)

    def result(self) -> float:
        true, false, positives, negatives = self._counts()
        if self._curve == "ROC":
            return float(-np.trapezoid(_ratio(true, positives), _ratio(false, negatives)) + 0)
        # Between two points, true positives grow linearly with all positive calls (Davis and
        # Goadrich, 2006), which makes the integral of precision a line plus a logarithm.
        called = true + false
        gained = -np.diff(true)
        slope = _ratio(gained, -np.diff(called))
        intercept = true[1:] - slope * called[1:]
        growth = np.where(called[1:] > 0, _ratio(called[:-1], called[1:]), 1)
        return float(_ratio(slope * (gained + intercept * np.log(growth)), positives).sum())
