"""A GPU: its context, its streams, its memory and the libraries' handles on it."""

import functools
import operator
import os
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from renom_like.cuda import _cublas, _cudnn, _curand, _driver
from renom_like.cuda._memory import Pool, Staging
from renom_like.cuda._probe import capability, probe
from renom_like.errors import _BY_CODE, CudaError, CudaUnavailableError, LabelError

T = TypeVar("T")

# The `LabelFault` of prelude.cuh.
_LABEL_FAULT = np.dtype([("raised", np.uint64), ("label", np.float64), ("classes", np.int64)])


class Device:
    """Work goes on `stream`. Hold `lock` while using a library's handle."""

    def __init__(self, device_id: int) -> None:
        self.id = device_id
        self.capability = capability(device_id)
        self.context = _driver.Context(device_id)
        self.stream = _driver.Stream(self.context)
        self.pool = Pool(self.context, device_id)
        self.lock = threading.RLock()
        self._staging = Staging(self.context, self.stream)
        self._copying: tuple[_driver.Stream, Staging] | None = None
        self._may_have_fault = False

    def _make_handle(self, make: Callable[[], T]) -> T:
        # Short of memory, the libraries say that they are not initialized, or give an inner error.
        return self.pool.retrying(make, signs=CudaError)

    @functools.cached_property
    def cublas(self) -> _cublas.Handle:
        # The sizes that NVIDIA recommends, from Hopper on and before it.
        size = (32 if self.capability >= 90 else 4) << 20
        workspace = self.pool.allocate(size)
        return self._make_handle(lambda: _cublas.Handle(self.stream, workspace, size))

    @functools.cached_property
    def cudnn(self) -> _cudnn.Handle:
        return self._make_handle(lambda: _cudnn.Handle(self.stream))

    @functools.cached_property
    def curand(self) -> _curand.Generator:
        return self._make_handle(lambda: _curand.Generator(self.stream))

    @functools.cached_property
    def label_fault(self) -> _driver.Lease:
        """Where a kernel notes a bad label. Call `watch_label_fault` after launching one."""
        fault = self.pool.allocate(_LABEL_FAULT.itemsize)
        self.stream.clear(fault.address, _LABEL_FAULT.itemsize)
        return fault

    def watch_label_fault(self) -> None:
        """Have the next wait for this device look at `label_fault`."""
        self._may_have_fault = "label_fault" in vars(self)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Queue a copy of a C-ordered array."""
        with self.lock:
            if not self.context.is_capturing:
                self._staging.upload(address, _bytes_of(array))
                return
            # Each replay reads the host's bytes again, so they need memory that is never reused.
            pinned = _driver.PinnedMemory(self.context, array.nbytes)
            pinned.write(0, _bytes_of(array))
            self.context.hold(pinned)
            self.stream.upload(address, pinned, 0, array.nbytes)

    def upload_beside(self, address: int, array: np.ndarray, after: _driver.Event) -> None:
        """`upload` on the copy stream: it waits only for `after`, and later work waits for it."""
        with self.lock:
            if self._copying is None:
                stream = _driver.Stream(self.context)
                self._copying = stream, Staging(self.context, stream)
            stream, staging = self._copying
            stream.wait(after)
            try:
                staging.upload(address, _bytes_of(array))
            finally:
                self.stream.wait(_driver.Event(stream))

    def download(self, array: np.ndarray, address: int) -> None:
        """Fill a C-ordered array, waiting for all earlier work."""
        self.stream.download(_bytes_of(array), address)
        self._raise_label_fault()

    def synchronize(self) -> None:
        """Wait for all earlier work."""
        self.stream.synchronize()
        self._raise_label_fault()

    def release_memory(self) -> None:
        """Give cached device memory and pinned memory back to the driver."""
        self.pool.release()
        with self.lock:
            self._staging.release()
            if self._copying:
                self._copying[1].release()

    def _raise_label_fault(self) -> None:
        if not self._may_have_fault:
            return
        with self.lock:
            self._may_have_fault = False
            fault = np.empty((), _LABEL_FAULT)
            self.stream.download(_bytes_of(fault), self.label_fault.address)
            if fault["raised"]:
                self.stream.clear(self.label_fault.address, fault.nbytes)
                raise _error_for(float(fault["label"]), int(fault["classes"]))


def _error_for(value: float, limit: int) -> Exception:
    """`limit` is a label's number of classes, -1 - size for an index, or a range's code."""
    if limit in _BY_CODE:
        return _BY_CODE[limit](value, ", met earlier on the GPU,")
    if limit >= 0:
        return LabelError._of(value, limit, ", met earlier on the GPU,")
    return IndexError(
        f"The index {int(value) if value.is_integer() else value}, met earlier on the GPU, is out "
        f"of bounds for an axis of size {-1 - limit}, or is not a whole number."
    )


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, copy=False).view(np.uint8)


_lock = threading.Lock()
devices_in_use: dict[int, Device] = {}


def checked_device_id(device_id: int) -> int:
    """`device_id`, if CUDA works and there is such a device."""
    findings = probe()
    if findings.problem:
        raise CudaUnavailableError(findings.problem)
    if not 0 <= operator.index(device_id) < findings.devices:
        raise ValueError(f"There is no GPU {device_id}: ids go from 0 to {findings.devices - 1}.")
    return int(device_id)


def get_device(device_id: int) -> Device:
    """The device of that id, set up at first use."""
    if device_id not in devices_in_use:
        device_id = checked_device_id(device_id)
        with _lock:
            if device_id not in devices_in_use:
                devices_in_use[device_id] = Device(device_id)
    return devices_in_use[device_id]


def _renew_locks() -> None:
    """A forked child must reach the error about forking, not wait for a thread that it lacks."""
    global _lock
    _lock = threading.Lock()
    for device in devices_in_use.values():
        device.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
