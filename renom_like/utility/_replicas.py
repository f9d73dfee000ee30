"""The devices of a Trainer: one, or replicas that are joined by ReNom's methods."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from renom_like import _random
from renom_like._mode import mode
from renom_like.core._backward import Exchange
from renom_like.core._grads import Grads
from renom_like.core._node import Node, Variable
from renom_like.cuda._switches import current_device, use_device
from renom_like.distributed._copies import has_unbuilt_layers, mirror, replica_of, statistics_of
from renom_like.distributed._devices import checked_devices
from renom_like.distributed._shards import Shard, least_rows, shards_of
from renom_like.layers._loss import share
from renom_like.layers._replicas import copy_on
from renom_like.models._contents import contents_of, is_large
from renom_like.models._watching import Watch, parts_of
from renom_like.operation._reductions import wide_sum


class OneDevice:
    """The lists that the methods take and give have an entry for each device that has samples."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def cut(self, x: Any, y: Any) -> tuple[list[Any], list[Any]]:
        return [x], [y]

    def each(self, function: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
        """`function(model, *entries)` for each device's model, in `train()`."""
        with self._model.train():
            return [function(self._model, *(each[0] for each in lists))]

    def losses(self, loss_func: Any) -> list[Any]:
        """The function to use on each device."""
        return [loss_func]

    def gradients(self, losses: Sequence[Node]) -> list[Grads]:
        """The first are those of the whole batch."""
        return [losses[0].grad()]

    def mean(self, values: Sequence[Node]) -> Node:
        return values[0]


class Replicas(OneDevice):
    """The model is on GPU 0. It alone is updated, and the others copy it before each step."""

    def __init__(self, model: Any, count: int) -> None:
        self._count = len(checked_devices(range(count)))
        self._model = model
        self._models: list[Any] = []
        self._shards: list[Shard] = []
        self._watch: Watch | None = None
        # Whether the batch has been through the models.
        self._has_begun = False

    def cut(self, x: Any, y: Any) -> tuple[list[Any], list[Any]]:
        total = len(x)
        if not self._models:
            self._size(x)
        self._shards = shards_of(self._count, total, least_rows(self._model))
        parts, self._has_begun = [], False
        for device_id, shard in enumerate(self._shards):
            with use_device(device_id):
                parts.append(shard.take((x, y)))
        return [part[0] for part in parts], [part[1] for part in parts]

    def each(self, function: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
        """Before a step's first call, the replicas take over what handlers have done."""
        if self._has_begun:
            return self._each(function, lists)
        self._has_begun = True
        watch, self._watch, model = self._watch, None, self._model
        if watch is None or watch.end():
            self._replicate()
        for replica in self._models[1 : len(self._shards)]:
            replica.copy_params(model)
        outputs = self._each(function, lists)
        results = [each for layer in model.iter_models() for each in _results_in(layer).values()]
        self._watch = Watch(model, [*model._parameters(with_statistics=True), *results])
        return outputs

    def _each(self, function: Callable[..., Any], lists: Sequence[Sequence[Any]]) -> list[Any]:
        models, results = self._models[: len(self._shards)], []
        for replica in models[1:]:  # a handler may have changed the model
            for parts in zip(parts_of(self._model), parts_of(replica), strict=True):
                mirror(*parts)
        cursors = [shard.cursor() for shard in self._shards]
        for model, cursor, *entries in zip(models, cursors, *lists, strict=True):
            with use_device(model.device_id), _random.following(cursor), model.train():
                results.append(function(model, *entries))
        _random.catch_up(cursors)
        return results

    def losses(self, loss_func: Any) -> list[Any]:
        def exact(shard: Shard, output: Any, target: Any) -> Node:
            terms, divisor = loss_func._terms(output, target)
            return share(*shard.exact(wide_sum(terms), divisor, target))

        is_built_in = hasattr(loss_func, "_terms")
        return [functools.partial(exact, s) if is_built_in else loss_func for s in self._shards]

    def gradients(self, losses: Sequence[Node]) -> list[Grads]:
        first, *others = zip(self._models, self._shards, losses, strict=False)
        joined = []
        for replica, shard, loss in others:
            for parameter in replica._parameters():
                parameter.weight_decay = None  # the model's own is added to the sum
            joined.append((replica, loss.grad(np.full(loss.shape, shard.weight))))
        model, shard, loss = first
        with _Joining(model, joined).running():
            grads = loss.grad(np.full(loss.shape, shard.weight))
        statistics = [statistics_of(each) for each in self._models[: len(losses)]]
        with mode.set(recording=False):
            for alike in zip(*statistics, strict=True):
                alike[0].copy_from(self.mean(alike))
        return [grads, *(each for _, each in joined)]

    def mean(self, values: Sequence[Node]) -> Node:
        with use_device(0):
            pairs = zip(values, self._shards, strict=True)
            terms = (copy_on(value, current_device()) * shard.weight for value, shard in pairs)
            return functools.reduce(operator.add, terms)

    def _size(self, x: Any) -> None:
        self._model.set_gpu(0)
        if has_unbuilt_layers(self._model):
            shard = Shard(0, self._count, len(x), least=2)
            with use_device(0), mode.set(recording=False), _random.following(shard.cursor()):
                self._model(shard.take(x))
            self._model.truncate()
        self._models = [self._model]

    def _replicate(self) -> None:
        earlier, shared = self._models, list(filter(is_large, contents_of(self._model)))
        self._models = [self._model]
        for device_id in range(1, self._count):
            self._models.append(replica_of(self._model, device_id, shared))
            self._models[-1].set_gpu(device_id)
        for old, new in zip(earlier[1:], self._models[1:], strict=False):
            layers = dict(old.get_models(""))
            for path, layer in new.get_models(""):  # recurrent state is each shard's own
                if path in layers:
                    vars(layer).update(_results_in(layers[path]))


def _results_in(layer: Any) -> dict[str, Any]:
    """The attributes in which its calls have left the results of ops."""
    held = ((path.partition(".")[0], node) for path, node in layer._attributes_of(Node))
    return {
        k: vars(layer)[k] for k, v in held if type(v) is not Node and not isinstance(v, Variable)
    }


@dataclass
class _Joining(Exchange):
    """Adds the replicas' gradients before the weight decay is added."""

    model: Any
    others: list[tuple[Any, Grads]]

    def finish(self, grads: Grads) -> None:
        self.model.join_grads(grads, self.others)
