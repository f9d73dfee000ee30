"""Finds out whether this machine can run CUDA, and if not, why."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from renom_like.cuda import _constants as c
from renom_like.cuda import _cublas, _cublaslt, _cudnn, _curand, _driver, _loader, _nvrtc
from renom_like.errors import CudaError, CudaUnavailableError

VERSIONS: dict[_loader.Library, Callable[[], tuple[int, ...]]] = {
    _loader.NVRTC: _nvrtc.version,
    _loader.CUBLAS: _cublas.version,
    _loader.CUBLAS_LT: _cublaslt.version,
    _loader.CURAND: _curand.version,
    _loader.CUDNN: _cudnn.version,
}


class Findings(NamedTuple):
    """`problem` is empty if CUDA works. `has_gpu` says whether the problem is news to the user."""

    devices: int
    problem: str
    has_gpu: bool


def capability(device_id: int) -> int:
    """A device's compute capability, such as 90."""
    major = _driver.device_attribute(device_id, c.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    minor = _driver.device_attribute(device_id, c.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    return 10 * major + minor


def _start_again(newest: int) -> str:
    """The cure for libraries of the wrong CUDA. CUDA 13 starts at compute capability 7.5."""
    return (
        "Uninstall nvidia-cudnn-cu12, nvidia-cudnn-cu13, nvidia-nccl-cu12 and nvidia-nccl-cu13, "
        f"which overwrite each other. {_loader.install_advice(12 if newest < 75 else None)}"
    )


def mismatch(devices: int) -> str:
    """What keeps the libraries, the driver and the devices from working together, if anything."""
    majors = {
        "NVRTC": _nvrtc.version()[0],
        "cuBLAS": _cublas.version()[0],
        "cuBLASLt": _cublaslt.version()[0],
        "cuDNN": _cudnn.cuda_major(),
    }
    major = majors["cuDNN"]
    newest = max(capability(device_id) for device_id in range(devices))
    if len(set(majors.values())) > 1:
        found = ", ".join(f"{name} is for CUDA {each}" for name, each in majors.items())
        return f"The CUDA libraries do not fit together: {found}. {_start_again(newest)}"
    supported = _driver.version()
    if supported[0] < major:
        cure = f"Update NVIDIA's driver to {_loader.DRIVER_NEEDED[major]} or newer."
        cure += f" Or go back to CUDA 12. {_start_again(newest)}" * (major > 12)
        return (
            f"The driver supports CUDA {supported[0]}.{supported[1]}, but the libraries are for "
            f"CUDA {major}. {cure}"
        )
    if newest < min(_nvrtc.architectures()):
        cure = f" Go back to CUDA 12. {_start_again(newest)}" * (major > 12)
        return f"CUDA {major} does not support a GPU of compute capability {newest / 10}.{cure}"
    if newest < 75 and _cudnn.version() >= (9, 11):
        return (
            f"cuDNN 9.11 and later do not support a GPU of compute capability {newest / 10}. "
            'Run: pip install "nvidia-cudnn-cu12==9.10.2.21"'
        )
    return ""


@functools.cache
def probe() -> Findings:
    """Start the driver and load the libraries, once."""
    try:
        _loader.DRIVER.load()
    except CudaUnavailableError as error:
        return Findings(0, str(error), has_gpu=False)
    no_gpu = "The CUDA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    try:
        devices = _driver.start()
    except CudaError as error:
        if error.code in (c.CUDA_ERROR_NO_DEVICE, c.CUDA_ERROR_STUB_LIBRARY):
            return Findings(0, no_gpu, has_gpu=False)
        cure = "Check that nvidia-smi runs; after a driver update, restart the machine."
        if error.code == c.CUDA_ERROR_NOT_INITIALIZED:
            cure += ' In a forked worker, use multiprocessing.get_context("spawn") instead.'
        return Findings(0, f"{error}. {cure}", has_gpu=True)
    if not devices:
        return Findings(0, no_gpu, has_gpu=False)
    try:
        for library in VERSIONS:
            library.load()
        return Findings(devices, mismatch(devices), has_gpu=True)
    except CudaError as error:
        return Findings(devices, str(error), has_gpu=True)
