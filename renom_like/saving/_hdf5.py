"""Weight files in ReNom's HDF5 layout.

Ours end in a checksum, which HDF5 ignores. It is checked before the HDF5 library sees the file.
"""

from __future__ import annotations

import math
import os
import zlib
from typing import Any, BinaryIO

import numpy as np

from renom_like import _dtypes
from renom_like.core._node import Node, Variable, array_of
from renom_like.errors import FileFormatError
from renom_like.layers._replicas import ATTRIBUTE
from renom_like.saving._records import Record

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MARK = b"renom_like crc32 "
_TRAILER = len(_MARK) + 8
# Where a superblock of version 0, which h5py writes, gives the end of the HDF5 data.
_END_ADDRESS = slice(40, 48)


def _trailer(file: BinaryIO, size: int) -> bytes:
    file.seek(0)
    checksum, piece = 0, memoryview(bytearray(1 << 19))
    while count := file.readinto(piece[: size - file.tell()]):  # type: ignore[attr-defined]
        checksum = zlib.crc32(piece[:count], checksum)
    return _MARK + b"%08x" % checksum


def check(records: dict[str, Record]) -> None:
    """Raise for what this layout cannot hold."""
    for path, record in records.items():
        if {"/", "\0"} & set(path + "".join(record["values"])):
            raise ValueError(f"An HDF5 file cannot hold {path!r}: a name in it has a slash or NUL.")
        for name, value in record["values"].items():
            if not isinstance(value, Node):
                _storable(value, f"{path}.{name}")


def _storable(value: Any, where: str) -> Any:
    """The value as HDF5 can hold it. It has no bfloat16, so that is widened."""
    import h5py

    if isinstance(value, str | bytes) or _is_texts(value):
        texts = np.array(value, object)
        is_bytes = isinstance(texts.flat[0], bytes)
        nul: Any
        kind, nul = (bytes, b"\0") if is_bytes else (str, "\0")
        if not all(isinstance(each, kind) and nul not in each for each in texts.flat):
            raise ValueError(
                f"An HDF5 file cannot hold {where}: its entries must be all str or all bytes, with "
                "no NUL, and in rows of one length."
            )
        return texts.astype(h5py.string_dtype("ascii" if is_bytes else "utf-8"))
    value = array_of(value, copy_variable=False) if isinstance(value, Node) else value
    array = _dtypes.as_numbers(value, f"For an HDF5 file, {where}")
    dtype = _dtypes.supported(array.dtype)
    return np.asarray(array, _dtypes.FLOAT32 if _dtypes.is_bfloat16(dtype) else dtype, order="C")


def _has_rows(value: Any) -> bool:
    return getattr(value, "ndim", 1) > 0 and len(value) > 0


def _is_texts(value: Any) -> bool:
    while isinstance(value, list | tuple | np.ndarray) and _has_rows(value):
        value = value[0]
    return isinstance(value, str | bytes)


class _Shielded:
    """A file that keeps its first failure for later: HDF5 cannot close a file after meeting one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            try:
                return 0 if self.failure else getattr(self._file, name)(*arguments)
            except OSError as error:
                self.failure = error
                return 0

        return call


def write(file: BinaryIO, records: dict[str, Record]) -> None:
    import h5py  # slow to import

    check(records)
    shielded = _Shielded(file)
    try:
        with h5py.File(shielded, "w", libver=("earliest", "v110")) as root:
            values, types = root.create_group("values"), root.create_group("types")
            for path, record in records.items():
                _write_layer(values.create_group(path), types.create_group(path), record)
    finally:
        if shielded.failure:
            raise shielded.failure
    file.write(_trailer(file, file.seek(0, os.SEEK_END)))


def _write_layer(values: Any, types: Any, record: Record) -> None:
    for name, value in record["values"].items():
        values[name] = _storable(value, name)
        if not name.startswith(ATTRIBUTE):
            types[name] = "renom.Variable" if isinstance(value, Variable) else "renom.Node"
            if isinstance(value, Variable):
                types[f"{name}._auto_update"] = bool(value._auto_update)


def read(file: BinaryIO) -> dict[str, Record]:
    import h5py  # slow to import

    size = _verified_size(file)
    with h5py.File(file, "r") as root:
        reader = _Reader(size)
        values, types = (reader.member(root, name, h5py.Group) for name in ("values", "types"))
        return {path: reader.record(values, types, path) for path in values}


def _verified_size(file: BinaryIO) -> int:
    """A file with no checksum, as ReNom writes them or h5py leaves them, passes unchecked."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    end = int.from_bytes(file.read(_END_ADDRESS.stop)[_END_ADDRESS], "little")
    file.seek(max(size - _TRAILER, 0))
    trailer = file.read()
    has_checksum = trailer.startswith(_MARK) or end + _TRAILER == size
    if has_checksum and trailer != _trailer(file, max(size - _TRAILER, 0)):
        raise FileFormatError("It is damaged: its checksum does not match its contents.")
    return size


class _Reader:
    """Follows nothing that leads out of the file, and reads no more than the file holds."""

    def __init__(self, size: int) -> None:
        self._room = size

    def member(self, group: Any, name: str, kind: type) -> Any:
        import h5py

        link = group.get(name, getlink=True)
        if link is None and name == "values" and ("layers" in group or "model_weights" in group):
            raise FileFormatError("Keras wrote it. Call get_weights there and set_weights here.")
        if link is None:
            raise FileFormatError(f"It is not in ReNom's layout: it has no {group.name}/{name}.")
        if not isinstance(link, h5py.HardLink):
            raise FileFormatError(f"{name} is a link, which could lead to another file.")
        if not isinstance(found := group[name], kind):
            raise FileFormatError(
                f"It is not in ReNom's layout: {found.name} is no {kind.__name__}."
            )
        return found

    def record(self, values: Any, types: Any, path: str) -> Record:
        import h5py

        own_values, own_types = (self.member(group, path, h5py.Group) for group in (values, types))
        found = {name: self._dataset(own_values, name) for name in own_values}
        for name, value in found.items():
            if name.startswith(ATTRIBUTE):
                is_number = isinstance(value, np.ndarray) and not value.ndim
                found[name] = value.item() if is_number else value
            elif f"{name}._auto_update" in list(own_types):
                found[name] = Variable._of(_dtypes.as_numbers(value, name))
                found[name]._auto_update = bool(self._dataset(own_types, f"{name}._auto_update"))
            else:
                found[name] = Node._of(_dtypes.as_numbers(value, name))
        record = Record(kind=None, input_size=None, as_made=False, borrowed=[], values=found)
        record["may_lack_held"] = True
        return record

    def _dataset(self, group: Any, name: str) -> Any:
        import h5py

        dataset = self.member(group, name, h5py.Dataset)
        # A filter is a plug-in that HDF5 would look for and run.
        if dataset.is_virtual or dataset.external or dataset.id.get_create_plist().get_nfilters():
            raise FileFormatError(f"{dataset.name} is compressed, or is kept in another file.")
        text = h5py.check_string_dtype(dataset.dtype)
        dtype = dataset.dtype if text else _dtypes.supported(dataset.dtype)
        self._room -= math.prod(dataset.shape) * dtype.itemsize
        if self._room < 0:
            raise FileFormatError(f"{dataset.name} claims more data than the file holds.")
        if not text:
            return np.asarray(dataset[()], dtype)
        values = dataset.asstr()[()] if text.encoding == "utf-8" else dataset[()]
        return np.asarray(values, object).tolist()
