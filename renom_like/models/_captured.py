"""A program's step on a GPU: run once as it is, then captured as a graph and replayed."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from renom_like import _random, config
from renom_like._changes import Version
from renom_like.core._backward import current_exchange
from renom_like.core._mixed import is_weak
from renom_like.core._node import Node
from renom_like.core._op import as_constant
from renom_like.cuda._arena import Arena
from renom_like.cuda._counters import Counters
from renom_like.cuda._device import Device
from renom_like.cuda._inbox import Inbox
from renom_like.cuda._replay import Recording
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import (
    CudaError,
    CudaUnavailableError,
    OutOfMemoryError,
    TraceError,
    _CaptureError,
)
from renom_like.models import _batches
from renom_like.models._batches import Rows
from renom_like.models._program import Program
from renom_like.models._resident import Resident, resident_for
from renom_like.models._watching import nodes_of, parts_of

# How many graphs a model keeps on a device. The one that was used longest ago goes first.
MOST_GRAPHS = 16
# After so many eager steps in a row, the user is told that no graph is coming.
_PATIENCE = 64
# How often a failure that may not recur is put up with. Another thread can cause one.
_MOST_FAILURES = 3
_NO_ROOM = "needs more memory as a graph than the GPU has free"

Minimize = Callable[[Node], None] | None


class _Graph:
    """A captured step, with all that a replay takes for granted.

    A leaf that is the same array at every step is read where it lies. Any other, such as a
    constant that `forward` makes anew, is copied into an array of the graph's.
    """

    def __init__(self, device: Device, leaves: Sequence[Node], steady: Sequence[bool]) -> None:
        self._device = device
        self.recording = Recording(device)
        self.counters = Counters(device)
        self.words = 0
        self.inboxes: list[Inbox] = []
        self.kept: list[GPUValue] = []
        pairs = list(enumerate(zip(leaves, steady, strict=True)))
        self._fixed = [(at, leaf._data) for at, (leaf, is_steady) in pairs if is_steady]
        self.copied = {
            at: Inbox(device, leaf._data) for at, (leaf, is_steady) in pairs if not is_steady
        }

    def capture(
        self,
        arena: Arena,
        program: Program,
        batch: Any,
        resident: Resident | None,
        leaves: Sequence[Node],
        minimize: Minimize,
    ) -> None:
        device, counters = self._device, self.counters
        if resident is None:
            self.inboxes = [Inbox(device, each._data) for each in _batches.arrays_of(batch)]
        own = [
            _in_inbox(leaf, self.copied[at]) if at in self.copied else leaf
            for at, leaf in enumerate(leaves)
        ]
        counters.load_kernels()
        cursor = _random.Cursor(0, *_random.share())
        with (
            arena.running(self.recording),
            self.recording.capturing(counters),
            _random.following(cursor),
        ):
            if resident is None:
                inputs = [as_constant(each.array) for each in self.inboxes]
            else:
                inputs = list(map(as_constant, resident.gathered(counters, batch.size)))
            self.kept = [each._borrowed() for each in _step(program, inputs, own, minimize, device)]
            self.words = cursor.offset
            counters.advance(self.words, batch.stride if resident else 0)

    def fits(self, leaves: Sequence[Node]) -> bool:
        """A weight that a recorded op keeps may not be written in place, as a replay would."""
        for at, array in self._fixed:
            if leaves[at]._data is not array:
                return False
        for node, array in self.recording.written.values():
            if node._data is not array or node._readers:
                return False
        return self.recording.whole is not None

    def replay(
        self, batch: Any, resident: Resident | None, leaves: Sequence[Node]
    ) -> list[GPUValue] | None:
        """The kept values; or None, with no step taken, if memory has run short."""
        try:
            kept = [each._empty(order=each._order) for each in self.kept]
            for at, inbox in self.copied.items():
                inbox.put_if_changed(leaves[at]._data)
            if resident is None:
                for inbox, node in zip(self.inboxes, _batches.arrays_of(batch), strict=True):
                    inbox.put(node._data)
        except OutOfMemoryError:
            return None
        if whole := self.recording.whole:  # the pool may have taken its memory for those
            stream = _random.skip(self.words) if self.words else (0, 0)
            self.counters.load(stream, resident.place_of(batch) if resident else ())
            self.recording.replay(whole)
            self.counters.note_advance()
            return [own._assign(each) for own, each in zip(kept, self.kept, strict=True)]
        return None


class _Attempts:
    """The eager steps of one program, which make its kernels, plans and state."""

    def __init__(self) -> None:
        self.graph: _Graph | None = None
        self.is_hopeless = False
        # How many captures or graphs in a row have come to nothing.
        self.failures = 0
        # The leaves' arrays and the count of changes after the latest, and its exchange's notes.
        self.arrays: list[weakref.ref[Any]] = []
        self.changes = -1
        self.notes: Any = None


class Captures:
    """A model's graphs on one device. They share the memory of their intermediate results."""

    def __init__(self, device: Device, version: Version, say: Callable[[str], None]) -> None:
        self._device = device
        self._version = version
        self._say = weakref.WeakMethod(say)
        self._arena = Arena(device.pool)
        self._attempts: collections.OrderedDict[Any, _Attempts] = collections.OrderedDict()
        self._eager_steps = 0
        self._changes = self._version.changes

    def step(
        self,
        program: Program,
        batch: Any,
        leaves: Sequence[Node],
        model: Any,
        trains: bool,
        is_capturable: bool,
        whose: int,
    ) -> list[GPUValue]:
        """Take one step, and return its kept values. Graphs are kept apart by `whose`."""
        minimize, optimizer = (model.minimize, model.optimizer) if trains else (None, None)
        if self._changes != self._version.changes:
            self._changes = self._version.changes
            for each in self._attempts.values():
                each.graph = None  # it is of no more use, and may hold what has been replaced
        resident = self._resident_for(batch)
        phase = () if optimizer is None else optimizer._phase()
        exchange = current_exchange()
        sharing = exchange and (exchange.kind(), _random.share())
        gathering = resident and (batch.stride, resident.orders)
        key = program, whose, id(optimizer), phase, gathering, sharing
        attempts = self._attempts.get(key) or self._add(key)
        self._attempts.move_to_end(key)
        if phase is None:
            self._give_up(attempts, "has an optimiser of your own")
        is_warm = (
            attempts.changes == self._version.changes and is_capturable and not attempts.is_hopeless
        )
        if is_warm and (not minimize or not exchange or exchange.repeats(attempts.notes)):
            if attempts.graph is None:
                # A graph has their addresses and their settings.
                self._version.watch([config, *parts_of(model), *nodes_of(model), *leaves])
                self._capture(attempts, program, batch, resident, leaves, minimize)
            if attempts.graph and attempts.graph.fits(leaves):
                if (kept := attempts.graph.replay(batch, resident, leaves)) is not None:
                    self._eager_steps = attempts.failures = 0
                    return kept
                self._fail(attempts, _NO_ROOM)
        attempts.graph = resident = None  # the eager step may need their memory
        kept = self._run(program, batch, leaves, minimize)
        attempts.arrays = [weakref.ref(leaf._data) for leaf in leaves]
        attempts.changes, attempts.notes = self._version.changes, exchange and exchange.notes()
        self._eager_steps += not attempts.is_hopeless
        if self._eager_steps == _PATIENCE:
            self._tell("differs from batch to batch, in a shape, a number or a setting")
        return kept

    def _resident_for(self, batch: Any) -> Resident | None:
        return resident_for(batch, self._device) if type(batch) is Rows else None

    def _add(self, key: Any) -> _Attempts:
        if len(self._attempts) >= MOST_GRAPHS:
            self._attempts.popitem(last=False)
        return self._attempts.setdefault(key, _Attempts())

    def _fail(self, attempts: _Attempts, reason: str) -> None:
        attempts.failures += 1
        if attempts.failures >= _MOST_FAILURES:
            self._give_up(attempts, reason)

    def _give_up(self, attempts: _Attempts, reason: str) -> None:
        attempts.is_hopeless = True
        self._tell(reason)

    def _tell(self, reason: str) -> None:
        if say := self._say():
            say(reason)

    def _run(
        self, program: Program, batch: Any, leaves: Sequence[Node], minimize: Minimize
    ) -> list[GPUValue]:
        """An eager step, in the memory that the graphs use."""
        for leaf in leaves:
            leaf._on(leaf._device or self._device)
        with self._arena.running():
            kept = _step(program, self._inputs(batch), leaves, minimize, self._device)
            with self._arena.paused():
                kept = [each.copy() for each in kept]
        return kept

    def _inputs(self, batch: Any) -> list[Node]:
        with self._arena.paused():
            resident = self._resident_for(batch)
        if resident is not None:
            with contextlib.suppress(OutOfMemoryError):
                counters = Counters(self._device)
                counters.load((0, 0), resident.place_of(batch))
                return list(map(as_constant, resident.gathered(counters, batch.size)))
        return [as_constant(each._data) for each in _batches.arrays_of(batch)]

    def _capture(
        self,
        attempts: _Attempts,
        program: Program,
        batch: Any,
        resident: Resident | None,
        leaves: Sequence[Node],
        minimize: Minimize,
    ) -> None:
        """Give `attempts` a graph, if the step can have one now. It changes nothing else."""
        steady = [leaf._data is was() for leaf, was in zip(leaves, attempts.arrays, strict=True)]
        for leaf, is_steady in zip(leaves, steady, strict=True):
            if leaf._recorded:
                return self._give_up(attempts, "uses a result that was recorded before it began")
            if leaf._device not in (None, self._device):
                return self._give_up(attempts, "has weights on several GPUs")
            if leaf._changes and (not is_steady or (minimize and leaf._is_live and leaf._readers)):
                return None
        readers = [leaf._readers for leaf in leaves]
        try:
            graph = _Graph(self._device, leaves, steady)
            graph.capture(self._arena, program, batch, resident, leaves, minimize)
        except TraceError:
            pass  # there is state to make or to move, which an eager step will do
        except _CaptureError as error:
            self._give_up(attempts, str(error))
        except OutOfMemoryError:
            self._fail(attempts, _NO_ROOM)
        except CudaUnavailableError:
            raise  # as after a fork, where an eager step is no way out
        except CudaError as error:
            self._give_up(attempts, f"could not be captured ({error})")
        else:
            if attempts.changes == self._version.changes and graph.fits(leaves):
                attempts.graph = graph
            else:
                self._fail(attempts, "makes new state at each batch")
        finally:
            for leaf, count in zip(leaves, readers, strict=True):
                leaf._readers = count  # a step that was cut short has left its ops recorded
        return None


def _in_inbox(leaf: Node, inbox: Inbox) -> Node:
    node = as_constant(inbox.array)
    if is_weak(leaf):
        vars(node)["_is_weak"] = True
    return node


def _step(
    program: Program, inputs: list[Node], leaves: Sequence[Node], minimize: Minimize, device: Device
) -> list[GPUValue]:
    """It empties `inputs`, so that the backward pass can free them."""
    kept, loss = program.run(inputs, leaves)
    inputs.clear()
    arrays = [each._on(each._device or device) for each in kept]
    if minimize:
        minimize(loss)
    return arrays
