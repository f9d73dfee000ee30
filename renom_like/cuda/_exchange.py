"""Lends our memory to other libraries, through DLPack and the CUDA array interface."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like.cuda import _dlpack

# DLPack's kinds of device, its flags, and its codes and bits of each type.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
HOST = (CPU, 0)
READ_ONLY, IS_COPIED = 1, 2
ELEMENTS = _dtypes.ByType(
    {
        **{np.dtype(f"int{bits}"): (0, bits) for bits in (8, 16, 32, 64)},
        **{np.dtype(f"uint{bits}"): (1, bits) for bits in (8, 16, 32, 64)},
        **{np.dtype(f"float{bits}"): (2, bits) for bits in (16, 32, 64)},
        "bfloat16": (4, 16),
        _dtypes.BOOL: (6, 8),
    }
)
# What both protocols call CUDA's default stream, and what asks DLPack for no ordering.
_LEGACY_STREAM, _NO_STREAM = 1, -1

Pair = tuple[int, int]


class Exchangeable:
    """The part of GPUValue through which other libraries share its memory."""

    __slots__ = ()

    def __dlpack_device__(self: Any) -> Pair:
        return CUDA, self.device_id

    def __dlpack__(
        self: Any,
        *,
        stream: int | None = None,
        max_version: Pair | None = None,
        dl_device: Pair | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule. The consumer's `stream` is made to wait for our work; the host does not."""
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) == HOST:
            if copy is False:
                raise BufferError("An array on a GPU cannot be given to the host without a copy.")
            return _host_capsule(self.new_array(), max_version, IS_COPIED)
        _require_device(device, dl_device)
        stream = _LEGACY_STREAM if stream is None else checked_stream(stream, _NO_STREAM)
        copy = _is_copied(copy, self._strides)
        array = self.copy() if copy else self
        address = array._lend()
        if stream not in (_NO_STREAM, self._device.stream.address):
            self._device.stream.hold_back(stream)
        layout = ELEMENTS[array.dtype], array.shape, array._strides
        flags = IS_COPIED if copy else 0
        return _dlpack.capsule_of(array, address, device, *layout, _is_new(max_version), flags)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        """Version 3: the consumer waits for `stream`, and keeps this GPUValue alive.

        PyTorch ignores `stream` and may work on any of its own, so the host waits for ours first.
        """
        self._device.stream.synchronize()
        strides = tuple(stride * self.itemsize for stride in self._strides)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._lend(), False),
            "strides": None if self._is_dense() else strides,
            "stream": self._device.stream.address,
        }

    def _lend(self: Any) -> int:
        """The address, for a consumer.

        It may let go with work still queued, on any stream. The pool would not wait for that.
        """
        if not self.size:
            return 0
        self._lease.leave_pool()
        return self._ptr


def host_capsule(
    array: np.ndarray,
    *,
    stream: int | None = None,
    max_version: Pair | None = None,
    dl_device: Pair | None = None,
    copy: bool | None = None,
) -> object:
    """`__dlpack__` for a Node's ndarray. NumPy's own refuses bfloat16."""
    if stream not in (None, _NO_STREAM):
        raise ValueError(f"These values are on the host, which has no stream {stream}.")
    _require_device(HOST, dl_device)
    # A legacy capsule cannot say that memory is read-only, and a write to it could crash.
    if not array.flags.writeable and not _is_new(max_version):
        if copy is False:
            raise BufferError("Read-only memory can be shared only through DLPack 1.0 or later.")
        copy = True
    if _is_copied(copy, array.strides):
        return _host_capsule(array.copy("K"), max_version, IS_COPIED)
    return _host_capsule(array, max_version, READ_ONLY)


def _host_capsule(array: np.ndarray, max_version: Pair | None, flags: int) -> object:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    layout = ELEMENTS[array.dtype], array.shape, strides
    return _dlpack.capsule_of(array, array.ctypes.data, HOST, *layout, _is_new(max_version), flags)


def _is_copied(copy: bool | None, strides: tuple[int, ...]) -> bool:
    """PyTorch aborts the process on a negative stride, so such a view is shared only on demand."""
    return min(strides, default=0) < 0 if copy is None else copy


def _is_new(max_version: Pair | None) -> bool:
    """Whether the consumer reads versioned capsules."""
    return max_version is not None and max_version[0] >= 1


def _require_device(own: Pair, wanted: Pair | None) -> None:
    if wanted is not None and tuple(wanted) != own:
        raise BufferError(f"The values are on DLPack's device {own}, not {wanted}. Move them.")


def checked_stream(stream: int, *others: int) -> int:
    """A stream's handle, or one of `others`. Both protocols forbid 0 as ambiguous."""
    stream = operator.index(stream)
    if stream <= 0 and stream not in others:
        raise ValueError(f"{stream} names no stream. CUDA's default stream is {_LEGACY_STREAM}.")
    return stream
