"""What `compile` was given, matched to a model's outputs, with the running values of a pass."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from renom_like import _dtypes, _nests, metrics
from renom_like._mode import mode
from renom_like._registry import is_ours
from renom_like._settings import number
from renom_like.core._mixed import narrow_type
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._loss import share
from renom_like.layers._scores import UNKNOWN, Reading, set_reading
from renom_like.metrics import Metric
from renom_like.metrics._means import AnyAccuracy
from renom_like.metrics._sums import added
from renom_like.metrics._weights import masked_weights, weights_and_mask
from renom_like.models._broadcasts import refusing_broadcasts
from renom_like.models._classes import as_plain
from renom_like.models._losses import Loss, loss_from
from renom_like.models._matching import Path, by_path, prefix_of, spread
from renom_like.models._target_checks import check_source
from renom_like.operation._reductions import wide_sum

Names = Sequence[str] | None

_METRICS: dict[str, type[metrics.Metric]] = {
    "accuracy": AnyAccuracy,
    "acc": AnyAccuracy,
    **{kind().name: kind for kind in map(vars(metrics).get, metrics.__all__)},  # type: ignore[misc]
}
del _METRICS["mean"], _METRICS["metric"]


class _RunningLoss(metrics.Mean):
    """The weighted sum of the outputs' losses; or else, if it was given values, their mean."""

    _direction = "down"

    def __init__(self, weights: list[float]) -> None:
        super().__init__("loss")
        self.weights = weights
        self.reset_state()

    def reset_state(self) -> None:
        super().reset_state()
        # Each output's total and divisor.
        self.parts: list[tuple[Node, ...]] = [() for _ in self.weights]

    def add_batch(self, loss: Any, samples: int) -> None:
        with mode.unrecorded():
            self._add(wide_sum(constant(loss)) * samples, float(samples))

    def result(self) -> Node:
        if self._sums or not any(self.parts):
            return super().result()
        pairs = zip(self.parts, self.weights, strict=True)
        return _weighted_sum([(share(*part), weight) for part, weight in pairs if part])


@dataclass
class OutputLoss:
    """One output's part of the running loss, as a log that is read only if it is needed."""

    running: _RunningLoss
    at: int
    _direction = "down"

    def __float__(self) -> float:
        return float(share(*self.running.parts[self.at]))


class _FunctionMean(metrics.Mean):
    """The running value of a loss or a function that serves as a metric."""

    def __init__(self, function: Loss, name: str) -> None:
        super().__init__(name)
        self.function = function
        self._direction = None if function.is_users else "down"

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        with mode.unrecorded():
            target = constant(y_true, _dtypes.FLOAT64)
            self._add(*self.function.total(constant(y_pred), target, sample_weight))


def _metric_from(given: Any) -> metrics.Metric:
    if hasattr(given, "_as_metric"):  # one of Keras's functions
        return given._as_metric()
    if isinstance(given, metrics.Metric):
        if is_ours(type(given)) and "values" in inspect.signature(given.update_state).parameters:
            raise TypeError(
                f"The metric {given.name!r} takes values, and not targets and outputs, so it "
                "cannot be compiled. Make it an attribute of the model, and update it in a step."
            )
        return given
    if isinstance(given, str) and given.lower() in _METRICS:
        return _METRICS[given.lower()](name=given)
    function = loss_from(given, "metric", _METRICS)
    return _FunctionMean(function, given if isinstance(given, str) else function.name)


class Compiled:
    """Which of the settings goes with which output is known for sure only at the first batch.

    Losses and metrics are matched apart, since `compute_loss` may split or join the outputs.
    """

    def __init__(
        self,
        loss: Any,
        loss_weights: Any,
        metrics: Any,
        mixed_precision: Any = None,
        capture: Any = "auto",
    ) -> None:
        loss_weights = copy.copy(as_plain(loss_weights))
        if isinstance(loss_weights, dict) and list(loss_weights) == [*range(len(loss_weights))]:
            loss_weights = list(loss_weights.values())
        self.arguments = {"loss": loss, "loss_weights": loss_weights, "metrics": metrics}
        self.narrow = narrow_type(mixed_precision)
        if mixed_precision is not None:
            self.arguments["mixed_precision"] = mixed_precision
        if capture is not True and capture is not False and capture != "auto":
            raise ValueError(f'capture is "auto", True or False, not {capture!r}.')
        self.capture = capture
        if capture != "auto":
            self.arguments["capture"] = capture
        self.running_loss = _RunningLoss([])
        # The outputs that the losses, and those that the metrics, were matched to.
        self._loss_paths: list[Path] | None = None
        self._metric_paths: list[Path] | None = None
        self._losses: dict[Path, Loss | None] = {}
        self._metrics: dict[Path, dict[str, Metric]] = {}
        # The sources, with the names of their targets, to check once the outputs are known.
        self.unchecked: list[tuple[Any, str]] = []
        for each in _nests.leaves(loss):
            loss_from(each)
        for each in _nests.leaves(loss_weights):
            number("A loss weight", each)
        for each in _nests.leaves(metrics):
            _metric_from(each)
        is_flat = _nests.is_flat(metrics) and not isinstance(metrics, Mapping)
        if is_flat and not _nests.is_nest(loss) and not _nests.is_nest(loss_weights):
            self.match([None])  # so that `Model.metrics` has them at once

    @property
    def keys(self) -> Any:
        """What `match` needs to do the same again: each output's key, or a list of keys."""
        losses, metrics = _keys_of(self._loss_paths), _keys_of(self._metric_paths)
        is_alike = losses == metrics or not self.arguments["metrics"]
        return losses if is_alike else {"losses": losses, "metrics": metrics}

    def match(self, keys: Any) -> None:
        """Give each output its loss, its weight and its metrics."""
        for kind, match in (("losses", self._match_losses), ("metrics", self._match_metrics)):
            if own := keys[kind] if isinstance(keys, dict) else keys:
                match([() if k is None else tuple(k) if type(k) is list else (k,) for k in own])

    def _match_losses(self, paths: list[Path]) -> None:
        """A loss of the user's may take a nest of outputs. A built-in one takes their mean."""
        losses: dict[Path, Loss | None] = {}
        shares: list[float] = []
        nest = self.arguments["loss"]
        is_one = lambda path, each: _nests.is_nest(nest) and not _nests.is_nest(each)
        for path, given in spread(nest, paths, "loss", is_one).items():
            loss = None if given is None else loss_from(given)
            below = [each for each in paths if each[: len(path)] == path]
            below = [path] if loss and loss.is_users else below
            losses |= dict.fromkeys(below, loss)
            shares += [1 / len(below)] * len(below)
        weights = spread(self.arguments["loss_weights"], list(losses), "loss_weights").values()
        self._loss_paths, self._losses, running = paths, losses, self.running_loss
        pairs = zip(weights, shares, strict=True)
        running.weights = [part * (1.0 if each is None else float(each)) for each, part in pairs]
        running.parts = [() for _ in losses]

    def _match_metrics(self, paths: list[Path]) -> None:
        given = self.arguments["metrics"]
        kinds = [given]
        if isinstance(given, list | tuple) and _nests.is_flat(given):  # as compile's two lists
            kinds = [[each for each in given if _is_weighted(each) is so] for so in (False, True)]
        matched: dict[Path, dict[str, Metric]] = {path: {} for path in paths}
        for kind in kinds:
            for path, group in spread(kind, paths, "metrics", are_lists=True).items():
                prefix, own = prefix_of(path, paths), matched[path]
                for metric in map(_metric_from, _nests.leaves(group)):
                    if any(metric is other for o in matched.values() for other in o.values()):
                        metric = copy.deepcopy(metric)
                    names = (f"{prefix}{metric.name}{f'_{n}' * bool(n)}" for n in itertools.count())
                    metric.reset_state()
                    own[next(n for n in names if n not in (f"{prefix}loss", *own))] = metric
        self._metric_paths, self._metrics = paths, matched

    @contextlib.contextmanager
    def checking(self, sources: list[tuple[Any, str]]) -> Iterator[None]:
        """Within it, the first batch has these `unchecked`. They are not held afterwards."""
        earlier, self.unchecked = self.unchecked, sources
        try:
            yield
        finally:
            self.unchecked = earlier

    def loss(self, y: Any, y_pred: Any, sample_weight: Any, names: Names = None) -> Node:
        """The loss of one batch, which is also added to the running values."""
        paths, outputs = self._by_path(y, y_pred, sample_weight, names)
        if paths != self._loss_paths:
            self._match_losses(paths)
        running, parts = self.running_loss, []
        batch = _beside(self._losses, outputs, y, sample_weight)
        for at, (loss, _, output, target, weights) in batch:
            if not _nests.is_nest(output):
                loss.check_output(output)
                set_reading(output, loss.reading)
                if self.unchecked and not loss.is_users:
                    self._check_sources(loss, output, y, target)
            nodes = _nests.mapped(lambda each: constant(each, _dtypes.FLOAT64), target)
            total, divisor = loss.total(output, nodes, weights)
            if self.unchecked and loss.is_users and not _nests.is_nest(output):
                self._check_sources(loss, output, y, target)
            parts.append((share(total, divisor), running.weights[at]))
            running.parts[at] = added(running, running.parts[at], total, divisor, place=at + 1)
        self.unchecked = []
        if not parts:
            raise ValueError('There is no loss. Give one to compile, such as loss="mse".')
        return _weighted_sum(parts)

    def _check_sources(self, loss: Loss, output: Node, y: Any, target: Any) -> None:
        for source, name in self.unchecked:
            check_source(source, name, loss, output, y, target)

    def update_metrics(self, y: Any, y_pred: Any, sample_weight: Any, names: Names = None) -> None:
        if not self.arguments["metrics"]:
            return
        paths, outputs = self._by_path(y, y_pred, sample_weight, names)
        if paths != self._metric_paths:
            self._match_metrics(paths)
        is_weighted = any(_is_weighted(m) for own in self._metrics.values() for m in own.values())
        batch = _beside(self._metrics, outputs, y, sample_weight if is_weighted else None)
        with mode.unrecorded():
            for _, (own, path, output, target, weights) in batch:
                if (loss := self._losses.get(path)) and loss.reading.targets:
                    set_reading(output, loss.reading)  # another output may be the same tensor
                for metric in own.values():
                    _update(metric, target, output, weights if _is_weighted(metric) else None)

    def _by_path(
        self, y: Any, y_pred: Any, sample_weight: Any, names: Names
    ) -> tuple[list[Path], dict[Path, Any]]:
        """A lone output goes by its name only where a dict asks for it."""
        given = y, sample_weight, *self.arguments.values()
        if not _nests.is_nest(y_pred) and not any(isinstance(each, Mapping) for each in given):
            names = None
        return by_path(y_pred, names)

    def metrics(self) -> list[Metric]:
        """Everything that has a running value."""
        return [self.running_loss, *(m for own in self._metrics.values() for m in own.values())]

    def logs(self) -> dict[str, Any]:
        """The running values by name. Nothing is read until one is given to `float`."""
        running, paths = self.running_loss, list(self._losses)
        logs: dict[str, Any] = {"loss": running} if running._sums or any(running.parts) else {}
        for at, path in enumerate(paths):
            if len(paths) > 1 and running.parts[at]:
                logs[f"{prefix_of(path, paths)}loss"] = OutputLoss(running, at)
        for own in self._metrics.values():
            logs.update(own)
        return logs

    def sole_reading(self) -> Reading:
        """That of its loss, if it has just one."""
        losses = _nests.leaves(self.arguments["loss"])
        return loss_from(losses[0]).reading if len(losses) == 1 else UNKNOWN


def _keys_of(paths: list[Path] | None) -> list[Any] | None:
    return [path[0] if len(path) == 1 else list(path) or None for path in paths or ()] or None


def _is_weighted(metric: Any) -> bool:
    return getattr(metric, "_is_weighted", False)


def _update(metric: Any, target: Any, output: Any, weights: Any) -> None:
    """The library's metrics follow an output's mask. A user's is given it as weights."""
    update = (metric.metric if _is_weighted(metric) else metric).update_state
    if is_ours(update):
        update(target, output, weights)
        return
    if weights_and_mask(output, None) and _takes_weights(update):
        weights = masked_weights(output, weights) * 1.0
        if output.shape == target.shape == (*weights.shape, 1):
            weights = weights.reshape(output.shape)
    with refusing_broadcasts(output, target, f"The metric {metric.name!r}"):
        update(target, output, **({} if weights is None else {"sample_weight": weights}))


def _takes_weights(update: Any) -> bool:
    try:
        inspect.signature(update).bind(None, None, sample_weight=None)
    except TypeError:
        return False
    return True


def _beside(
    settings: dict[Path, Any], outputs: dict[Path, Any], y: Any, sample_weight: Any
) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """For each output that has a setting: its position, and that with its path and its arrays."""
    paths = list(settings)
    if y is not None and not _nests.is_nest(y) and sum(map(bool, settings.values())) > 1:
        raise ValueError(f"The model has {len(paths)} outputs, so y is a list or a dict.")
    targets = spread(y, paths, "y", lambda p, _: p in settings and _nests.is_nest(outputs[p]))
    weights = spread(sample_weight, paths, "sample_weight")
    for at, (path, own) in enumerate(settings.items()):
        if own and targets[path] is None:
            whose = f"The output {'/'.join(map(str, path))!r}" if len(paths) > 1 else "The model"
            raise ValueError(f"{whose} has a loss or a metric, but y has no targets for it.")
        if own:
            output = outputs[path] if _nests.is_nest(outputs[path]) else as_output(outputs[path])
            yield at, (own, path, output, targets[path], weights[path])


def _weighted_sum(pairs: list[tuple[Node, float]]) -> Node:
    return functools.reduce(operator.add, (v if weight == 1 else v * weight for v, weight in pairs))


def as_output(output: Any) -> Node:
    if not isinstance(output, Node | np.ndarray | GPUValue):
        raise TypeError(
            f"forward must return a Node, or a list or a dict of them, not {type(output).__name__}."
        )
    return constant(output)
