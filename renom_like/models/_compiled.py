"""What `compile` was given, matched to a model's outputs, with the running values of a pass."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from renom_like import _dtypes, _nests, metrics
from renom_like._mode import mode
from renom_like._settings import number
from renom_like.core._deferred import DeferredTrace, Effect
from renom_like.core._mixed import narrow_type
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.core._protocol import _users_stack_level
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._loss import share
from renom_like.metrics._confusion import Confusion
from renom_like.metrics._means import AnyAccuracy
from renom_like.metrics._sums import added
from renom_like.models._losses import Loss, UsersTerms, loss_from
from renom_like.operation._reductions import wide_sum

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
        self._direction = None if isinstance(function.terms, UsersTerms) else "down"

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        with mode.unrecorded():
            target = constant(y_true, _dtypes.FLOAT64)
            self._add(*self.function.total(constant(y_pred), target, sample_weight))


def _metric_from(given: Any, loss: Loss | None) -> metrics.Metric:
    if isinstance(given, metrics.Metric):
        return given
    if isinstance(given, str) and given.lower() in _METRICS:
        metric = _METRICS[given.lower()](name=given)
        if loss is not None and loss.takes_binary_scores:
            if isinstance(metric, metrics.BinaryAccuracy):
                return metrics.BinaryAccuracy(given, threshold=0)
            if isinstance(metric, Confusion):
                metric._from_logits = True
        return metric
    function = loss_from(given, "metric", _METRICS)
    return _FunctionMean(function, given if isinstance(given, str) else function.name)


@dataclass(eq=False)
class _Output:
    """One output of the model. `key` finds it in a list or a dict; None if it is the only one."""

    key: Any
    prefix: str
    loss: Loss | None
    metrics: dict[str, metrics.Metric]


class Compiled:
    """Which of the settings goes with which output is known for sure only at the first batch."""

    def __init__(
        self,
        loss: Any,
        loss_weights: Any,
        metrics: Any,
        mixed_precision: Any = None,
        capture: Any = "auto",
    ) -> None:
        self.arguments = {"loss": loss, "loss_weights": loss_weights, "metrics": metrics}
        self.narrow = narrow_type(mixed_precision)
        if mixed_precision is not None:
            self.arguments["mixed_precision"] = mixed_precision
        if capture is not True and capture is not False and capture != "auto":
            raise ValueError(f'capture is "auto", True or False, not {capture!r}.')
        self.capture = capture
        if capture != "auto":
            self.arguments["capture"] = capture
        self.keys: list[Any] | None = None
        self.outputs: list[_Output] = []
        self.running_loss = _RunningLoss([])
        # What to check at the next batch, once the number of classes is known: whole arrays of
        # targets, with their names.
        self.unchecked: list[tuple[Any, str]] = [(None, "y")]
        for each in _nests.leaves(loss):
            loss_from(each)
        for each in _nests.leaves(loss_weights):
            number("A loss weight", each)
        for group in _nests.leaves(metrics):
            for each in _nests.leaves(group):
                _metric_from(each, None)
        if _is_flat(metrics) and not _nests.is_nest(loss) and not _nests.is_nest(loss_weights):
            self.match([None])  # so that `Model.metrics` has them at once

    def match(self, keys: list[Any]) -> None:
        """Give each output its loss, its weight and its metrics."""
        given = self.arguments["metrics"]
        if _is_flat(given) and (len(keys) == 1 or len(_nests.leaves(given)) != len(keys)):
            given = [given] * len(keys)
        losses = _for_each(self.arguments["loss"], keys, "loss")
        weights = _for_each(self.arguments["loss_weights"], keys, "loss_weights")
        outputs: list[_Output] = []
        for key, loss, group in zip(keys, losses, _for_each(given, keys, "metrics"), strict=True):
            prefix = f"output_{key + 1}_" if type(key) is int else f"{key}_"
            prefix = prefix if len(keys) > 1 else ""
            own = _Output(key, prefix, None if loss is None else loss_from(loss), {})
            outputs.append(own)
            for each in _nests.leaves(group):
                metric = _metric_from(each, own.loss)
                if any(metric is other for o in outputs for other in o.metrics.values()):
                    metric = copy.deepcopy(metric)
                names = (f"{prefix}{metric.name}{f'_{n}' * bool(n)}" for n in itertools.count())
                taken = {f"{prefix}loss", *own.metrics}
                metric.reset_state()
                own.metrics[next(name for name in names if name not in taken)] = metric
        self.keys, self.outputs = keys, outputs
        self.running_loss.weights = [1.0 if each is None else float(each) for each in weights]
        self.running_loss.reset_state()

    @contextlib.contextmanager
    def checking(self, targets: list[tuple[Any, str]]) -> Iterator[None]:
        """Within it, the first batch has these `unchecked`. They are not held afterwards."""
        earlier, self.unchecked = self.unchecked, targets
        try:
            yield
        finally:
            self.unchecked = earlier

    def loss(self, y: Any, y_pred: Any, sample_weight: Any) -> Node:
        """The loss of one batch, which is also added to the running values."""
        triples, running = self._beside(y, y_pred), self.running_loss
        weights = _for_each(sample_weight, self.keys or [], "sample_weight")
        parts = []
        for at, (own, output, target) in enumerate(triples):
            if own.loss is None:
                continue
            if self.unchecked:
                self._check(at, own.loss, output)
            total, divisor = own.loss.total(output, constant(target, _dtypes.FLOAT64), weights[at])
            parts.append((share(total, divisor), running.weights[at]))
            running.parts[at] = added(running, running.parts[at], total, divisor, place=at + 1)
        self.unchecked = []
        if not parts:
            raise ValueError('There is no loss. Give one to compile, such as loss="mse".')
        return _weighted_sum(parts)

    def update_metrics(self, y: Any, y_pred: Any) -> None:
        if not self.arguments["metrics"]:
            return
        with mode.unrecorded():
            for own, output, target in self._beside(y, y_pred):
                for metric in own.metrics.values():
                    metric.update_state(target, output)

    def metrics(self) -> list[metrics.Metric]:
        """Everything that has a running value."""
        return [self.running_loss, *(each for o in self.outputs for each in o.metrics.values())]

    def logs(self) -> dict[str, Any]:
        """The running values by name. Nothing is read until one is given to `float`."""
        running = self.running_loss
        logs: dict[str, Any] = {"loss": running} if running._sums or any(running.parts) else {}
        for at, own in enumerate(self.outputs):
            if own.prefix and running.parts[at]:
                logs[f"{own.prefix}loss"] = OutputLoss(running, at)
        for own in self.outputs:
            logs.update(own.metrics)
        return logs

    def _beside(self, y: Any, y_pred: Any) -> list[tuple[_Output, Node, Any]]:
        """Each output's settings, its values and its targets."""
        keys: list[Any] = [None]
        if _nests.is_nest(y_pred):
            keys = list(y_pred if isinstance(y_pred, Mapping) else range(len(y_pred)))
        if keys != self.keys:
            self.match(keys)
        triples = []
        for own, target in zip(self.outputs, self._targets(y, "y"), strict=True):
            if own.loss is None and not own.metrics:
                triples.append((own, y_pred, target))
            elif target is None:
                whose = "The model" if own.key is None else f"The output {own.key!r}"
                raise ValueError(f"{whose} has a loss or a metric, but y has no targets for it.")
            else:
                output = y_pred if own.key is None else y_pred[own.key]
                triples.append((own, as_output(output), target))
        return triples

    def _targets(self, y: Any, name: str) -> list[Any]:
        keys = self.keys or []
        if len(keys) > 1 and y is not None and not _nests.is_nest(y):
            raise ValueError(f"The model has {len(keys)} outputs, so {name} is a list or a dict.")
        return _for_each(y, keys, name)

    def _check(self, at: int, loss: Loss, output: Node) -> None:
        """The first batch has been through the model, and no weight has changed yet."""
        if loss.expects == "probabilities" and type(output) is not loss.squashing:
            if isinstance(mode.trace, DeferredTrace):
                mode.trace.reads_values = True
            Effect._apply(output, function=_warn_of_mismatch, arguments=(loss.mismatch,))
        elif loss.expects == "scores":
            _warn_of_mismatch(output, loss.mismatch)
        for y, name in self.unchecked:
            target = self._targets(y, name)[at]
            if target is not None:
                place = next(place for place, each in _nests.items(y, name) if each is target)
                loss.check_labels(output, target, place)


def _warn_of_mismatch(output: Node, mismatch: Callable[[Node], str]) -> None:
    if problem := mismatch(output):
        warnings.warn(problem, stacklevel=_users_stack_level())


def _weighted_sum(pairs: list[tuple[Node, float]]) -> Node:
    return functools.reduce(operator.add, (v if weight == 1 else v * weight for v, weight in pairs))


def _is_flat(given: Any) -> bool:
    return not isinstance(given, Mapping) and not any(map(_nests.is_nest, _nests.leaves(given)))


def as_output(output: Any) -> Node:
    if not isinstance(output, Node | np.ndarray | GPUValue):
        raise TypeError(
            f"forward must return a Node, or a list or a dict of them, not {type(output).__name__}."
        )
    return constant(output)


def _for_each(given: Any, keys: list[Any], name: str) -> list[Any]:
    """One entry for each output, from one for all of them, a list or a dict."""
    if not _nests.is_nest(given):
        return [given] * len(keys)
    if isinstance(given, Mapping):
        if not set(given) <= set(keys):
            found = f"the outputs are {keys}" if keys != [None] else "forward returns one Node"
            raise ValueError(f"{name} has the keys {list(given)}, but {found}.")
        return [given.get(key) for key in keys]
    if len(given) != len(keys):
        raise ValueError(f"{name} has {len(given)} entries, but there are {len(keys)} outputs.")
    return list(given)
