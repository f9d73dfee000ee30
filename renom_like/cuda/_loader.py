"""Finds NVIDIA's libraries at first use, and turns their statuses into exceptions."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from renom_like import _extras
from renom_like.cuda import _constants as c
from renom_like.errors import CudaError, CudaUnavailableError, OutOfMemoryError

MAJORS = (13, 12)
DRIVER_NEEDED = {12: 525, 13: 580}
INSTALL_DRIVER = "Install NVIDIA's driver; in a container, start it with access to the GPUs."


def install_advice(major: int | None = None) -> str:
    """How to get the libraries: those of `major`, of an installed PyTorch, or else of the driver.

    PyTorch's wheels bring cuDNN and NCCL, which those of the other CUDA would overwrite.
    """
    pytorch_major, pytorch = _pytorch()
    major = major or min(pytorch_major or MAJORS[0], _driver_major())
    # Named in the command, PyTorch keeps pip to the versions that it needs.
    return _extras.advice(f"cuda{major}", *[pytorch] * (major == pytorch_major))


def _pytorch() -> tuple[int | None, str]:
    """The CUDA major whose cuDNN an installed PyTorch requires, and that PyTorch for pip."""
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        torch = metadata.distribution("torch")
        for major in MAJORS:
            if any(each.startswith(f"nvidia-cudnn-cu{major}") for each in torch.requires or ()):
                return major, f"torch=={torch.version}"
    return None, ""


def _driver_major() -> int:
    """The newest of `MAJORS` that the driver runs. With no driver yet, a new one is expected."""
    version = ctypes.c_int(1000 * MAJORS[0])
    with contextlib.suppress(CudaUnavailableError):
        DRIVER.load().cuDriverGetVersion(ctypes.byref(version))
    return MAJORS[0] if version.value >= 1000 * MAJORS[0] else MAJORS[-1]


def installed_files(wheel: str) -> list[Path]:
    """The files of an installed wheel; none if it is not installed."""
    from importlib import metadata  # slow to import, and not needed without a GPU

    try:
        return [Path(str(file.locate())) for file in metadata.files(wheel) or ()]
    except metadata.PackageNotFoundError:
        return []


@functools.cache
def wheel_majors() -> list[int]:
    """The CUDA majors whose cuDNN wheel is installed.

    The other wheels of CUDA 12 and 13 can be installed side by side, and cuda-pathfinder would
    mix them. There can be only one cuDNN, so it decides which of them are used.
    """
    return [major for major in MAJORS if installed_files(f"nvidia-cudnn-cu{major}")]


@functools.cache
def _system_majors() -> list[int]:
    """The same for a cuDNN that came with the system or with conda."""
    from cuda.pathfinder import load_nvidia_dynamic_lib  # slow to import

    try:
        cudnn = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)
        return [cudnn.cudnnGetCudartVersion() // 1000]
    except (RuntimeError, OSError):
        return []


def _already_loaded(soname: str) -> str | None:
    """The file of a library that this process has open. Its name would lead to no other."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as mappings:
        for line in mappings:
            path = line.rstrip("\n").split(maxsplit=5)[-1]
            if f"{os.path.basename(path)}.".startswith(f"{soname}.") and os.path.exists(path):
                return path
    return None


class Library:
    """One shared library. The bindings call `address` and `fail` (see _binding.h)."""

    # The address of the bindings' `Gate`, which the first of them makes.
    gate: int | None = None

    def __init__(
        self,
        title: str,
        name: str,
        soname: str,
        wheels: dict[int, str],
        needs: tuple["Library", ...] = (),
        out_of_memory: int | None = None,
    ) -> None:
        self.title = title
        self.origin = ""
        # Set by the binding: a status's name, and whatever else the library can say about it.
        self.describe: Callable[[int], tuple[str, str]] = lambda code: ("", "")
        self._name = name
        self._soname = soname
        self._wheels = wheels
        self._needs = needs
        self._out_of_memory = out_of_memory
        self._loaded: ctypes.CDLL | None = None

    def load(self) -> ctypes.CDLL:
        """Open the library, or raise with the places tried and what to install."""
        if self._loaded is None:
            for needed in self._needs:
                needed.load()
            path, source = self._find()
            try:
                self._loaded = _open(path)
            except OSError as error:
                raise self._missing(f"{self.title} could not be loaded: {error}.") from None
            self.origin = f"{path} ({source})"
        return self._loaded

    def address(self, symbol: str) -> int:
        """Where a function is."""
        loaded = self.load()
        try:
            return ctypes.cast(loaded[symbol], ctypes.c_void_p).value or 0
        except AttributeError:
            raise self._missing(f"{self.origin} is too old: it has no {symbol}.") from None

    def fail(self, call: str, code: int) -> NoReturn:
        """Raise the exception for a status other than success."""
        status, detail = self.describe(code)
        message = f"{self.title}: {call} failed with {status or 'status'} ({code})"
        kind = OutOfMemoryError if code == self._out_of_memory else CudaError
        raise kind(f"{message}: {detail}" if detail else message, self.title, call, status, code)

    def _find(self) -> tuple[str, str]:
        """The file to open, and how it was found."""
        majors = wheel_majors() if self._wheels else []
        sonames = [self._soname.format(major) for major in (*majors, *MAJORS)]
        folder = os.environ.get("RENOM_CUDA_LIBRARY_PATH")
        for soname in sonames:
            if folder and Path(folder, soname).exists():
                return str(Path(folder, soname).absolute()), "RENOM_CUDA_LIBRARY_PATH"
        if not self._wheels:
            return self._soname, "the system's loader"
        for major in majors:
            if path := _already_loaded(self._soname.format(major)):
                return path, "already loaded"
            for file in installed_files(self._wheels[major]):
                if file.name == self._soname.format(major) and file.exists():
                    return str(file), f"the {self._wheels[major]} wheel"
        for major in majors or _system_majors():
            with contextlib.suppress(OSError):
                soname = self._soname.format(major)
                ctypes.CDLL(soname)
                return _already_loaded(soname) or soname, "the system's loader"
        return self._search_system(folder)

    def _search_system(self, folder: str | None) -> tuple[str, str]:
        from cuda.pathfinder import load_nvidia_dynamic_lib  # slow to import

        try:
            found = load_nvidia_dynamic_lib(self._name)
        except (RuntimeError, OSError) as error:
            raise self._missing(
                f"{self.title} was not found in RENOM_CUDA_LIBRARY_PATH ({folder or 'not set'}), "
                "the installed wheels, the conda environment, the system's library path or "
                "CUDA_HOME."
            ) from error
        return str(found.abs_path), found.found_via

    def _missing(self, cause: str) -> CudaUnavailableError:
        cure = INSTALL_DRIVER
        if self._wheels:
            majors = wheel_majors()
            cure = install_advice(majors[0] if len(majors) == 1 else None)
        return CudaUnavailableError(f"{cause} {cure}", self.title)


def _open(path: str) -> ctypes.CDLL:
    # NVRTC 13.0 does not look beside itself for its builtins, but uses them once they are open.
    if Path(path).name.startswith("libnvrtc.so"):
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
    # cuDNN opens its parts by name, and would take those of another cuDNN on LD_LIBRARY_PATH.
    if Path(path).name.startswith("libcudnn.so"):
        parts = Path(path).parent.glob("libcudnn_*.so.9")
        for part in sorted(
            parts, key=lambda each: ("graph" not in each.name, "ops" not in each.name)
        ):
            with contextlib.suppress(OSError):  # it says so itself if it needs this one
                ctypes.CDLL(_already_loaded(part.name) or str(part))
    return ctypes.CDLL(path)


def _wheels(name: str) -> dict[int, str]:
    return {12: f"nvidia-{name}-cu12", 13: f"nvidia-{name}"}


DRIVER = Library("The CUDA driver", "cuda", "libcuda.so.1", {}, (), c.CUDA_ERROR_OUT_OF_MEMORY)
NVRTC = Library("NVRTC", "nvrtc", "libnvrtc.so.{}", _wheels("cuda-nvrtc"))
CUBLAS_LT = Library(
    "cuBLASLt", "cublasLt", "libcublasLt.so.{}", _wheels("cublas"), (), c.CUBLAS_STATUS_ALLOC_FAILED
)
CUBLAS = Library(
    "cuBLAS",
    "cublas",
    "libcublas.so.{}",
    _wheels("cublas"),
    (CUBLAS_LT,),
    c.CUBLAS_STATUS_ALLOC_FAILED,
)
CURAND = Library(
    "cuRAND", "curand", "libcurand.so.10", _wheels("curand"), (), c.CURAND_STATUS_ALLOCATION_FAILED
)
# cuDNN opens these two by name when it plans, and aborts the process if it cannot.
CUDNN = Library(
    "cuDNN",
    "cudnn",
    "libcudnn.so.9",
    {major: f"nvidia-cudnn-cu{major}" for major in MAJORS},
    (CUBLAS_LT, NVRTC),
    c.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
)
NCCL = Library("NCCL", "nccl", "libnccl.so.2", {n: f"nvidia-nccl-cu{n}" for n in MAJORS})
