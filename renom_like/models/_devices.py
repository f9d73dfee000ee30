"""Where `fit`, `evaluate` and `predict` run: on one device, on several GPUs, or among ranks."""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from renom_like import _random
from renom_like.callbacks._base import CallbackList, Logs
from renom_like.cuda._device import devices_in_use
from renom_like.cuda._switches import (
    cuGetDevice,
    is_cuda_active,
    use_cuda,
    use_device,
)
from renom_like.distributed import _world
from renom_like.distributed._copies import mirror, replica_of
from renom_like.distributed._devices import checked_devices
from renom_like.distributed._gpu_sums import gpu_rank
from renom_like.distributed._group import Member, RankError
from renom_like.distributed._team import Team
from renom_like.errors import CudaError
from renom_like.layers._base import name_of
from renom_like.models._batches import Rows, arrays_of, size_of
from renom_like.models._contents import contents_of, is_large
from renom_like.models._shared_callbacks import RankCallbacks
from renom_like.models._sharing import Alone, Replica, Shared
from renom_like.models._watching import mirrored_parts, nodes_of, parts_of
from renom_like.optimizer._base import Optimizer

if TYPE_CHECKING:
    from renom_like.models._model import Model

T = TypeVar("T")

# How many of an array's elements, from how many rows, are compared between the ranks, at each step.
_SAMPLED, _SAMPLED_ROWS = 256, 8
# As `devices`: the current device, whether or not there are other ranks.
THIS_PROCESS = object()


@contextlib.contextmanager
def placed(model: Model, devices: Any) -> Iterator[Alone]:
    """The way to run steps that `devices` and `rm.distributed.init` ask for."""
    if devices is THIS_PROCESS:
        yield Alone(model)
        return
    world = _world.world
    with contextlib.ExitStack() as stack:
        if world is not None:
            stack.enter_context(world.reporting_failure())
        ids = [] if devices is None else checked_devices(devices)
        if ids and world is not None:
            ids = [_own_device(ids, world)]
        elif world is not None and is_cuda_active():
            ids = [_usual_device(model)]
        if ids:
            stack.enter_context(_on_gpu(model, ids[0]))
        stack.enter_context(_reporting_faults(ids or [_usual_device(model)]))
        if world is None and len(ids) < 2:
            yield Alone(model)
        else:
            shared = _Gpus(model, ids) if world is None else _Ranks(model, world)
            yield stack.enter_context(contextlib.closing(shared))


@contextlib.contextmanager
def _reporting_faults(device_ids: list[int]) -> Iterator[None]:
    """A bad label that a GPU has met goes with this call's error, and is not left to the next."""
    try:
        yield
    except (ValueError, IndexError) as error:
        for device in filter(None, map(devices_in_use.get, device_ids)):
            try:
                device._raise_label_fault()
            except (ValueError, IndexError, CudaError) as other:
                error.add_note(f"On GPU {device.id}: {other}")
        raise


def _own_device(ids: list[int], world: _world.World) -> int:
    """A launcher may show each rank one GPU, its own."""
    neighbours = len(world.neighbours_cores)
    if 1 < len(ids) < neighbours:
        raise ValueError(f"This machine has {neighbours} ranks, but devices has {len(ids)} GPUs.")
    return ids[world.local_index % len(ids)]


@contextlib.contextmanager
def _on_gpu(model: Model, device_id: int) -> Iterator[None]:
    """Afterwards, the model works on the current device again."""
    try:
        with use_cuda(True), use_device(device_id), model._setting("_device_id", None):
            _keep_to(model, device_id)
            yield
    finally:
        with contextlib.suppress(CudaError):  # a GPU that has failed has raised already
            _keep_to(model, _usual_device(model))


def _usual_device(model: Model) -> int:
    return cuGetDevice() if model._device_id is None else model._device_id


def _keep_to(model: Model, device_id: int) -> None:
    """What is on another GPU goes to the host, from where it moves to where it is needed."""
    for node in nodes_of(model, *model.metrics):
        if node.device_id != device_id:
            node.release_gpu()


class _Gpus(Shared):
    """The model itself is the replica on the first GPU."""

    def __init__(self, model: Model, device_ids: list[int]) -> None:
        super().__init__(model)
        self.count = len(device_ids)
        self._device_ids = device_ids
        self._team = Team(device_ids)

    def _run(self, job: Callable[[Member], T]) -> T:
        return self._team.run(job)

    def _align(self, has_changed: bool) -> None:
        model = self.model
        if has_changed:
            self._replicate()
        parts = mirrored_parts(model)
        for replica in (self._replicas[index].model for index in range(1, self.count)):
            for pair in zip(parts, mirrored_parts(replica), strict=True):
                mirror(*pair)
            measured = None if model._measured is None else replica._layers_metrics()
            vars(replica)["_measured"] = measured

    def _replicate(self) -> None:
        model = self.model
        self._replicas = {0: Replica(model)}
        for node in model._parameters(with_statistics=True):
            node.to_gpu()
        shared: list[Any] = [model.history, model._compiled and model._compiled.unchecked]
        shared += filter(is_large, contents_of(model))
        for index, device_id in enumerate(self._device_ids[1:], 1):
            replica = replica_of(model, device_id, shared)
            if replica._compiled is not None:
                replica._compiled.unchecked = []
            self._replicas[index] = Replica(replica)

    def close(self) -> None:
        super().close()
        self._team.close()


class _Ranks(Shared):
    """Every rank goes through all the batches, and takes its own rows of each."""

    def __init__(self, model: Model, world: _world.World) -> None:
        super().__init__(model)
        self.count = world.count
        self._world = world
        place = "a GPU" if is_cuda_active() else "the CPU"
        device_ids = tuple(world.gather(f"begins a call on {place}", cuGetDevice()))
        self._member = gpu_rank(world, device_ids) if is_cuda_active() else world

    def _run(self, job: Callable[[Member], T]) -> T:
        return job(self._member)

    def callbacks(self, *arguments: Any) -> CallbackList:
        return RankCallbacks(self._world, *arguments)

    def step(self, kind: str, callbacks: Any) -> Callable[[Any], Any]:
        """All ranks shuffle and draw masks as rank 0 does."""
        own = np.random.get_state(), _random.position()
        state, position = self._world.gather(f"begins to {kind}", own)[0]
        np.random.set_state(state)
        _random.go_to(*position)
        return super().step(kind, callbacks)

    def totals(self, logs: Logs) -> Logs:
        self._world.gather("has no more batches")
        return super().totals(logs)

    def _announce(self, batch: Any) -> None:
        size, checksum = size_of(batch), 0
        if type(batch) is Rows:  # a rank need not gather the others' rows
            rows = batch.picked
            picked = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            checksum = zlib.crc32(picked.tobytes())
            arrays = batch.source.take_flat(picked[:: size // _SAMPLED_ROWS + 1])
        else:
            arrays = arrays_of(batch)
        for array in (node._data for node in arrays if node._gpu is None):
            sampled = array.flat[:: array.size // _SAMPLED + 1]
            checksum = zlib.crc32(sampled.tobytes(), checksum)
        batches = self._world.gather("has another batch", (size, checksum))
        if odd := [rank for rank, each in enumerate(batches) if each != batches[0]]:
            raise RankError(
                f"Ranks 0 and {odd[0]} were given different batches, of {batches[0][0]} and "
                f"{batches[odd[0]][0]} samples. Give every rank all the data, in the same order: "
                "each takes its own rows. Seed any loader that shuffles or augments."
            )

    def _align(self, has_changed: bool) -> None:
        own = _outline(self.model)
        answers = self._world.gather("is comparing models", (own, has_changed))
        for rank, (outline, _) in enumerate(answers):
            for first, other in itertools.zip_longest(answers[0][0], outline, fillvalue="no more"):
                if first != other:
                    raise RankError(
                        f"The ranks have different models: rank 0 has {first}, where rank {rank} "
                        f"has {other}."
                    )
        if any(changed for _, changed in answers):
            self._replicas = {self._world.index: Replica(self.model)}
            for node in self.model._parameters(with_statistics=True):
                array = np.array(node.as_ndarray(), order="C", copy=None)
                self._world.broadcast(array)
                if self._world.index:
                    node.copy_from(array)


def _outline(model: Model) -> list[str]:
    """What must be the same on all ranks."""
    lines = []
    for path, layer in model.get_models("model"):
        lines += [f"{path}.{name}, a {name_of(each)}" for name, each in layer._members()]
        for name, node in layer._own_parameters().items():
            state = "trained" if getattr(node, "_is_trained", False) else "frozen"
            lines.append(f"{path}.{name}, {state}, of shape {node.shape} and type {node.dtype}")
    optimizers = [part for part in parts_of(model) if isinstance(part, Optimizer)]
    lines += [f"{name_of(each)} with {sorted(each._numbers_kept().items())}" for each in optimizers]
    lines.append(f"mixed_precision={model._compiled and model._compiled.narrow}")
    return lines + [f"the metric {metric.name}" for metric in model.metrics]
