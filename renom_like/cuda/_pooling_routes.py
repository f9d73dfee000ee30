"""Pooling on the GPU, through cuDNN or our own kernels as `config.use_cudnn` chooses.

cuDNN knows two or three spatial axes, equal padding at both ends and no ceil mode. So it is given
the padding that the ends share, and the rest is written out in a copy of x.
"""

import math
from collections.abc import Callable
from typing import Any

from renom_like import _dtypes
from renom_like._window import Window
from renom_like.cuda import _constants as c
from renom_like.cuda import _cudnn_ops, _pooling, _trials
from renom_like.cuda._cudnn_call import call
from renom_like.cuda._routes import by_route, declined
from renom_like.cuda._windows import empty_images
from renom_like.cuda.gpuvalue import GPUValue

# cuDNN gives wrong maxima for a large window once the result has more than 2**23 elements
# (FluxML/NNlib.jl#508). How large is not known, so only the usual sizes go to it there.
_LARGE_RESULT, _LARGE_WINDOW = 2**23, 64
# Any problem but a 2-D window of up to so many cells, with no large result, has a trial first.
_COMMON_WINDOW = 9
# The two routes add the cells of a mean up in different orders.
_TOLERANCE = 1e-4


def pool(
    x: GPUValue, window: Window, maximum: bool, prefer_cudnn: bool = False
) -> tuple[GPUValue, GPUValue | None]:
    """Each window's maximum or mean, and the positions of the maxima if the route gives them."""

    def cudnn() -> tuple[GPUValue, GPUValue | None]:
        _require_trust(x, window, maximum)
        return _by_cudnn(x, window, maximum), None

    return by_route(cudnn, lambda: _by_kernel(x, window, maximum), prefer_cudnn)


def pool_backward(
    x: GPUValue,
    y: GPUValue,
    positions: GPUValue | None,
    dy: GPUValue,
    window: Window,
    maximum: bool,
    prefer_cudnn: bool = False,
) -> GPUValue:
    """The gradient of x, given what `pool` gave."""

    def cudnn() -> GPUValue:
        _require_trust(x, window, maximum)
        return _backward_by_cudnn(x, y, dy, window, maximum)

    def own() -> GPUValue:
        return _backward_by_kernel(x, positions, dy, window, maximum)

    return by_route(cudnn, own, prefer_cudnn) if positions is None else own()


def _require_trust(x: GPUValue, window: Window, maximum: bool) -> None:
    """Decline a problem that cuDNN is reported to get wrong, or gets wrong in a trial."""
    shape, cells = _pooling.pooled_shape(x.shape, window), math.prod(window.size)
    if max(cells, *window.stride, x.size) >= 2**31:
        raise declined(
            f"pools with sizes below 2**31, but got the filter {window.size} and the stride "
            f"{window.stride} for x {x.shape}"
        )
    is_large = math.prod(shape) > _LARGE_RESULT
    if maximum and is_large and cells > _LARGE_WINDOW:
        raise declined(f"is not trusted with the filter {window.size} for a result {shape}")

    def results(by_cudnn: bool) -> tuple[GPUValue, GPUValue]:
        # 16 bits would bring ties, at which the two routes may rightly differ.
        real = _dtypes.computed_in(x.dtype)
        values, dy = (_trials.sample(x, each, real) for each in (x.shape, shape))
        images = x._empty(None, real, x._order)  # cuDNN has other kernels for each layout
        images._assign(values)
        if by_cudnn:
            y = _by_cudnn(images, window, maximum)
            return y, _backward_by_cudnn(images, y, dy, window, maximum)
        y, positions = _by_kernel(images, window, maximum)
        return y, _backward_by_kernel(images, positions, dy, window, maximum)

    if x.size and math.prod(shape) and (is_large or cells > _COMMON_WINDOW or x.ndim > 4):
        key = x._device, x.dtype, x.shape, x._order, window, maximum
        _trials.require_agreement(f"pooling {x.shape} by {window.size}", key, results, _TOLERANCE)


def _by_kernel(x: GPUValue, window: Window, maximum: bool) -> tuple[GPUValue, GPUValue | None]:
    return _pooling.max_pool(x, window) if maximum else (_pooling.average_pool(x, window), None)


def _backward_by_kernel(
    x: GPUValue, positions: GPUValue | None, dy: GPUValue, window: Window, maximum: bool
) -> GPUValue:
    if not maximum:
        return _pooling.average_pool_backward(dy, x.shape, window)
    winners = _pooling.max_pool(x, window)[1] if positions is None else positions
    return _pooling.max_pool_backward(dy, winners, x.shape, window)


def _by_cudnn(x: GPUValue, window: Window, maximum: bool) -> GPUValue:
    y = empty_images(x, _pooling.pooled_shape(x.shape, window))
    _call(_cudnn_ops.pooling_forward, window, maximum, _padded(x, window, maximum), y)
    if maximum:
        _pooling.launch("lower_maxima", x.shape, window, x, y)
    return y


def _backward_by_cudnn(
    x: GPUValue, y: GPUValue, dy: GPUValue, window: Window, maximum: bool
) -> GPUValue:
    padded = _padded(x, window, maximum)
    dx = empty_images(x, padded.shape)
    _call(_cudnn_ops.pooling_backward, window, maximum, padded, y, dy, dx)
    return _interior(dx, x, window)


def _shared_padding(window: Window) -> list[int]:
    return list(map(min, window.before, window.after))


def _padded(x: GPUValue, window: Window, maximum: bool) -> GPUValue:
    """x with the padding that one end of an axis has beyond the other's."""
    if window.before == window.after:
        return x
    axes = zip(x.shape[2:], window.before, window.after, strict=True)
    padded = empty_images(x, (*x.shape[:2], *(n + abs(p - q) for n, p, q in axes)))
    padded._assign(-math.inf if maximum else 0.0)
    _interior(padded, x, window)._assign(x)
    return padded


def _interior(padded: GPUValue, x: GPUValue, window: Window) -> GPUValue:
    """The view of an array like `_padded(x)` that stands for x."""
    axes = zip(window.before, _shared_padding(window), padded._strides[2:], strict=True)
    offset = sum((before - shared) * stride for before, shared, stride in axes)
    return padded._view(x.shape, padded._strides, offset if x.size else 0)


def _call(function: Callable[..., Any], window: Window, maximum: bool, *arrays: GPUValue) -> None:
    """Call cuDNN to overwrite the last of the arrays."""
    if maximum:
        mode = c.CUDNN_POOLING_MAX_DETERMINISTIC
    else:
        mode = c.CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
    # `call` gives images with one spatial axis a second, of size 1, behind it.
    added = len(window.size) == 1
    size, stride = window.size + (1,) * added, window.stride + (1,) * added
    pooling = _cudnn_ops.Pooling(mode, size, _shared_padding(window) + [0] * added, stride)
    call(function, pooling, reads=arrays[:-1], writes=arrays[-1:])
