"""Nodes over the memory of other libraries' arrays."""

from __future__ import annotations

import math
import types
from typing import Any

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like.core._arrays import Array, copied
from renom_like.core._node import Node, array_of
from renom_like.cuda import _dlpack, _driver, _exchange
from renom_like.cuda._device import Device, get_device
from renom_like.cuda._switches import current_device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import CudaError

# The third number is the lanes of a vector type.
_DTYPES = {(*element, 1): dtype for dtype, element in _exchange.ELEMENTS.items()}


def from_dlpack(x: Any, *, copy: bool | None = None) -> Node:
    """A Node with the memory, type and device of an array that has `__dlpack__`, or of a capsule.

    Our work on it waits for the producer's. A GPUValue cannot be read-only, so read-only GPU
    memory is copied, which `copy=False` forbids. With `copy=True` nothing is shared.
    """
    if isinstance(x, Node | GPUValue):
        array = array_of(x, copy_variable=False)
        if isinstance(x, Node) and isinstance(array, GPUValue) and not copy:
            array = x._shared()
        return _node(array, copy)
    if not hasattr(x, "__dlpack__") and type(x).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack takes an array with __dlpack__, not {type(x).__name__}.")
    is_capsule = not hasattr(x, "__dlpack__")
    claim = _dlpack.Claim(x if is_capsule else _capsule_from(x, copy))
    if claim.element not in _DTYPES:
        raise TypeError(
            "Arrays hold floats, integers or bools, but this has DLPack's code, bits and lanes "
            f"{claim.element}. Convert it first."
        )
    dtype = _dtypes.named(_DTYPES[claim.element])
    read_only = bool(claim.flags & _exchange.READ_ONLY)
    strides = claim.strides or _layout.dense_strides(claim.shape)
    layout = claim.address, dtype, claim.shape, tuple(each * dtype.itemsize for each in strides)
    device = _device_at(*claim.device)
    if device is None:
        return _node(_on_host(claim, *layout, read_only), copy)
    if is_capsule:  # nobody has told its producer of our stream
        device.context.synchronize()
    return _node(_on_gpu(device, claim, *layout), copy, read_only)


def from_cuda_array_interface(x: Any, *, copy: bool | None = None) -> Node:
    """`from_dlpack` for an array with `__cuda_array_interface__`, whose stream it waits for."""
    interface = getattr(x, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"This {type(x).__name__} has no __cuda_array_interface__. Is it on a GPU?")
    if isinstance(x, Node | GPUValue):
        return from_dlpack(x, copy=copy)
    if interface["version"] > 3 or interface.get("mask") is not None:
        raise BufferError("The CUDA array interface is read up to version 3, and without a mask.")
    typestr, shape = interface["typestr"], _layout.as_shape(interface["shape"])
    dtype = _dtypes.named("bfloat16" if typestr == "<V2" else typestr)
    if dtype not in _exchange.ELEMENTS and not _dtypes.is_bfloat16(dtype):
        raise TypeError(f"Arrays hold little-endian floats, integers or bools, not {dtype}.")
    address, read_only = interface["data"]
    device = _device_holding(address) if math.prod(shape) else current_device()
    if (stream := interface.get("stream")) is not None:
        device.context.synchronize_foreign(_exchange.checked_stream(stream))
    elif interface["version"] < 3:  # PyTorch's, which cannot name its stream
        device.context.synchronize()
    dense = (stride * dtype.itemsize for stride in _layout.dense_strides(shape))
    strides = tuple(interface.get("strides") or dense)
    return _node(_on_gpu(device, x, address, dtype, shape, strides), copy, read_only)


def _capsule_from(x: Any, copy: bool | None) -> Any:
    device = _device_at(*x.__dlpack_device__())
    stream = {}
    if device is not None:
        device.context.enter()  # PyTorch lends a tensor only while its GPU is the current one
        stream["stream"] = device.stream.address
    try:
        return x.__dlpack__(**stream, max_version=(1, 0), copy=False if copy is False else None)
    except TypeError:  # a producer from before DLPack 1.0
        return x.__dlpack__(**stream)


def _device_at(kind: int, index: int) -> Device | None:
    if kind in (_exchange.CPU, _exchange.CUDA_HOST):
        return None
    if kind not in (_exchange.CUDA, _exchange.CUDA_MANAGED):
        raise BufferError(f"The array is on DLPack's device type {int(kind)}: not the CPU or CUDA.")
    return get_device(index)


def _device_holding(address: int) -> Device:
    context = current_device().context
    try:
        return get_device(context.device_of(address))
    except CudaError as error:
        raise BufferError(f"The array's address, {address:#x}, is not on a GPU. {error}") from None


def _node(array: Array, copy: bool | None, must_copy: bool = False) -> Node:
    if must_copy and copy is False:
        raise BufferError("The GPU memory is read-only, so it cannot be taken without a copy.")
    return Node._of(copied(array) if copy or must_copy else array)


def _require_aligned(address: int, dtype: np.dtype, strides: Shape) -> None:
    if any(each % dtype.itemsize for each in (address, *strides)):
        raise BufferError(f"The array's address or strides are not aligned for {dtype}. Copy it.")


def _on_host(
    owner: Any, address: int, dtype: np.dtype, shape: Shape, strides: Shape, read_only: bool
) -> np.ndarray:
    if not math.prod(shape):
        return np.empty(shape, dtype)
    _require_aligned(address, dtype, strides)
    interface = {
        "version": 3,
        "shape": shape,
        "typestr": f"u{dtype.itemsize}",
        "data": (address, read_only),
        "strides": strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def _on_gpu(
    device: Device, owner: Any, address: int, dtype: np.dtype, shape: Shape, strides: Shape
) -> GPUValue:
    if not math.prod(shape):
        return GPUValue._allocate(device, shape, dtype)
    _require_aligned(address, dtype, strides)
    origin = GPUValue._allocate(device, (0,), dtype)
    origin._lease = _driver.Lease(_driver.ForeignMemory(device.context, address, owner), None)
    origin._ptr = address
    return origin._view(shape, tuple(stride // dtype.itemsize for stride in strides))
