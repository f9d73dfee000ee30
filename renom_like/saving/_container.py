"""The safetensors file: a JSON header, then the arrays' bytes, under one checksum.

We read and write it ourselves, one array at a time. That bounds memory, checks every size before
anything is allocated, and sums the bytes as they pass.
"""

import json
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from renom_like import _dtypes
from renom_like.errors import FileFormatError

# Each adds to the one before it. The last is written.
VERSIONS = ("1", "1.1")
MOST_HEADER_BYTES = 64 << 20

_TYPES = {"BOOL": _dtypes.BOOL, "BF16": "bfloat16"} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_TYPE_NAMES = _dtypes.ByType({dtype: name for name, dtype in _TYPES.items()})
# The header always starts like this, so the checksum has a fixed place.
_OPENING = b'{"__metadata__":{"format":"renom_like","crc32":"'
_BLANK = b"00000000"
_CHECKSUM = slice(8 + len(_OPENING), 8 + len(_OPENING) + len(_BLANK))
# Each piece is summed while it is still in the processor's cache.
_PIECE = 1 << 19


def _bytes_of(array: np.ndarray) -> memoryview:
    return memoryview(array.reshape(-1).view(np.uint8).data)


def header_for(description: Any, arrays: Mapping[str, Any]) -> tuple[bytes, list[Any]]:
    """The start of the file, and the arrays in their order there."""
    text = json.dumps(description, allow_nan=False, separators=(",", ":"))
    metadata = {"format": "renom_like", "crc32": _BLANK.decode(), "version": VERSIONS[-1]}
    entries: dict[str, Any] = {"__metadata__": metadata | {"description": text}}
    # With the widest types first, every array is aligned.
    names, end = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize), 0
    for name in names:
        array = arrays[name]
        offsets = [end, end := end + array.size * array.dtype.itemsize]
        kind = _TYPE_NAMES[array.dtype]
        entries[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MOST_HEADER_BYTES:
        raise ValueError(
            f"The model's description has {len(header):,} bytes, and the limit is "
            f"{MOST_HEADER_BYTES:,}. Pass large constructor arguments as arrays, not as lists."
        )
    return len(header).to_bytes(8, "little") + header, [arrays[name] for name in names]


def write(file: BinaryIO, description: Any, arrays: Mapping[str, Any]) -> None:
    """`arrays` are ndarrays or GPUValues."""
    header, ordered = header_for(description, arrays)
    file.write(header)
    checksum = zlib.crc32(header)
    for array in ordered:
        data = _bytes_of(np.ascontiguousarray(array))
        for start in range(0, len(data), _PIECE):
            checksum = zlib.crc32(data[start : start + _PIECE], checksum)
            file.write(data[start : start + _PIECE])
    file.seek(_CHECKSUM.start)
    file.write(b"%08x" % checksum)


def read(file: BinaryIO) -> tuple[Any, dict[str, np.ndarray]]:
    """The description and the arrays. Nothing in them is acted on before the checksum holds."""
    size = os.fstat(file.fileno()).st_size
    header = bytearray(file.read(_CHECKSUM.stop))
    if header[8 : _CHECKSUM.start] != _OPENING:
        raise FileFormatError(_what_it_is(bytes(header)))
    length = int.from_bytes(header[:8], "little")
    if not len(header) - 8 <= length <= min(size - 8, MOST_HEADER_BYTES):
        raise FileFormatError(
            f"It is damaged or cut short: it claims a header of {length:,} bytes, but has "
            f"{size:,} in all, and the limit is {MOST_HEADER_BYTES:,}."
        )
    header += file.read(8 + length - len(header))
    claimed, header[_CHECKSUM] = bytes(header[_CHECKSUM]), _BLANK
    entries = json.loads(header[8:])
    metadata = entries.pop("__metadata__")
    if metadata["version"] not in VERSIONS:
        raise FileFormatError(
            f"It has format version {metadata['version']}, and this release reads up to "
            f"{VERSIONS[-1]}. Update renom_like, unless the file is damaged."
        )
    arrays, checksum = {}, zlib.crc32(header)
    for name, shape, dtype in _checked_layout(entries, size - len(header)):
        arrays[name] = np.empty(shape, dtype)
        data = _bytes_of(arrays[name])
        for start in range(0, len(data), _PIECE):
            file.readinto(data[start : start + _PIECE])  # type: ignore[attr-defined]
            checksum = zlib.crc32(data[start : start + _PIECE], checksum)
    if claimed != b"%08x" % checksum:
        raise FileFormatError("It is damaged: its checksum does not match its contents.")
    return json.loads(metadata["description"]) | {"version": metadata["version"]}, arrays


def _checked_layout(entries: dict[str, Any], size: int) -> list[tuple[str, Any, np.dtype]]:
    """The arrays in their order, if they fill the `size` bytes after the header exactly."""
    layout, end = [], 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        shape, dtype = entry["shape"], _dtypes.named(_TYPES[entry["dtype"]])
        if len(shape) > 64 or not all(type(n) is int and n >= 0 for n in shape):
            raise FileFormatError(f"It is damaged: {name} has no valid shape.")
        if entry["data_offsets"] != [end, end := end + math.prod(shape) * dtype.itemsize]:
            raise FileFormatError(f"It is damaged: {name} is not where the header puts it.")
        layout.append((name, shape, dtype))
    if end != size:
        raise FileFormatError(
            f"It is damaged or cut short: it claims {end:,} bytes of arrays, but holds {size:,}."
        )
    return layout


def _what_it_is(start: bytes) -> str:
    if len(start) < _CHECKSUM.stop:
        return f"It has only {len(start)} bytes, so it is cut short or is no saved model."
    if start[8:9] == b"{":
        return "It is a safetensors file that renom_like did not write, or its start is damaged."
    if start[:1] == b"\x80" or start[:2] == b"PK":
        return (
            "It looks like a pickle or a zip archive. Those can run code, so they are refused. To "
            "bring a model over from Keras, call get_weights there and set_weights here."
        )
    return "It is neither a safetensors file of renom_like nor an HDF5 file in ReNom's layout."
