"""Makes a call of _cudnn_ops.pyx on GPUValues with any strides.

    call(_cudnn_ops.pooling_forward, pooling, reads=[x], writes=[y])

These calls are fastest, and some only work, when all their arrays lie alike and have no gaps.
"""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Sequence
from typing import Any

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like.cuda import _cudnn_ops as ops
from renom_like.cuda._array import common_device
from renom_like.cuda._cudnn_graph import ALIGNMENT, DATA_TYPES
from renom_like.cuda._cudnn_ops import Tensor
from renom_like.cuda._device import Device
from renom_like.cuda._routes import declined
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import CudaError

# Several calls refuse a batch of over 65535, so those that take each sample alone get it in
# pieces. A multiple of ALIGNMENT leaves each piece aligned.
_PIECE = 65536 - ALIGNMENT
_BY_SAMPLE = (
    *(ops.pooling_forward, ops.pooling_backward, ops.softmax_forward, ops.softmax_backward),
    *(ops.lrn_forward, ops.lrn_backward, ops.batch_norm_inference),
)
# cuDNN's manual does not promise that these take channels-last arrays.
_IN_C_ORDER = ops.softmax_forward, ops.softmax_backward, ops.lrn_forward, ops.lrn_backward
_BATCH_NORMS = ops.batch_norm_training, ops.batch_norm_inference, ops.batch_norm_backward


def tensor_layout(shape: Shape, channels_last: bool) -> tuple[Shape, Shape]:
    """The shape and strides of a descriptor. Axes of 1 are added at the end, up to four axes."""
    if math.prod(shape) >= 2**31:
        raise declined(
            f"takes fewer than 2**31 elements in this call, but an array has shape {shape}"
        )
    shape += (1,) * (4 - len(shape))
    return shape, _layout.dense_strides(shape, _order(len(shape), channels_last))


def call(
    function: Callable[..., None],
    *settings: Any,
    reads: Sequence[GPUValue | None],
    writes: Sequence[GPUValue | None],
) -> None:
    """Queue `function(handle, *settings, *reads, *writes)`, unless an array is empty.

    The caller has checked shapes and types, and the first array has the batch. The arrays lie
    channels-last if one of them does and the call takes that, or else in C order: the others are
    copied in, and copied back if written. So is an array that is read where another is written.
    """
    arrays = [array for array in (*reads, *writes) if array is not None]
    device = common_device(arrays)
    for array in writes:
        if array is not None:
            array._require_writable()
    if not all(array.size for array in arrays):
        return
    channels_last = function not in _IN_C_ORDER and any(
        array._is_dense(_order(array.ndim, True)) and not array._is_dense() for array in arrays
    )
    layouts = {array.shape: tensor_layout(array.shape, channels_last) for array in arrays}
    if function in _BATCH_NORMS:  # cuDNN derives C order for the parameters of any x
        small = {array.shape for array in arrays} - {arrays[0].shape}
        layouts |= {shape: tensor_layout(shape, False) for shape in small}
    outputs = [_staged(array, channels_last) for array in writes]
    inputs = [_apart(_staged(array, channels_last), outputs) for array in reads]
    batch = layouts[arrays[0].shape][0][0]
    piece = _PIECE if function in _BY_SAMPLE else batch

    def tensor(array: GPUValue | None, start: int) -> Tensor | None:
        if array is None:
            return None
        address, (shape, strides) = array._ptr, layouts[array.shape]
        if shape[0] == batch:
            address += start * strides[0] * array.itemsize
            shape = min(batch - start, piece), *shape[1:]
        return Tensor(address, DATA_TYPES[array.dtype], shape, strides)

    with device.lock:
        for start in range(0, batch, piece):
            arguments = device.cudnn, *settings, *(tensor(a, start) for a in (*inputs, *outputs))
            device.context.hold(arguments)
            if function is ops.batch_norm_training:  # it could move the running statistics twice
                function(*arguments)
            else:
                retried(device, function, *arguments)
    for array, output in zip(writes, outputs, strict=True):
        if array is not None and output is not array:
            array._assign(output)


def retried(device: Device, function: Callable[..., None], *arguments: Any) -> None:
    """Make a cuDNN call that is safe to repeat, and repeat it if memory may have run out.

    A kernel is loaded at its first launch. With no room for it, the status may be any from 4000,
    an internal error or a failed execution, and not only the one for a failed allocation.
    """
    try:
        return function(*arguments)
    except CudaError as error:
        if (error.code or 0) < 4000:
            raise
    gc.collect()
    device.pool.release()
    return function(*arguments)


def _staged(array: GPUValue | None, channels_last: bool) -> GPUValue | None:
    """`array`, or a copy that cuDNN takes. It may read in vectors, and bfloat16 needs Ampere."""
    if array is None:
        return None
    order, dtype = _order(array.ndim, channels_last), array.dtype
    if _dtypes.is_bfloat16(dtype) and array._device.capability < 80:
        dtype = _dtypes.FLOAT32
    elif array._is_dense(order) and array._ptr % ALIGNMENT == 0:
        return array
    return array._empty(dtype=dtype, order=order)._assign(array)


def _order(ndim: int, channels_last: bool) -> Shape | None:
    return _layout.channels_last(ndim) if channels_last else None


def _apart(array: GPUValue | None, outputs: Sequence[GPUValue | None]) -> GPUValue | None:
    """`array`, or a copy if it shares an address with an output."""
    if array is not None:
        for output in outputs:
            if output is not None and array._overlaps(output):
                return array.copy()
    return array
