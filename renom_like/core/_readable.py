"""Lets Python and other array libraries read a Node. None of this is recorded."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from renom_like._layout import Shape
from renom_like._mode import catch_up, mode
from renom_like.core._arrays import Array, Placeholder, moved
from renom_like.core._trace import READS
from renom_like.cuda import _exchange
from renom_like.cuda.gpuvalue import GPUValue


class Readable:
    """Every read goes to `_data`, the one place where the values are."""

    _data: Array
    # Whether `_data` may be written in place later, which must not show in what was read.
    _changes = False

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return math.prod(self._data.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def _settle(self) -> None:
        """Ops that a step has put off may write to a statistic, though never to a weight."""
        if mode.trace and self._changes and not getattr(self, "_auto_update", False):
            catch_up(READS)

    def as_ndarray(self) -> np.ndarray:
        """A fresh, writable copy on the host, in C order."""
        self._settle()
        if isinstance(self._data, np.ndarray):
            return self._data.copy()
        return np.asarray(moved(self._data, None), order="C")

    def numpy(self) -> np.ndarray:
        """`as_ndarray`, under the name that Keras scripts use."""
        return self.as_ndarray()

    def _values(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The values on the host: a read-only view where that is safe, or else a copy."""
        shareable = isinstance(self._data, np.ndarray) and not self._changes
        if shareable and not copy and (dtype is None or dtype == self.dtype):
            view = self._data.view()
            view.flags.writeable = False
            return view
        if copy is False:
            raise ValueError("This Node cannot be read as an ndarray without a copy.")
        return self.as_ndarray().astype(dtype or self.dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__() if self._is_on_gpu else _exchange.HOST

    def __dlpack__(self, **options: Any) -> Any:
        """Share the values where they are: see `GPUValue.__dlpack__`. The host's are read-only."""
        if self._is_on_gpu:
            return self._shared().__dlpack__(**options)
        return _exchange.host_capsule(moved(self._data, None), **options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._is_on_gpu:
            raise AttributeError("__cuda_array_interface__")
        # A consumer keeps only this Node, whose values may move to other memory.
        vars(self).setdefault("_lent", {})[self._data._ptr] = self._data
        return self._shared().__cuda_array_interface__

    def _shared(self) -> Array:
        """The array, for somebody outside the library, who may write to it at any time."""
        return self._data

    @property
    def _is_on_gpu(self) -> bool:
        catch_up("lends an array to another library")
        return isinstance(self._data, GPUValue)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d Node has no length.")
        return self.shape[0]

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"Only a Node of one element is a number; this has shape {self.shape}.")
        return self._values().item()

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise TypeError("Only a 0-d Node of integers can stand for an int.")
        return int(self._item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._item(), digits)

    def __contains__(self, value: Any) -> bool:
        return (value._values() if isinstance(value, Readable) else value) in self._values()

    def __bool__(self) -> bool:
        return bool(self._values())

    def __format__(self, specification: str) -> str:
        return format(self._item(), specification) if specification else str(self)

    def __str__(self) -> str:
        catch_up("prints a Node")
        return repr(self) if isinstance(self._data, Placeholder) else str(self._values())

    def __repr__(self) -> str:
        catch_up("prints a Node")
        name = type(self).__name__
        name = "Node" if name.startswith("_") else name
        if isinstance(self._data, Placeholder):
            return f"{name}(placeholder of shape {self.shape}, dtype={self.dtype})"
        values = np.array2string(self._values(), separator=", ", prefix=f"{name}(")
        return f"{name}({values}, dtype={self.dtype})"
