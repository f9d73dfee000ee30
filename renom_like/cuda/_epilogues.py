"""What follows a product or a convolution, and its gradient, by our own kernels.

Channels are axis 1 of every array here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from renom_like import _dtypes, _layout
from renom_like.cuda._formula import Formula
from renom_like.cuda._kernel import BLOCK, FULL_GRID, Kernel, load_kernel, pack_width
from renom_like.cuda._reduction import reduce_sum
from renom_like.cuda._windows import dense_images, empty_images
from renom_like.cuda.gpuvalue import GPUValue

# A block reads this much of each row, which is one line of the cache.
_LINE_BYTES = 128
# A turn is one pack for each thread. Up to so many take about as long as a second launch would.
_MOST_TURNS_AT_ONCE = 32
_TURNS_IN_A_PART = 8
_LANES_TO_JOIN = 8

_added = Formula(lambda y, bias, addend: y + bias + addend, "epilogue")
_rectified = Formula(
    lambda y, bias, addend: np.where(y + bias + addend <= 0, 0, y + bias + addend), "relu_epilogue"
)
_masked = Formula(lambda y, dy: np.where(y > 0, dy, 0), "relu_mask")
_is_number = Formula(lambda y: np.where(y == y, 1, 0), "is_number")


def finished(y: GPUValue, bias: GPUValue | None, addend: GPUValue | None, relu: bool) -> GPUValue:
    """y + bias + addend, and then ReLU if asked, in one pass and in place."""
    if bias is None and addend is None and not relu:
        return y
    along = 0.0 if bias is None else bias.reshape(bias.size, *(1 for _ in y.shape[2:]))
    formula = _rectified if relu else _added
    return formula(y, along, 0.0 if addend is None else addend, out=(y,))


def keeps_nan(run: Callable[[GPUValue, GPUValue], object], w: GPUValue, y: GPUValue) -> bool:
    """Whether a library's ReLU passes NaN on, which neither cuBLASLt nor cuDNN promises.

    One that gives 0 would hide bad data and ruined weights from the loss. `run` fills y, given
    weights that lie as w does, and the biases. NaN of either sign comes from the biases and then
    from the product, and must reach every element. This waits for the device.
    """

    def filled(size: int, value: float) -> GPUValue:
        values = np.full(size, value, y.dtype)
        values[1::2] = -value
        return y._put(values)

    def gives_only_nan(weights: GPUValue, bias: float) -> bool:
        run(weights, filled(y.shape[1], bias))
        if not np.isnan(y._view((1,), (1,))._download()[0]):
            return False  # the usual case, for which no kernel need be compiled
        numbers = reduce_sum(_is_number(y, out=(y,)), y._axes, False, _dtypes.FLOAT32)
        return not numbers._download()

    span = (w._addresses[1] - w._ptr) // w.itemsize
    return gives_only_nan(w, np.nan) and gives_only_nan(filled(span, np.nan), 0.0)


def folded(
    w: GPUValue,
    b: GPUValue | None,
    statistics: Sequence[GPUValue | None],
    epsilon: float,
    flip: bool,
) -> tuple[GPUValue, GPUValue]:
    """The filter, flipped if asked, and the biases that also do a batch normalisation after them.

    `statistics` are gamma and beta, which may be None, and the mean and the variance.
    """
    real, (filters, channels), cells = _dtypes.computed_in(w.dtype), w.shape[:2], prod(w.shape[2:])
    w, scaled, shift = dense_images(w), empty_images(w, w.shape), w._empty((filters,))
    vectors = [
        w._empty((0,), dtype) if each is None else each._as(dtype)._dense()
        for each, dtype in zip((b, *statistics), (w.dtype, *[real] * 4), strict=True)
    ]
    width = pack_width(channels, w, scaled)
    shares = max(min(cells * channels // (width * BLOCK), FULL_GRID // max(filters, 1)), 1)
    kernel = load_kernel(__package__, "fold.cu", "fold", WIDTH=width, T=w.dtype, Real=real)
    kernel((filters, shares), w, *vectors, epsilon, flip, scaled, shift, cells, channels)
    return scaled, shift


def relu_backward(y: GPUValue, dy: GPUValue) -> GPUValue:
    """dy where y > 0 and 0 elsewhere, laid out like y."""
    return _masked(y, dy)


def channel_sum(dy: GPUValue) -> GPUValue:
    """The gradient of the biases: the sum over all axes but 1, in float32 at least."""
    if not dy._is_dense(_layout.channels_last(dy.ndim)):  # it is read where it lies
        return reduce_sum(
            dy, _layout.all_but_channels(dy.ndim), False, _dtypes.computed_in(dy.dtype)
        )
    null = dy._empty((0,))
    return _sums(null, dy, null)


def relu_backward_sum(y: GPUValue, dy: GPUValue) -> tuple[GPUValue, GPUValue]:
    """`relu_backward`, channels-last, and its `channel_sum`, in one pass."""
    dx = empty_images(y, y.shape)
    return dx, _sums(dense_images(y), dense_images(dy), dx)


def _sums(y: GPUValue, dy: GPUValue, dx: GPUValue) -> GPUValue:
    """A long sum is cut into parts, which a second launch adds up."""
    columns, real = dy.shape[1], _dtypes.computed_in(dy.dtype)
    if not dy.size:
        return dy._empty((columns,), real)._clear()
    rows, width = dy.size // columns, pack_width(columns, dy, y, dx)
    lanes = min(1 << (columns // width - 1).bit_length(), _LINE_BYTES // (width * dy.itemsize))
    across, turns = -(-columns // (lanes * width)), rows * lanes // BLOCK
    parts = max(min(turns // _TURNS_IN_A_PART, FULL_GRID // across), 1)
    parts = parts if turns > _MOST_TURNS_AT_ONCE else 1
    sums = dy._empty((parts, columns), real)
    _kernel(dy.dtype, width)((across, parts), y, dy, dx, sums, rows, columns, lanes)
    if parts > 1:
        null, partial, sums = sums._empty((0,)), sums, sums._empty((columns,))
        blocks = -(-columns // _LANES_TO_JOIN)
        _kernel(real, 1)(blocks, null, partial, null, sums, parts, columns, _LANES_TO_JOIN)
    return sums.reshape(columns)


def _kernel(dtype: np.dtype, width: int) -> Kernel:
    types = {"T": dtype, "Real": _dtypes.computed_in(dtype)}
    name = "channel_sums"
    return load_kernel(__package__, f"{name}.cu", name, WIDTH=width, BLOCK=BLOCK, **types)
