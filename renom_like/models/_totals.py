"""Metrics, logs and running statistics over all shards, from those of each replica."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from renom_like._registry import is_ours
from renom_like.callbacks._base import Logs, as_floats
from renom_like.core._node import Node
from renom_like.distributed._copies import statistics_of
from renom_like.distributed._group import Member
from renom_like.metrics._base import Metric, Summing
from renom_like.models._compiled import OutputLoss

if TYPE_CHECKING:
    from renom_like.models._model import Model

# The attributes in which the built-in metrics keep their sums.
_SUMS = ("_sums", "parts")


def require_mergeable(metrics: Sequence[Metric]) -> None:
    for metric in metrics:
        is_summed = isinstance(metric, Summing) and is_ours(type(metric).reset_state)
        if not is_summed and not hasattr(metric, "merge_state"):
            raise TypeError(
                f"The metric {metric.name!r} would see only one shard of each batch. Give "
                f"{type(metric).__name__} a method merge_state(self, metrics) that adds the state "
                "of each of those to its own, or derive it from rm.metrics.Mean."
            )


def state_of(metric: Metric) -> dict[str, Any]:
    """A copy of its state, on the host."""
    own = vars(metric)
    if hasattr(metric, "merge_state"):  # functions are no state, and may not pickle
        names = [name for name in own if name != "_origin" and not inspect.isroutine(own[name])]
    else:
        names = [name for name in own if name in _SUMS]
    return copy.deepcopy({name: own[name] for name in names})


def set_states(metric: Any, states: Sequence[dict[str, Any]]) -> None:
    """Make the metric that of all the batches that these states have seen."""
    metric.reset_state()
    if hasattr(metric, "merge_state"):
        others = [copy.copy(metric) for _ in states]
        for other, state in zip(others, states, strict=True):
            vars(other).update(state)
        metric.merge_state(others)
        return
    for state in states:
        for name, sums in state.items():
            setattr(metric, name, _plus(getattr(metric, name), sums))


def merge_into(metric: Metric, others: Iterable[Metric]) -> None:
    """Add the others' states to its own."""
    require_mergeable([metric])
    set_states(metric, [state_of(each) for each in (metric, *others)])


def _plus(first: Any, second: Any) -> Any:
    """The sum of two Nodes, or of two nests of them. What one of them lacks counts as 0."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, Node):
        return Node._of(np.asarray(first.as_ndarray() + second.as_ndarray()))
    return type(first)(_plus(*pair) for pair in itertools.zip_longest(first, second))


class _Report(NamedTuple):
    """What a replica has. `results` are its metrics' values, where they may be among its logs."""

    weight: float
    states: list[dict[str, Any]]
    statistics: list[np.ndarray]
    logs: dict[str, float]
    results: dict[tuple[int, str], float]


def _results_of(metrics: Sequence[Metric], logs: Logs) -> dict[tuple[int, str], float]:
    """Each metric's values, by its position and their names."""
    results: dict[tuple[int, str], float] = {}
    for position, metric in enumerate(metrics):
        # A metric of the user's that has seen no batch, and is not logged, may have no result.
        with contextlib.suppress(*() if metric.name in logs else (Exception,)):
            values = as_floats({metric.name: metric})
            results |= {(position, name): value for name, value in values.items()}
    return results


def merged(
    member: Member, model: Model, logs: Logs, weight: float, topic: str, has_trained: bool
) -> dict[str, float]:
    """Give the model the metrics of all shards and their mean statistics, and return their logs.

    `weight` is the shard's share of the latest batch.
    """
    metrics, statistics = model.metrics, statistics_of(model) if has_trained else []
    require_mergeable(metrics)  # those of several outputs are known only after a step
    read = as_floats({k: v for k, v in logs.items() if not isinstance(v, Metric | OutputLoss)})
    results = _results_of(metrics, read) if read else {}
    states, arrays = list(map(state_of, metrics)), [each.as_ndarray() for each in statistics]
    reports = member.gather(topic, _Report(weight, states, arrays, read, results))
    for metric, *alike in zip(metrics, *(report.states for report in reports), strict=True):
        set_states(metric, copy.deepcopy(alike))  # threads share the reports
    for node, *alike in zip(statistics, *(report.statistics for report in reports), strict=True):
        node.copy_from(np.mean(alike, axis=0))
    totals = None
    if member.index == 0:
        own = {name: _log(name, reports, metrics) for name in read}
        totals = as_floats({**logs, **own})  # `own` comes last, and so replaces a nested dict's
    return member.gather("is sharing the logs", totals)[0]


def _log(name: str, reports: Sequence[_Report], metrics: Sequence[Metric]) -> Any:
    """A number that a step has logged: a metric's `result()`, or else a mean over its shard."""
    having = [report for report in reports if report.weight and name in report.logs]
    for position, own in having[0].results:
        if all(report.results.get((position, own)) == report.logs[name] for report in having):
            return as_floats({metrics[position].name: metrics[position]})[own]
    return np.average([r.logs[name] for r in having], weights=[r.weight for r in having])
