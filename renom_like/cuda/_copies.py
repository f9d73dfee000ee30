"""Copies of device arrays: to another layout, type or device."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like.cuda import _driver, _peers
from renom_like.cuda._array import DeviceArray
from renom_like.cuda._device import Device
from renom_like.cuda._elementwise import ElementwiseKernel
from renom_like.cuda._transposition import transpose_into
from renom_like.errors import ShapeError

Array = TypeVar("Array", bound="CopyableArray")

_COPY = ElementwiseKernel("copy", ["x"], ["y"], "y = x;")
_TRIAL_WORDS = 1 << 16


class CopyableArray(DeviceArray):
    """The part of GPUValue that moves elements and computes nothing."""

    __slots__ = ()

    def copy(self) -> Self:
        """A copy on the same device, with its axes in the same order."""
        return self._empty(order=self._order)._assign(self)

    def copy_from(self, other: Any) -> None:
        """Overwrite the values with those of an array of the same shape, wherever it is."""
        if not isinstance(other, CopyableArray):
            other = _dtypes.as_numbers(other)
        self._require_shape(other.shape)
        if isinstance(other, np.ndarray):
            with np.errstate(over="ignore"):
                other = other.astype(self.dtype, copy=False)
            if self._is_dense() and self.size:
                self._device.upload(self._ptr, np.ascontiguousarray(other))
                return
            other = self._upload(self._device, other)
        self._assign(self._apart(self._from_peer(other)))

    def reshape(self, *shape: Any) -> Self:
        """The elements, counted in C order, in another shape. It is a view where NumPy's is."""
        target = _layout.reshaped(self.shape, _layout.as_shape(shape))
        if self.size and not self._is_dense():
            try:
                return self._view_by_numpy(lambda array: array.reshape(target, copy=False))
            except ValueError:
                pass
        return self._dense()._view(target, _layout.dense_strides(target))

    def _download(self) -> np.ndarray:
        """A copy on the host that keeps the order of the axes."""
        order = self._order
        dense = self._dense(order)
        array = np.empty([self.shape[axis] for axis in order], self.dtype)
        if self.size:
            self._device.download(array, dense._ptr)
        return array.transpose(_layout.inverse(order))

    def _dense(self, order: Shape | None = None) -> Self:
        """Itself if it lies in `order` (C order by default) with no gaps, or a copy that does."""
        return self if self._is_dense(order) else self._empty(order=order)._assign(self)

    def _as(self, dtype: np.dtype) -> Self:
        """Itself if it has that type, or a converted copy."""
        if dtype == self.dtype:
            return self
        return self._empty(dtype=dtype, order=self._order)._assign(self)

    def _clear(self) -> Self:
        """Fill an array that has no gaps with zeros."""
        if self.size:
            self._device.stream.clear(self._ptr, self.nbytes)
        return self

    def _assign(self, source: Any) -> Self:
        """Fill it from a number, or from an array on its device that broadcasts to it."""
        if not isinstance(source, CopyableArray):
            _COPY((source,), (self,), _dtypes.computed_in(self.dtype))
        elif self._is_stored_like(source):
            if self.size and self._ptr != source._ptr:
                self._device.stream.copy(self._ptr, source._ptr, self.nbytes)
        elif not transpose_into(self, source):
            _COPY((source,), (self,), _dtypes.computed_in(source.dtype))
        return self

    def _is_stored_like(self, other: DeviceArray) -> bool:
        order = self._order
        same = (self.shape, self.dtype, self._device) == (other.shape, other.dtype, other._device)
        return same and self._is_dense(order) and other._is_dense(order)

    def _apart(self, other: Any) -> Any:
        """`other`, or a copy if writing to this array could change it before it is read."""
        if isinstance(other, CopyableArray) and other is not self and self._overlaps(other):
            return other.copy()
        return other

    def _from_peer(self, other: Self) -> Self:
        """`other` on this array's device."""
        here, there = self._device, other._device
        if here is there:
            return other
        order = other._order
        other = other._dense(order)
        local = self._empty(other.shape, other.dtype, order)
        if other.size and copies_arrive(there, here):
            _copy_between(other, local)
        elif other.size:
            here.upload(local._ptr, other._download().transpose(order))
        return local

    def _require_shape(self, shape: Shape) -> None:
        if shape != self.shape:
            raise ShapeError(f"A copy needs equal shapes, but got {self.shape} and {shape}.")

    def _assign_joined(self, arrays: Sequence[Self], axis: int) -> Self:
        """Fill it with arrays, none of which overlaps it, put end to end along `axis`."""
        start = 0
        for array in arrays:
            self._part(axis, start, array.shape[axis])._assign(array)
            start += array.shape[axis]
        return self


def _copy_between(source: DeviceArray, target: DeviceArray) -> None:
    here, there = target._device, source._device
    here.stream.wait(_driver.Event(there.stream))
    here.stream.copy_from_peer(target._ptr, there.context, source._ptr, source.nbytes)
    # The other device must not overwrite or reuse the source before the copy is done.
    there.stream.wait(_driver.Event(here.stream))


@functools.cache
def copies_arrive(start: Device, end: Device) -> bool:
    """Whether copies from one GPU reach another. Under some IOMMU settings they move nothing.

    The first call for a pair turns peer access on, since that changes their path, and waits.
    """
    _peers.connect(start.context, end.context)
    words = np.arange(1, _TRIAL_WORDS + 1, dtype=np.int32)
    source, target = CopyableArray._upload(start, words), CopyableArray._upload(end, -words)
    _copy_between(source, target)
    if np.array_equal(target._download(), source._download()):
        return True
    _warn_of_lost_copies()
    return False


@functools.cache
def _warn_of_lost_copies() -> None:
    warnings.warn(
        "Direct copies between some of this machine's GPUs do not arrive, so theirs go through "
        "the host, which is slower. The usual cause is the IOMMU or PCI ACS in the BIOS settings.",
        RuntimeWarning,
        stacklevel=1,
    )
