"""Sums of flat arrays over GPUs: by NCCL, or by copies where that is missing or cannot start."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like.core._node import transferred
from renom_like.cuda import _constants as c
from renom_like.cuda import _driver, _loader, _nccl
from renom_like.cuda._copies import copies_arrive
from renom_like.cuda._device import Device, get_device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.distributed._group import Member
from renom_like.distributed._world import World
from renom_like.errors import CudaError, CudaUnavailableError

_TYPES = {_dtypes.FLOAT32: c.ncclFloat32, _dtypes.FLOAT64: c.ncclFloat64}
_NO_DIRECT_COPIES = "NCCL_P2P_DISABLE=1 in the environment has NCCL do without direct copies."

Summer = Callable[[Sequence[GPUValue]], None]


def _described(flat: GPUValue) -> tuple[int, int, int]:
    return flat._ptr, flat.size, _TYPES[flat.dtype]


def _with_room(device: Device) -> _driver.Context:
    """NCCL allocates for itself when it connects, and cannot ask the pool for what is unused."""
    device.pool.release()
    return device.context


def _try_sum(add_up: Summer, terms: Sequence[GPUValue], count: int) -> None:
    """Raise unless `add_up` makes `count` times each of `terms`, which all members have alike.

    NCCL connects at its first sum, so that is where it may fail.
    """
    expected = count * terms[0].new_array()
    add_up(terms)
    if not all(np.array_equal(each.new_array(), expected) for each in terms):
        raise CudaError("NCCL gave a wrong sum in a trial.", "NCCL")


def _trial_term(device: Device) -> GPUValue:
    return GPUValue._upload(device, np.arange(1, 1025, dtype=np.float32))


def _warn_of_nccl(problem: object, instead: str) -> None:
    text = f"Gradients are summed {instead}, which is slower, since NCCL cannot start. {problem}"
    warnings.warn(text, RuntimeWarning, stacklevel=1)


@functools.cache
def summer_for(device_ids: tuple[int, ...]) -> Summer:
    """A function that replaces one array on each of these GPUs by the sum of all."""
    try:
        return nccl_summer(device_ids)
    except CudaUnavailableError:
        pass  # one process does not need it installed
    except CudaError as error:
        _warn_of_nccl(error, "by copies")
    return sum_by_copies


@functools.cache
def nccl_summer(device_ids: tuple[int, ...]) -> Summer:
    """`summer_for` by NCCL, or a CudaError that says why not."""
    _loader.NCCL.load()
    devices = list(map(get_device, device_ids))
    is_direct = os.environ.get("NCCL_P2P_DISABLE") != "1"
    if is_direct and not all(itertools.starmap(copies_arrive, itertools.permutations(devices, 2))):
        raise CudaError(f"It would hang on these GPUs' direct copies. {_NO_DIRECT_COPIES}", "NCCL")
    ranks = _nccl.communicators(list(map(_with_room, devices)))

    def sum_by_nccl(arrays: Sequence[GPUValue]) -> None:
        _nccl.sum_together(ranks, [(each._device.stream, *_described(each)) for each in arrays])

    _try_sum(sum_by_nccl, list(map(_trial_term, devices)), len(devices))
    return sum_by_nccl


def sum_by_copies(arrays: Sequence[GPUValue]) -> None:
    """Add up a tree, and send the sum back down it, so that pairs of GPUs copy side by side."""
    strides = [1 << level for level in range((len(arrays) - 1).bit_length())]
    pairs = [
        (arrays[at - stride], arrays[at])
        for stride in strides
        for at in range(stride, len(arrays), 2 * stride)
    ]
    for parent, child in pairs:
        parent += transferred(child, parent._device)
    for parent, child in reversed(pairs):
        child.copy_from(parent)


class _StartError(Exception):
    """NCCL has failed to start on some rank."""


class GpuRank(Member):
    """A rank that sums by NCCL, on a stream of its own beside the backward pass.

    A host that waits for a GPU whose peer is gone would wait for ever, so a thread watches NCCL.
    """

    POLL_SECONDS = 0.1

    def __init__(self, world: World, device: Device) -> None:
        self.index, self.count = world.index, world.count
        self._world = world
        self._device = device
        self._stream = _driver.Stream(device.context)
        self._communicator: _nccl.Communicator | None = None
        # The ends of the sums that have not been seen to pass.
        self._unfinished: collections.deque[_driver.Event] = collections.deque()
        # Kept from the pool while this stream uses them, even if the backward pass fails.
        self._buckets: list[GPUValue] = []
        # If NCCL has failed to start on any rank: each bucket's copy on the host, which MPI sums.
        self._copies: list[np.ndarray] | None = None
        self._call_began: float | None = None
        self._lock = threading.Lock()
        self._is_exiting = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        atexit.register(self._stop_watching)

    def gather(self, topic: str, value: Any = None) -> list[Any]:
        return self._world.gather(topic, value)

    def start_sum(self, bucket: GPUValue) -> None:
        if self._communicator is None and self._copies is None:
            self._start()
        self._buckets.append(bucket)
        if self._copies is not None:
            self._copies.append(bucket.new_array())
            self._world.start_sum(self._copies[-1])
            return
        assert self._communicator is not None
        self._stream.wait(_driver.Event(self._device.stream))
        with self._watched(), self._lock:
            self._communicator.sum(self._stream, *_described(bucket))
        self._unfinished.append(_driver.Event(self._stream))

    def finish_sums(self) -> None:
        """This also makes it safe for the pool to hand the buckets out again."""
        self._device.stream.wait(_driver.Event(self._stream))
        if self._copies:
            self._world.finish_sums()
            for bucket, total in zip(self._buckets, self._copies, strict=True):
                bucket.copy_from(total)
            self._copies.clear()
        self._buckets.clear()

    def _start(self) -> None:
        """Start NCCL on every rank, or have them all sum on the host."""

        def meet() -> bytes:
            _loader.NCCL.load()
            return b"" if self.index else _nccl.unique_id()

        def join() -> None:
            context = _with_room(self._device)
            self._communicator = _nccl.Communicator(context, meeting, self.index, self.count)

        def add_up(terms: Sequence[GPUValue]) -> None:
            self.start_sum(terms[0])
            self.finish_sums()

        try:
            meeting = self._together(meet)[0]
            self._together(join)
            self._together(lambda: _try_sum(add_up, [_trial_term(self._device)], self.count))
        except _StartError as error:
            self._communicator, self._copies, self._buckets = None, [], []
            if self.index == 0:
                _warn_of_nccl(error, "through the host")

    def _together(self, stage: Callable[[], Any]) -> list[Any]:
        """Each rank's result of a stage of starting NCCL. If one has failed, all raise."""
        try:
            with self._watched():
                outcome = stage()
        except CudaError as error:
            outcome = _StartError(f"On rank {self.index}: {error}")
        outcomes = self.gather("is starting NCCL", outcome)
        for each in outcomes:
            if isinstance(each, _StartError):
                raise each
        return outcomes

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        """NCCL's calls wait for the peers while they connect."""
        try:
            self._call_began = time.monotonic()
            yield
        finally:
            self._call_began = None

    def _watch(self) -> None:
        progressed = time.monotonic()
        try:
            while not self._is_exiting.wait(self.POLL_SECONDS):
                if self._has_progressed():
                    progressed = time.monotonic()
                since = min(progressed, self._call_began or progressed)
                if time.monotonic() - since > self._world.timeout:
                    silence = self._world.describe_silence("is summing gradients")
                    raise CudaError(f"{silence} If no sum ever ends: {_NO_DIRECT_COPIES}")
        except CudaError as error:
            print(f"Rank {self.index} of {self.count} has failed: {error}", file=sys.stderr)
            # Aborting NCCL first would let the main thread go on, and save a half-made sum.
            self._world.abort()

    def _has_progressed(self) -> bool:
        """Whether a sum has ended, or none is running. It raises what NCCL has met."""
        has_progressed = not self._unfinished
        while self._unfinished and self._unfinished[0].has_passed():
            self._unfinished.popleft()
            has_progressed = True
        # One thread at a time may use a communicator.
        if (communicator := self._communicator) and self._lock.acquire(blocking=False):
            try:
                communicator.check()
            finally:
                self._lock.release()
        return has_progressed

    def _stop_watching(self) -> None:
        self._is_exiting.set()
        self._watcher.join()


@functools.cache
def gpu_rank(world: World, device_ids: tuple[int, ...]) -> GpuRank:
    """`device_ids` has the GPU of each rank. If one changes, all need a new communicator."""
    return GpuRank(world, get_device(device_ids[world.index]))
