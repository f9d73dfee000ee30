"""The array on a GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from renom_like import _dtypes, _indices, _layout, config
from renom_like._layout import Shape
from renom_like.cuda._arithmetic import NUMBER, ComputingArray
from renom_like.cuda._elementwise import ElementwiseKernel
from renom_like.cuda._exchange import Exchangeable
from renom_like.cuda._gather import Selection
from renom_like.cuda._probe import probe
from renom_like.cuda._switches import current_device, is_cuda_active
from renom_like.errors import ShapeError

__all__ = ["GPUValue", "get_gpu"]

_FILL_MASKED = ElementwiseKernel("fill", ["mask", "value", "x"], ["y"], "y = mask ? value : x;")


class AxisError(ShapeError, IndexError):
    """An array has no such axis. Like NumPy's, it is an IndexError too."""


class GPUValue(Exchangeable, ComputingArray):
    """An array on the current GPU: a copy of `array`, or uninitialised if given only a `shape`.

    Floats are cast to `config.precision` unless `dtype` is given; integers and bools keep their
    type. A new GPUValue is in C order; views and the results of ops may have other strides.
    Work on it is queued, and only reading it on the host waits.

    With `ptr` it uses memory that exists: that of a GPUValue in C order, which it keeps alive, or
    an address on the current GPU, whose owner must outlive it.
    """

    __slots__ = ()

    def __new__(
        cls, array: Any = None, shape: Any = None, ptr: Any = None, dtype: Any = None
    ) -> GPUValue:
        if not is_cuda_active():
            cause = probe().problem or "Switch it on with rm.set_cuda_active(True)."
            raise ValueError(f"A GPUValue needs CUDA to be active. {cause}")
        if array is None and shape is None:
            raise ValueError("A GPUValue needs an array or a shape.")
        if array is not None:
            array = _unwrapped(array)
            array = array if isinstance(array, GPUValue) else _dtypes.as_numbers(array)
        if dtype is None and isinstance(ptr, GPUValue):
            dtype = ptr.dtype
        elif dtype is None:
            exact = array is not None and _dtypes.is_exact(array.dtype)
            dtype = array.dtype if exact else config.precision
        dtype = _dtypes.supported(dtype)
        shape = array.shape if shape is None else _layout.as_shape(shape)
        if min(shape, default=0) < 0:
            raise ShapeError(f"A shape has no negative sizes, but got {shape}.")
        if ptr is None:
            self = cls._allocate(current_device(), shape, dtype)
        else:
            self = cls._over(ptr, shape, dtype)
        if array is not None:
            self.copy_from(array.reshape(shape))
        return self

    @classmethod
    def _over(cls, ptr: Any, shape: Shape, dtype: np.dtype) -> GPUValue:
        size = math.prod(shape) * dtype.itemsize
        if isinstance(ptr, GPUValue):
            if not ptr._is_dense() or ptr.nbytes < size:
                raise ValueError(
                    f"ptr must be in C order with no gaps, and hold the {size} bytes of {shape} "
                    f"in {dtype}. It has shape {ptr.shape} and {ptr.nbytes} bytes."
                )
            device, lease, address = ptr._device, ptr._lease, ptr._ptr
        elif isinstance(ptr, int | np.integer):
            device, lease, address = current_device(), None, int(ptr)
        else:
            raise TypeError(f"ptr is a GPUValue or an address, not {type(ptr).__name__}.")
        if size and (not 0 < address < 2**64 or address % dtype.itemsize):
            raise ValueError(f"An array of {dtype} cannot start at the address {address:#x}.")
        self = cls._allocate(device, (0,), dtype)._view(shape, _layout.dense_strides(shape))
        self._lease, self._ptr = lease, address
        return self

    # Transfers

    def new_array(self) -> np.ndarray:
        """A copy on the host, in C order."""
        return self._dense()._download()

    def to_cpu(self, out: np.ndarray) -> np.ndarray:
        """Copy the values into `out`, which has the same shape, and return it."""
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be an ndarray, not {type(out).__name__}. Try new_array().")
        self._require_shape(out.shape)
        out[...] = self._download()
        return out

    def to_gpu(self, array: np.ndarray) -> None:
        """Overwrite the values with those of a host array of the same shape."""
        self.copy_from(array)

    def get_gpu(self) -> GPUValue:
        """Itself, so that it can stand where a Node does."""
        return self

    def empty_like_me(self) -> GPUValue:
        """An uninitialised array of the same shape and type, in C order."""
        return self._empty()

    def zeros_like_me(self) -> GPUValue:
        """Zeros of the same shape and type, in C order."""
        return self._empty()._clear()

    def ones_like_me(self) -> GPUValue:
        """Ones of the same shape and type, in C order."""
        return self._empty()._assign(1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("An array on a GPU cannot be read on the host without a copy.")
        return self.new_array().astype(dtype or self.dtype, copy=False)

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"Only one element is a number; this GPUValue has shape {self.shape}.")
        return self.new_array().item()

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __format__(self, specification: str) -> str:
        return format(self._item(), specification) if specification else str(self)

    def __bool__(self) -> bool:
        return bool(self.new_array())

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(GPUValue, dtype=self.dtype), (self.new_array(),)

    def __repr__(self) -> str:
        return f"GPUValue(shape={self.shape}, dtype={self.dtype}, device_id={self.device_id})"

    # Parts

    def __getitem__(self, index: Any) -> GPUValue:
        """A copy of the elements that `index` selects, by NumPy's rules."""
        part = self._select(index).read()
        return part.copy() if part._overlaps(self) else part

    def __setitem__(self, index: Any, value: Any) -> None:
        """Store a number or an array that broadcasts. At a repeated index the last value stays."""
        self._require_writable()
        mask, value = _unwrapped(index), _unwrapped(value)
        if not isinstance(value, GPUValue):
            value = _indices.as_stored(value, self.dtype)
        if not value.shape and self._is_mask(mask):
            # No shape depends on the mask here, so it need not be read.
            mask = mask.reshape(mask.shape + (1,) * (self.ndim - mask.ndim))
            value = self._apart(value) if isinstance(value, GPUValue) else value.item()
            operands = self._apart(mask), value, self
            _FILL_MASKED(operands, (self,), _dtypes.computed_in(self.dtype))
            return
        selection = self._select(index)
        value = _indices.fitted_value(value, selection.shape)
        if not isinstance(value, GPUValue):
            value = self._empty(())._assign(value.item()) if not value.shape else self._put(value)
        value = self._from_peer(value)
        selection.write(value.copy() if value._overlaps(self) else value)

    def __iter__(self) -> Iterator[GPUValue]:
        return (self[row] for row in range(len(self)))

    def split(self, indices_or_sections: Any, axis: int = 0) -> list[GPUValue]:
        """Copies of a number of equal parts along `axis`, or of those between given positions."""
        try:
            axis = _layout.one_axis(self.shape, axis)
        except ShapeError as error:
            raise AxisError(*error.args) from None
        pieces = _indices.split_ranges(self.shape[axis], indices_or_sections)
        return [self[(*[slice(None)] * axis, piece)] for piece in pieces]

    def hsplit(self, indices_or_sections: Any) -> list[GPUValue]:
        """`split` along axis 1, or along the only one."""
        return self.split(indices_or_sections, 1 if self.ndim > 1 else 0)

    def _is_mask(self, index: Any) -> bool:
        is_bool = isinstance(index, GPUValue) and index.dtype == _dtypes.BOOL
        return is_bool and index.shape == self.shape[: index.ndim]

    def _select(self, index: Any) -> Selection[GPUValue]:
        items = tuple(map(_unwrapped, index if isinstance(index, tuple) else (index,)))
        parsed, arrays = _indices.parse(self.shape, items, GPUValue)
        arrays = [each if isinstance(each, GPUValue) else self._put(each) for each in arrays]
        return Selection(self, parsed, arrays)


def _unwrapped(value: Any) -> Any:
    """The GPUValue of a Node that is on a GPU. Anything else is returned as it is."""
    resident = getattr(value, "_gpu", None)
    return value if resident is None else resident


def get_gpu(value: Any) -> Any:
    """A Node's values on the GPU, or a new upload of an ndarray. A GPUValue or number is kept."""
    if hasattr(value, "get_gpu"):
        return value.get_gpu()
    return value if isinstance(value, NUMBER) else GPUValue(value)
