"""Compiles CUDA C for a device, and keeps the results on disk."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from renom_like._paths import local_path
from renom_like.cuda import _nvrtc
from renom_like.errors import CudaUnavailableError

_DIGEST_SIZE = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """RENOM_CACHE_DIR, or renom_like in the user's cache folder."""
    if folder := os.environ.get("RENOM_CACHE_DIR"):
        return local_path(folder)
    return local_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "renom_like"


def _target(capability: int) -> str:
    """A cubin wherever possible: unlike PTX, it loads on drivers older than NVRTC."""
    known = _nvrtc.architectures()
    if capability in known:
        return f"sm_{capability}"
    older = [each for each in known if each < capability]
    if not older:
        raise CudaUnavailableError(
            f"NVRTC {_nvrtc.version()[0]} cannot compile for compute capability "
            f"{capability / 10}. Hide this GPU with CUDA_VISIBLE_DEVICES, or use CUDA 12.",
            "NVRTC",
        )
    return f"compute_{max(older)}"


def compile_source(source: str, name: str, capability: int) -> bytes:
    """The image of `source` that the driver loads on a device of that compute capability."""
    # Without -default-device, NVRTC takes a generic lambda for host code, and refuses it.
    options = [f"--gpu-architecture={_target(capability)}", "--std=c++17", "-default-device"]
    key = hashlib.sha256(repr((source, name, options, _nvrtc.version())).encode()).hexdigest()
    path = cache_folder() / "kernels" / key
    image = read_cached(path)
    if image is None:
        image = _nvrtc.Program(source, f"{name}.cu", options).image()
        write_cached(path, image)
    return image


def _digest(path: Path, image: bytes) -> bytes:
    """It covers the file's name too, so that a whole file in the wrong place is refused."""
    return hashlib.sha256(path.name.encode() + image).digest()


def read_cached(path: Path) -> bytes | None:
    """The cached image, unless it is missing or damaged: the driver would not check it."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, image = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return image if digest == _digest(path, image) else None


def write_cached(path: Path, image: bytes) -> None:
    """Store the image in one step. A cache that cannot be written costs only time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_digest(path, image) + image)
            draft.replace(path)
