"""The protocol of a metric, and the sums that the built-in ones keep on the device."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from typing import Any

from renom_like import _dtypes
from renom_like._changes import Watched
from renom_like._mode import catch_up, mode
from renom_like._registry import Configurable
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.layers._loss import share
from renom_like.metrics._sums import added
from renom_like.metrics._weights import aligned
from renom_like.operation._reductions import wide_sum


def _on_result(apply: Any) -> tuple[Any, Any]:
    """An operator of a metric's result, and its reflection."""

    def value(given: Any) -> Any:
        return given.result() if isinstance(given, Metric) else given

    return lambda a, b: apply(value(a), value(b)), lambda a, b: apply(value(b), value(a))


class Metric(Watched, Configurable):
    """A value over many batches. A subclass defines the three methods below.

    As in Keras, `update_state` takes the targets first. It is given Nodes, and NumPy can read
    them, though on a GPU that waits for the device.
    """

    name: str
    _KEY_PREFIX = "metrics."
    # Whether a better model moves it "up" or "down", if that is known. The name is Keras's.
    _direction: str | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls, *args, **kwargs)
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__)
        self.name = words.lower()
        return self

    def __init__(self, name: str | None = None) -> None:
        self.name = name or self.name

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Take in one batch."""
        raise NotImplementedError(f"{type(self).__name__} must define update_state.")

    def result(self) -> Any:
        """The value so far, as a number or a Node of one element, or a dict of those by name."""
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def reset_state(self) -> None:
        """Start again, as at each epoch."""
        raise NotImplementedError(f"{type(self).__name__} must define reset_state.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()

    def __float__(self) -> float:
        return float(self.result())

    # In the logs of `compute_metrics` it stands for its result, which is computed only if needed.
    __add__, __radd__ = _on_result(operator.add)
    __sub__, __rsub__ = _on_result(operator.sub)
    __mul__, __rmul__ = _on_result(operator.mul)
    __truediv__, __rtruediv__ = _on_result(operator.truediv)
    __pow__, __rpow__ = _on_result(operator.pow)
    __array_ufunc__ = None  # so that a Node leaves the operator to it


class Summing(Metric):
    """Keeps two sums, on the device that they come from. Adding never waits."""

    _sums: tuple[Node, ...] = ()

    def reset_state(self) -> None:
        if self._sums:
            catch_up("resets a metric")
        self._sums = ()

    def _add(self, *values: Any) -> None:
        self._sums = added(self, self._sums, *values)


class Mean(Summing):
    """The weighted mean of all the values that it is given."""

    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        with mode.unrecorded():
            self._add_mean(constant(values), None, sample_weight)

    def _add_mean(self, values: Node, counted: Node | None, sample_weight: Any) -> None:
        """`counted` says which of the values count; the others are 0."""
        count: Node | float = float(values.size)
        if sample_weight is not None:
            weights = aligned(sample_weight, values)
            values = values * weights
            if counted is None:
                count = wide_sum(weights) * (values.size / max(weights.size, 1))
            else:
                counted = counted * weights
        self._add(wide_sum(values), count if counted is None else wide_sum(counted))

    def result(self) -> Node:
        return share(*self._sums) if self._sums else Node(0, _dtypes.FLOAT64)


def results_of(metric: Metric, name: str) -> dict[str, Any]:
    """Its result as the log `name`. In a dict, each key takes the place of the metric's name."""
    result = metric.result()
    if not isinstance(result, Mapping):
        return {name: result}
    before, found, after = name.rpartition(getattr(metric, "_inner_name", metric.name))
    return {f"{before}{key}{after}" if found else key: value for key, value in result.items()}
