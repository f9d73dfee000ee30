"""The base of Keras's metrics, and those that are a mean or a sum."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from renom_like import _dtypes, _layout, _nests, metrics
from renom_like._mode import mode
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.keras import _lookup, initializers
from renom_like.keras._loss import Counting
from renom_like.keras._symbolic import mask_of
from renom_like.keras._variable import Variable
from renom_like.metrics import _base
from renom_like.metrics._state import RunningSum, State
from renom_like.metrics._sums import with_hits
from renom_like.metrics._weights import weights_and_mask
from renom_like.models import _reducing, _totals
from renom_like.models._reducing import Values
from renom_like.operation._sources import filled


@_lookup.lacking("stateless_reset_state stateless_result stateless_update_state")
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
        self,
        shape: Any,
        initializer: Any,
        dtype: Any = None,
        name: str | None = None,
        *,
        aggregation: str = "sum",
    ) -> State:
        """An array with `assign` and `assign_add`, which `reset_state` sets to 0."""
        _lookup.only_defaults("add_variable", aggregation=(aggregation, "sum"))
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
            return object.__getattribute__(self, name)  # which says why there is none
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
