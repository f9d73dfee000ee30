"""Runs the library's own steps: it traces them, rewrites the list, and on a GPU captures that."""

from __future__ import annotations

import collections
import os
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from renom_like import _nests, _random, config
from renom_like._changes import Version, Watched
from renom_like._mode import mode
from renom_like._registry import is_ours
from renom_like._weights_lock import WeightsLock
from renom_like.core import _mixed
from renom_like.core._arrays import Placeholder
from renom_like.core._deferred import DeferredTrace, Listing
from renom_like.core._node import Node
from renom_like.core._protocol import _users_stack_level
from renom_like.cuda._device import Device
from renom_like.cuda._switches import current_device, is_cuda_active, use_device
from renom_like.errors import CaptureWarning
from renom_like.layers._switching import sharing_blocks
from renom_like.models import _batches, _interrupts
from renom_like.models._batches import Rows, as_nodes
from renom_like.models._built_in import built_in_contents
from renom_like.models._captured import Captures
from renom_like.models._contents import Snapshot, contents_of, is_large
from renom_like.models._program import Program
from renom_like.models._steps import Steps
from renom_like.models._watching import nodes_of
from renom_like.optimizer._base import Optimizer

if TYPE_CHECKING:
    from renom_like.layers._base import Layer
    from renom_like.models._model import Model

# How many programs a model keeps. The one that was used longest ago goes first.
MOST_PROGRAMS = 32


class Prepared:
    """What a model's steps have prepared. It lasts from call to call, and no copy takes it over."""

    def __init__(self, owner: int = 0, eagerly: str = "") -> None:
        self.owner, self._eagerly = owner, eagerly
        self.captures: dict[Device, Captures] = {}
        self._programs: collections.OrderedDict[Any, Program] = collections.OrderedDict()
        self._said: set[str] = set()
        self.version = Version()
        self._make_locks()
        _all.add(self)

    def _make_locks(self) -> None:
        # Held during a step by a model whose layers keep state.
        self.state_lock = threading.RLock()
        self.weights_lock = WeightsLock()
        # See _threads.py.
        self.compiled_lock, self.metrics_lock = threading.RLock(), threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, ()

    def eager_lock(self, trains: bool) -> AbstractContextManager[None]:
        """The lock around an eager step. One that trains takes it only for the update."""
        lock = self.weights_lock
        return mode.having("weights_lock", lock) if trains else lock.reading()

    def program(self, listing: Listing, leaves: list[Node], on_gpu: bool) -> Program:
        key = listing, on_gpu
        program = self._programs.pop(key, None) or Program(listing, leaves, on_gpu)
        self._programs[key] = program
        if len(self._programs) > MOST_PROGRAMS:
            self._programs.popitem(last=False)
        return program

    def say(self, reason: str) -> None:
        """Tell the user why a step is not captured, once."""
        shard = mode.shard
        if reason not in self._said and not (shard and shard.member and shard.member.index):
            self._said.add(reason)
            warnings.warn(
                f"The step runs eagerly, which is slower on a GPU, since it {reason}. Pass "
                f"{self._eagerly} to compile if that is as intended.",
                CaptureWarning,
                stacklevel=_users_stack_level(),
            )


_all: weakref.WeakSet[Prepared] = weakref.WeakSet()
os.register_at_fork(after_in_child=lambda: [each._make_locks() for each in _all])  # type: ignore[func-returns-value]


def prepared_for(model: Model) -> Prepared:
    fresh = Prepared(id(model), model._EAGERLY) if model._prepared is None else None
    prepared: Prepared | None = vars(model).setdefault("_prepared", fresh)
    if prepared is None or prepared.owner != id(model):  # a shallow copy
        prepared = vars(model)["_prepared"] = Prepared(id(model), model._EAGERLY)
    return prepared


def forget_state(stateful: list[Layer]) -> None:
    """Do now what the next batch would, so that a step need not give that state values."""
    for layer in stateful:
        if is_ours(layer.truncate):
            layer.truncate()


class _Traced(NamedTuple):
    """One trace. `result` is what the step returns, and holds some or all of the `kept` Nodes."""

    program: Program
    leaves: list[Node]
    kept: list[Node]
    result: Any
    is_capturable: bool
    # The model's count of edits, and its containers, as they were.
    edits: int = -1
    snapshot: Snapshot | None = None


def _capture_of(model: Model) -> bool | str:
    return "auto" if model._compiled is None else model._compiled.capture


def _overridden(model: Model, kind: str) -> list[str]:
    names = f"{kind}_step", *["minimize"] * (kind == "train")
    return [n for n in names if getattr(getattr(model, n), "__func__", 0) is not getattr(Steps, n)]


def is_traced(model: Model, kind: str) -> bool:
    """A step of the user's own may do anything between its ops, so it runs as it is."""
    return bool(_capture_of(model)) and not _overridden(model, kind)


def step_of(
    model: Model, kind: str, may_be_edited: bool = False, is_single: bool = False
) -> Callable[[Any], Any]:
    """What to call on each batch of one pass of "train", "test" or "predict".

    The model `may_be_edited` if a user's code runs between the steps.
    """
    own, capture = getattr(model, f"{kind}_step"), _capture_of(model)
    if is_traced(model, kind):
        return _on_its_gpu(model, _Stepper(model, kind, may_be_edited, is_single))
    if capture and is_cuda_active():
        prepared_for(model).say(f"has a {_overridden(model, kind)[0]} of your own")

    def eager(batch: Any) -> Any:
        with mode.within(model), sharing_blocks(), prepared_for(model).eager_lock(kind == "train"):
            return own(as_nodes(batch))

    eager.__name__ = f"{kind}_step"
    return eager


def _on_its_gpu(model: Model, step: _Stepper) -> Callable[[Any], Any]:
    """After `set_gpu`, the whole step runs there, and not only `forward`."""

    def moved(batch: Any) -> Any:
        with use_device(model.device_id):
            return step(batch)

    return step if model._device_id is None else moved


class _Stepper:
    """The steps of one pass. A trace is reused where no code of the user's could change it."""

    def __init__(self, model: Model, kind: str, may_be_edited: bool, is_single: bool) -> None:
        self.__name__ = f"{kind}_step"
        self._model = model
        self._trains = kind == "train"
        self._is_vouched_for = _capture_of(model) is True
        self._may_be_edited = may_be_edited
        self._prepared = prepared_for(model)
        self._version = self._prepared.version
        self._whose = id(model._compiled) if kind != "predict" else 0
        self._traces: dict[Any, _Traced] = {}
        self._reuses_traces = not is_single
        self._has_traced = False

    def __call__(self, batch: Any) -> Any:
        kind = _batches.kind_of(batch), _random.share()
        traced = self._traces.get(kind)
        if (
            traced is not None
            and traced.edits == self._version.edits
            and not (traced.snapshot and traced.snapshot.is_stale())
        ):
            with _interrupts.held():
                return self._run(traced, batch)
        self._traces.pop(kind, None)
        turn: Any = None

        def fetch() -> list[Node]:
            """The step turns eager."""
            nonlocal turn
            if turn is None:
                turn = self._prepared.eager_lock(self._trains)
                turn.__enter__()
            return _batches.arrays_of(batch)

        trace = DeferredTrace(_batches.outlines_of(batch), fetch)
        try:
            return self._trace_and_run(trace, batch, kind)
        except BaseException:
            kept = () if trace.computes else nodes_of(self._model)
            if held := [node for node in kept if isinstance(node._data, Placeholder)]:
                trace.abandon(held)
            raise
        finally:
            turn, taken = False, turn
            if taken:
                taken.__exit__(None, None, None)

    def _run(self, traced: _Traced, batch: Any) -> Any:
        program, leaves, kept, result, is_capturable, _, _ = traced
        _check(program, batch)
        lock = self._prepared.weights_lock
        with lock.running:
            if self._trains and lock.readers:
                lock.wait_for_readers()
            if is_cuda_active():
                arrays = self._captures(current_device()).step(
                    program, batch, leaves, self._model, self._trains, is_capturable, self._whose
                )
            else:
                arrays = self._run_on_cpu(program, _batches.arrays_of(batch), leaves)
        for node, array in zip(kept, arrays, strict=True):
            node._data = array
        return result

    def _run_on_cpu(self, program: Program, inputs: list[Node], leaves: list[Node]) -> list[Any]:
        optimizer = self._model.optimizer
        if (not self._trains or isinstance(optimizer, Optimizer)) and _mixed.state.narrow is None:
            arrays = program.run_directly(inputs, leaves, optimizer)
            if arrays is not None:
                return arrays
        values, loss = program.run(inputs, leaves)
        if self._trains:
            self._model.minimize(loss)
        return [each._data for each in values]

    def _captures(self, device: Device) -> Captures:
        captures = self._prepared.captures.get(device)
        if captures is None:
            captures = Captures(device, self._version, self._prepared.say)
            self._prepared.captures[device] = captures
        return captures

    def _trace_and_run(self, trace: DeferredTrace, batch: Any, kind: Any) -> Any:
        with mode.set(trace=trace, recording=mode.recording, model=self._model):
            result, *loss = self._call(_batches.with_arrays(batch, trace.inputs))
            if loss and not isinstance(loss[0], Node):
                trace.catch_up("has a loss that is no Node")
        if trace.computes:
            if is_cuda_active():
                self._prepared.say(trace.reason)
            if self._trains:
                self._model.minimize(loss.pop())
            return result
        with _interrupts.held():
            traced, is_reusable = self._finish(trace, result, loss)
            # Searching the model is slow beside one small batch, so that waits for a second.
            is_last = not self._has_traced and type(batch) is Rows and batch.source.steps == 1
            self._has_traced = True
            if is_reusable and self._reuses_traces and not is_last:
                self._keep(traced, kind)
            return self._run(traced, batch)

    def _finish(self, trace: DeferredTrace, result: Any, loss: list[Node]) -> tuple[_Traced, bool]:
        """The trace, and whether it may serve another batch."""
        if trace.keeps_state:
            forget_state(self._model._stateful())
        listing, leaves, kept = trace.finish(loss)
        program = self._prepared.program(listing, leaves, is_cuda_active())
        # A result that the model has kept may be part of the next step.
        is_reusable = set(map(id, _nests.leaves(result))).issuperset(map(id, kept))
        is_reusable &= not (trace.depends_on_batch or trace.reads_values)
        return _Traced(program, leaves, kept, result, not trace.reads_values), is_reusable

    def _keep(self, traced: _Traced, kind: Any) -> None:
        """Have the trace reused until something that it depends on is edited."""
        contents: list[Any] | None
        if self._is_vouched_for:
            contents = [c for c in contents_of(self._model, but=Optimizer) if not is_large(c)]
        elif (contents := built_in_contents(self._model)) is None:
            self._reuses_traces = False
            return
        watched = [each for each in contents if isinstance(each, Watched | Node)]
        self._version.watch([config, *watched, *traced.leaves])
        plain = (each for each in contents if not isinstance(each, Watched))
        snapshot = Snapshot(plain) if self._may_be_edited else None
        if len(self._traces) >= MOST_PROGRAMS:
            self._traces.clear()
        self._traces[kind] = traced._replace(edits=self._version.edits, snapshot=snapshot)

    def _call(self, data: Any) -> tuple[Any, ...]:
        if self._trains:
            return self._model._measured_loss(data)
        return (getattr(self._model, self.__name__)(data),)


def _check(program: Program, batch: Any) -> None:
    """Arrays are checked as a whole, once, so that a bad value stops `fit` before it begins."""
    for check in program.checks:
        if type(batch) is Rows:
            batch.source.check(*check)
            if not batch.source.may_change_in_epoch:
                continue
        node = _batches.arrays_of(batch)[check.position]
        if node._gpu is None or getattr(check.function, "takes_gpu_arrays", False):
            check.function(node._data, *check.arguments)
