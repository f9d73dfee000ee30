"""Shapes, strides and the order of axes in memory. Strides here count elements, not bytes."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from renom_like._settings import whole_number
from renom_like.errors import ShapeError

Shape = tuple[int, ...]


def as_shape(sizes: Any) -> Shape:
    """A tuple of ints from one int, a sequence or a vector, or `*args` that hold one of these."""
    if isinstance(sizes, tuple | list) and len(sizes) == 1:
        sizes = sizes[0]
    if hasattr(sizes, "ndim"):
        sizes = np.asarray(sizes).tolist()
    return tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else (sizes,)))


def all_but_channels(ndim: int) -> Shape:
    """The axes of (batch, channels, ...) that a statistic of each channel is taken over."""
    return 0, *range(2, ndim)


@functools.cache
def channels_last(ndim: int) -> Shape:
    """The axes of (batch, channels, ...) from the slowest to the fastest, channels last."""
    return (0, *range(2, ndim), 1) if ndim > 2 else tuple(range(ndim))


@functools.lru_cache(maxsize=1024)
def stored_channels_last(shape: Shape) -> tuple[Shape, Shape]:
    """The shape of such an array in memory, and the transposition that gives it `shape`."""
    order = channels_last(len(shape))
    return tuple(shape[axis] for axis in order), inverse(order)


def inverse(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def order_of(strides: Shape) -> Shape:
    """The axes from the slowest to the fastest in memory."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Shape, order: Shape | None = None) -> Shape:
    """The strides of an array with no gaps whose axes lie in `order` (C order by default)."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@functools.lru_cache(maxsize=4096)
def is_dense(shape: Shape, strides: Shape, order: Shape | None = None) -> bool:
    """Whether the array lies in `order` with no gaps. The stride of an axis of 1 has no say."""
    axes = zip(shape, strides, dense_strides(shape, order), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in axes)


def reach(shape: Shape, strides: Shape) -> int:
    """How far the farthest element can be from the first."""
    return sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides with which an array is read as one of the shape `target`."""
    own = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (len(target) - len(shape)) + tuple(own)


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes (one at least) that walk arrays of one shape in the same sequence."""
    sizes: list[int] = []
    steps: list[Shape] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        step = tuple(each[axis] for each in strides)
        if steps and steps[-1] == tuple(size * s for s in step):
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    if not sizes:
        return (1,), [(0,)] * len(strides)
    return tuple(sizes), list(zip(*steps, strict=True))


@functools.lru_cache(maxsize=4096)
def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"The shapes {' and '.join(map(str, shapes))} do not broadcast: counted from the last "
            "axis, sizes must be equal or 1."
        ) from None


def reshaped(shape: Shape, target: Shape) -> Shape:
    """`target` with its -1 worked out, if an array of `shape` fills it."""
    size = math.prod(shape)
    known = math.prod(n for n in target if n != -1)
    free = target.count(-1)
    if min(target, default=0) >= -1:
        if not free and known == size:
            return target
        if free == 1 and known and size % known == 0:
            return tuple(size // known if n == -1 else n for n in target)
    raise ShapeError(f"An array of shape {shape} has {size} elements, which do not fill {target}.")


def axes_of(shape: Shape, axis: Any) -> Shape:
    """An axis, a sequence of axes or None (all of them), as distinct axes counted from 0."""
    if axis is None:
        return tuple(range(len(shape)))
    given = as_shape(axis)
    if not all(-len(shape) <= each < len(shape) for each in given):
        raise ShapeError(f"An array of shape {shape} has no axis {axis}.")
    axes = tuple(each % len(shape) for each in given)
    if len(set(axes)) != len(axes):
        raise ShapeError(f"The axes {axis} name an axis of the shape {shape} twice.")
    return axes


def one_axis(x: Shape, axis: Any) -> int:
    """`axis` counted from 0. A default of 1 can surprise, so the error says what to pass."""
    axis = whole_number("axis", axis)
    if not -len(x) <= axis < len(x):
        cure = " For the last axis, pass axis=-1." if x else ""
        raise ShapeError(f"x has shape {x}, which has no axis {axis}.{cure}")
    return axis % len(x)


def permutation(shape: Shape, axes: tuple[Any, ...]) -> Shape:
    """The arguments of `transpose` as a permutation; with none, the axes are reversed."""
    if not axes or axes[0] is None:
        return tuple(reversed(range(len(shape))))
    order = axes_of(shape, axes)
    if len(order) != len(shape):
        raise ShapeError(f"The axes {order} do not list each axis of the shape {shape} once.")
    return order


def reduced(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    """The shape that is left by a reduction over `axes`."""
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def dot_shape(a: Shape, b: Shape) -> Shape:
    """The shape of the product of two matrices."""
    if len(a) != 2 or len(b) != 2:
        raise ShapeError(f"A matrix product takes two 2-D arrays, not the shapes {a} and {b}.")
    if a[1] != b[0]:
        raise ShapeError(
            f"The shapes {a} and {b} cannot be multiplied: the first has {a[1]} columns and the "
            f"second has {b[0]} rows."
        )
    return a[0], b[1]
