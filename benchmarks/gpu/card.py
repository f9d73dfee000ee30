"""Asks the driver itself about the first GPU, so that no contender reports on itself."""

import ctypes
import functools
from typing import Any


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise OSError(f"{name} gave the status {status}")


@functools.cache
def _context() -> ctypes.c_void_p:
    """The primary one, which every contender uses, so asking takes no further memory."""
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    return context


def description() -> str:
    _context()
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    _call("cuDeviceGetName", name, len(name), 0)
    _call("cuDriverGetVersion", ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    return f"{name.value.decode()}, with a driver for CUDA {major}.{minor}"


def used_bytes() -> int:
    """By all processes."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _call("cuCtxSetCurrent", _context())
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value
