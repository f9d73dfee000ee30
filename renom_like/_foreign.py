"""Takes another library's object apart, into its arrays and all the rest.

The rest is a pickle that is made in this process, and never stored: a file has only its digest.
"""

from __future__ import annotations

import hashlib
import inspect
import io
import itertools
import pickle
import types
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._parts import CODE

_MOST_BYTES = 1 << 26


class Contents(pickle.Pickler):
    """An object's `arrays`, and a `digest` of all else, which is None if it cannot be pickled."""

    def __init__(self, value: Any) -> None:
        super().__init__(self, protocol=4)
        self.fast = True  # so that the bytes do not depend on which objects are one
        self.arrays: list[np.ndarray] = []
        self._apart: list[Any] = []
        self._stream = io.BytesIO()
        self.digest: str | None = None
        try:
            if not isinstance(value, CODE):
                self.dump(value)
                self.digest = hashlib.sha256(self._stream.getvalue()).hexdigest()
        except Exception:  # each library refuses in its own way
            self.arrays = []

    def write(self, data: bytes) -> None:
        if self._stream.tell() + len(data) > _MOST_BYTES:
            raise OverflowError
        self._stream.write(data)

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and (_dtypes.is_exact(value.dtype) or value.dtype in _dtypes.FLOATS):
            self.arrays.append(value)
            return "array", len(self.arrays) - 1, value.shape, value.dtype.name
        if kind in (set, frozenset) and all(type(each) is str for each in value):
            return "set", kind, sorted(value)  # their order differs between processes
        if kind is itertools.count:
            state = repr(value)
        elif kind is types.GeneratorType and inspect.getgeneratorstate(value) == "GEN_CREATED":
            state = value.__qualname__
        elif kind.__module__ == "itertools":
            raise TypeError
        elif hasattr(kind, "_KEY_PREFIX") or (
            kind is types.FunctionType and "<" in value.__qualname__
        ):
            state = ""
        else:
            return None
        self._apart.append(value)
        return "apart", len(self._apart) - 1, state

    def with_arrays(self, arrays: list[np.ndarray]) -> Any:
        """A copy of the object around other arrays, which have the shapes and types of its own."""
        tables: dict[str, list[Any]] = {"array": arrays, "apart": self._apart}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: Any) -> Any:
                return key[1](key[2]) if key[0] == "set" else tables[key[0]][key[1]]

        return Unpickler(io.BytesIO(self._stream.getvalue())).load()
