"""MNIST and Fashion-MNIST: their four IDX files, read from a folder or downloaded into it."""

import gzip
import hashlib
import http.client
import io
import os
import urllib.request
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from renom_like._paths import local_path
from renom_like.errors import FileFormatError
from renom_like.saving._atomic import replacing

Pair = tuple[np.ndarray, np.ndarray]
FILES = [
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]
# The largest of the files has 47 MB when it is unpacked.
_MOST_BYTES = 1 << 26


@dataclass(frozen=True)
class IdxSet:
    """`sha256` is of each of the `FILES` unpacked, since distributions pack them anew."""

    name: str
    source: str
    sha256: Sequence[str]
    # Where a system's package may have put the files.
    installed: Path | None = None

    def folder(self) -> Path:
        """That under RENOM_DATASETS; or else the system's, if it exists, or one in the cache."""
        if chosen := os.environ.get("RENOM_DATASETS"):
            return local_path(chosen) / self.name
        if self.installed is not None and self.installed.is_dir():
            return self.installed
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        return local_path(cache) / "renom_like" / "datasets" / self.name

    def load(self, folder: Path | None = None) -> tuple[Pair, Pair]:
        """The images (N, 28, 28) and labels (N,), as bytes, for training and for testing."""
        place = self.folder() if folder is None else local_path(folder)
        x, y, x_test, y_test = (self._read(name, place) for name in FILES)
        return (x, y), (x_test, y_test)

    def _read(self, name: str, folder: Path) -> np.ndarray:
        """An IDX file of bytes: the rank is in byte 3, then come the sizes, then the values."""
        data = self._fetch(name, folder)
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()

    def _fetch(self, name: str, folder: Path) -> bytes:
        packed = folder / f"{name}.gz"
        for path in (packed, folder / name):
            if path.exists():
                return self._verified(name, path.read_bytes(), path, " Delete it to download it.")
        url = f"{self.source}/{packed.name}"
        print(f"Downloading {url}")
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                content = response.read(_MOST_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"Could not download {url}: {error}. Put the file in {folder}.") from None
        data = self._verified(name, content, url)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(packed) as file:
            file.write(content)
        return data

    def _verified(self, name: str, content: bytes, origin: object, cure: str = "") -> bytes:
        """The unpacked file, if it is the right one."""
        data = content
        if content.startswith(b"\x1f\x8b"):
            try:
                with gzip.open(io.BytesIO(content)) as file:
                    data = file.read(_MOST_BYTES)
            except (OSError, EOFError, zlib.error):
                data = b""
        if hashlib.sha256(data).hexdigest() != self.sha256[FILES.index(name)]:
            raise FileFormatError(
                f"{origin} is damaged or is not {self.name}'s {name}: its checksum is wrong.{cure}"
            )
        return data


# By LeCun, Cortes and Burges, from the Common Visual Data Foundation's mirror.
MNIST = IdxSet(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist",
    (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
# By Xiao, Rasul and Vollgraf, of Zalando Research. Debian has it as dataset-fashion-mnist.
FASHION_MNIST = IdxSet(
    "fashion-mnist",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
    Path("/usr/share/datasets/fashion-mnist"),
)
