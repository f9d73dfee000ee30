"""The versions and origins of all that the GPU path rests on."""

import os
import platform
import sys
from collections.abc import Callable, Iterator

import numpy as np

import renom_like as rm
from renom_like.cuda import _driver, _loader, _nccl
from renom_like.cuda._compiler import cache_folder
from renom_like.cuda._memory import describe_bytes
from renom_like.cuda._probe import VERSIONS
from renom_like.errors import CudaError

_VARIABLES = ("RENOM_", "NCCL_", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "LD_LIBRARY_PATH")


def describe_environment() -> Iterator[tuple[str, str]]:
    """Pairs of a subject and its state. What is missing comes with its cure."""
    yield "renom_like", f"{rm.__version__}, {os.path.dirname(rm.__file__)}"
    yield "Python", f"{sys.version.split()[0]}, NumPy {np.__version__}, {platform.platform()}"
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith(_VARIABLES)]
    yield "Variables", " ".join(settings) or "none of ours is set"
    yield "Kernel cache", str(cache_folder())
    yield "Driver", _library(_loader.DRIVER, _driver.version, "for CUDA ")
    for device_id in range(rm.cuGetDeviceCount()):
        yield f"GPU {device_id}", _device(device_id)
    for library, version in VERSIONS.items():
        yield library.title, _library(library, version)
    yield "NCCL", _library(_loader.NCCL, _nccl.version)


def _library(
    library: _loader.Library, version: Callable[[], tuple[int, ...]], prefix: str = ""
) -> str:
    try:
        return f"{prefix}{'.'.join(map(str, version()))}, {library.origin}"
    except CudaError as error:
        return f"MISSING  {error}"


def _device(device_id: int) -> str:
    try:
        found = rm.cuGetDeviceProperty(device_id)
    except CudaError as error:
        return f"FAILED  {error}"
    memory = describe_bytes(found["totalGlobalMem"])
    return f"{found['name']}, compute capability {found['major']}.{found['minor']}, {memory}"
