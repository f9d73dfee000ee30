"""A data set that stays on a GPU for one call, and from which a kernel gathers each batch."""

from __future__ import annotations

import numpy as np

from renom_like.core import _arrays
from renom_like.cuda._counters import Counters
from renom_like.cuda._device import Device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import OutOfMemoryError
from renom_like.models._batches import Rows, arrays_of
from renom_like.models._sources import ArraySource

# The data may take this share of the free memory. The rest is for the model.
MOST_SHARE = 0.25
# Samples are converted and uploaded about this many bytes at a time, so none is copied whole.
_PIECE = 8 << 20


class Resident:
    """Each array has the type of its batches, and each sample keeps its order in memory."""

    def __init__(self, source: ArraySource, device: Device) -> None:
        self._device = device
        self._arrays = []
        for node in arrays_of(source.first):
            order = (0, *(axis for axis in _arrays.order_of(node._data) if axis))
            shape = (source.samples.size, *node.shape[1:])
            self._arrays.append((GPUValue._allocate(device, shape, node.dtype, order), order))
        self._addresses = [array._ptr for array, _ in self._arrays]
        self._order: tuple[np.ndarray | None, GPUValue | None] = None, None
        self.version = -1
        # A graph that gathers from one data set serves any other whose samples lie alike.
        self.orders = tuple(order for _, order in self._arrays)

    def upload(self, source: ArraySource) -> None:
        size = source.samples.size
        rows = max(_PIECE * size // sum(array.nbytes for array, _ in self._arrays), 1)
        for start in range(0, size, rows):
            pieces = source.take_flat(slice(start, start + rows))
            for (array, order), piece in zip(self._arrays, pieces, strict=True):
                part = array._part(0, start, len(piece))
                part.transpose(order).copy_from(piece._data.transpose(order))
        self.version = source.version

    def follow(self, order: np.ndarray | None) -> None:
        """Take the order of a pass."""
        if self._order[0] is not order:
            self._order = order, None if order is None else GPUValue._upload(self._device, order)

    def place_of(self, rows: Rows) -> tuple[int, ...]:
        """What `Counters` needs to find these rows."""
        order = self._order[1]
        return rows.start, 0 if order is None else order._ptr, *self._addresses

    def gathered(self, counters: Counters, size: int) -> list[GPUValue]:
        """A batch of the `size` rows at the place that `counters` have when the kernel runs."""
        batch = [a._empty((size, *a.shape[1:]), order=order) for a, order in self._arrays]
        counters.gather(batch)
        return batch


class _Room:
    """Where a source keeps its `Resident`, until the device needs the memory for other things."""

    resident: Resident | None = None

    def release(self) -> None:
        self.resident = None


def resident_for(rows: Rows, device: Device) -> Resident | None:
    """The source's arrays on that device, unless they are too large or are a single batch.

    Batches that a callback may write to at any step are not kept either.
    """
    source = rows.source
    if source.may_change_in_epoch:
        return None
    room: _Room | None = source.residents.get(device)
    try:
        if room is None:
            room = source.residents[device] = _Room()
            if _fits(source, device):
                room.resident = Resident(source, device)
                device.pool.luxuries.add(room)
        resident = room.resident
        if resident is not None:
            if resident.version != source.version:
                resident.upload(source)
            resident.follow(rows.order)
    except OutOfMemoryError:
        source.residents[device].release()
        return None
    return resident


def _fits(source: ArraySource, device: Device) -> bool:
    first = arrays_of(source.first)
    if source.steps < 2 or len(first) > Counters.MOST_ARRAYS:
        return False
    sizes = [each.nbytes // len(each) * source.samples.size for each in first]
    is_here = all(each._device in (None, device) for each in first)
    return is_here and all(sizes) and sum(sizes) <= MOST_SHARE * device.context.memory_info()[0]
