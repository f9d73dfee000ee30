"""Max pooling of regions of interest on the GPU, and the low-level calls for it."""

import math
import numbers
from typing import Any

import numpy as np

from renom_like import _dtypes, config
from renom_like._layout import Shape
from renom_like.cuda._array import common_device
from renom_like.cuda._handler import float_device
from renom_like.cuda._kernel import Kernel, blocks_for, index_type, load_kernel
from renom_like.cuda._windows import dense_images, empty_images
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError

# How many whole numbers from 0 each type holds exactly.
_MOST_PIXELS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
_MOST_PIXELS |= {"int32": 2**31, "int64": 2**63}


def checked_scale(spatial_scale: Any) -> float:
    if not isinstance(spatial_scale, numbers.Real) or not 0 < float(spatial_scale) < math.inf:
        raise ValueError(f"spatial_scale is a positive number, not {spatial_scale!r}.")
    return float(spatial_scale)


def pooled_shape(x: Shape, rois: Shape, size: Shape) -> Shape:
    """The shape of the result, for images and regions of these shapes."""
    if len(x) != 4:
        raise ShapeError(f"x has shape {x}, but must be (batch, channels, height, width).")
    if rois[1:] != (5,):
        raise ShapeError(
            f"rois has shape {rois}, but must be (regions, 5), with each row an image index and "
            "the corners x0, y0, x1, y1."
        )
    return rois[0], x[1], *size


def _kernel(name: str, x_shape: Shape, y: GPUValue, positions: GPUValue) -> Kernel:
    return load_kernel(
        __package__,
        "regions.cu",
        name,
        T=y.dtype,
        Real=_dtypes.computed_in(y.dtype),
        Position=positions.dtype,
        Index=index_type(math.prod(x_shape), *x_shape, y.size, 5 * len(y)),
    )


def roi_pool(x: GPUValue, rois: GPUValue, size: Shape, scale: float) -> tuple[GPUValue, GPUValue]:
    """The maximum of each cell, and its position in its image."""
    y = empty_images(x, pooled_shape(x.shape, rois.shape, size))
    positions = empty_images(x, y.shape, index_type(math.prod(x.shape[2:])))
    arrays = dense_images(x), rois._as(_dtypes.FLOAT64)._dense(), y, positions
    kernel = _kernel("roi_pool", x.shape, y, positions)
    kernel(blocks_for(y.size), *arrays, y.size, x.shape, *size, scale)
    return y, positions


def roi_pool_backward(
    dy: GPUValue, rois: GPUValue, positions: GPUValue, x_shape: Shape
) -> GPUValue:
    dx = empty_images(dy, x_shape, _dtypes.computed_in(dy.dtype))._clear()
    threads = x_shape[1] if config.deterministic else dy.size
    arrays = dense_images(dy), rois._as(_dtypes.FLOAT64)._dense(), dense_images(positions), dx
    kernel = _kernel("roi_pool_backward", x_shape, dy, positions)
    kernel(blocks_for(threads), *arrays, dy.size, x_shape, math.prod(dy.shape[2:]), threads)
    return dx._as(dy.dtype)


def _check(x: GPUValue, rois: Any, z: GPUValue, positions: Any, sizes: tuple[Any, ...]) -> None:
    for name, array in (("rois", rois), ("positions", positions)):
        if not isinstance(array, GPUValue):
            raise TypeError(f"{name} must be a GPUValue, not {type(array).__name__}.")
    common_device((x, rois, positions))
    expected = pooled_shape(x.shape, rois.shape, sizes[3:])
    if x.shape[1:] != sizes[:3]:
        raise ShapeError(
            f"The images have shape {x.shape}, but channels, height and width are {sizes[:3]}."
        )
    if z.shape != expected or positions.shape != expected:
        raise ShapeError(
            f"The pooled array has shape {z.shape} and positions has {positions.shape}, but both "
            f"must be {expected}, which is (regions, channels, out_h, out_w)."
        )
    if (pixels := math.prod(x.shape[2:])) > _MOST_PIXELS.get(positions.dtype.name, -1):
        raise TypeError(
            f"positions holds {positions.dtype}, in which not all of {pixels} pixels have an exact "
            "number. Make it int32 or int64."
        )


def curoi_pool2d_forward(
    rois: GPUValue,
    x: GPUValue,
    spatial_scale: float,
    channels: int,
    height: int,
    width: int,
    out_h: int,
    out_w: int,
    z: GPUValue,
    positions: GPUValue,
) -> None:
    """`roi_pool2d` of x (N, channels, height, width) into z (R, channels, out_h, out_w).

    rois is (R, 5). `positions`, of z's shape, gets each maximum's `row * width + column`, or -1.
    """
    float_device(x=x, z=z)
    _check(x, rois, z, positions, (channels, height, width, out_h, out_w))
    values, winners = roi_pool(x, rois, z.shape[2:], checked_scale(spatial_scale))
    z._assign(values)
    positions._assign(winners._as(positions.dtype))


def curoi_pool2d_backward(
    dz: GPUValue,
    positions: GPUValue,
    rois: GPUValue,
    spatial_scale: float,
    channels: int,
    height: int,
    width: int,
    out_h: int,
    out_w: int,
    dx: GPUValue,
) -> None:
    """Overwrite dx (N, channels, height, width) with the gradient, at the given `positions`."""
    float_device(dz=dz, dx=dx)
    checked_scale(spatial_scale)
    _check(dx, rois, dz, positions, (channels, height, width, out_h, out_w))
    winners = positions._as(np.dtype(index_type(height * width)))
    dx._assign(roi_pool_backward(dz, rois, winners, dx.shape))
