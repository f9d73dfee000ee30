"""Arrays made from numbers alone. They are ops, so a trace holds no array and none is uploaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from renom_like import _dtypes, _layout, config
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Op, Saved, constant
from renom_like.core._views import Rearrangement
from renom_like.cuda._device import Device
from renom_like.cuda._kernel import blocks_for, load_kernel
from renom_like.cuda._switches import current_device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError


class Source(Op):
    """The base of such ops. The settings `shape` and `dtype` are the result's."""

    _takes_numbers = True
    _differentiable = False

    @staticmethod
    def _shape(*operands: Shape, shape: Shape, **settings: Any) -> Shape:
        if any(size < 0 for size in shape):
            raise ShapeError(f"The shape {shape} has a negative size.")
        return shape

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return settings["dtype"]

    @classmethod
    def _prepared(cls, inputs: Sequence[Any], common: np.dtype, device: Device | None) -> list[Any]:
        return list(inputs)


class Ramp(Source):
    """start + step * i, for the positions i in C order. It is worked out in float64."""

    def __new__(cls, start: float, step: float, shape: Shape, dtype: np.dtype) -> Self:
        return cls._apply(float(start), float(step), shape=shape, dtype=dtype)

    @classmethod
    def _oper_cpu(cls, start: float, step: float, shape: Shape, dtype: np.dtype) -> Array:
        if not step:
            return np.full(shape, _arrays.cast(np.array(start), dtype))
        return start + step * np.arange(np.prod(shape, dtype=int)).reshape(shape)

    @classmethod
    def _oper_gpu(cls, start: float, step: float, shape: Shape, dtype: np.dtype) -> Array:
        result = GPUValue._allocate(current_device(), shape, dtype)
        kernel = load_kernel(__package__, "sources.cu", "ramp", T=dtype)
        kernel(blocks_for(result.size), result, start, step, result.size)
        return result


def filled(shape: Shape, value: Any, dtype: np.dtype | None = None) -> Node:
    dtype = np.dtype(config.precision) if dtype is None else dtype
    limits = np.iinfo(dtype.name) if dtype.kind in "iu" else None
    if limits and not limits.min - 1 < value < limits.max + 1:
        raise OverflowError(f"The number {value} does not fit in {dtype}.")
    if _dtypes.is_long(value) and _dtypes.is_exact(dtype):  # a Ramp would round it
        return Broadcast(constant(np.array(value, dtype)), shape)
    return Ramp(value, 0, shape, dtype)


class Broadcast(Rearrangement):
    """`x` repeated along new axes, and along those of size 1."""

    def __new__(cls, x: Node, shape: Shape) -> Self:
        return cls._apply(x, shape=shape)

    @staticmethod
    def _shape(x: Shape, shape: Shape) -> Shape:
        if _layout.broadcast(x, shape) != shape:
            raise ShapeError(f"An array of shape {x} cannot be broadcast to {shape}.")
        return shape

    @staticmethod
    def _forward(x: Array, shape: Shape) -> Array:
        return _arrays.dense(_arrays.broadcast_to(x, shape), tuple(range(len(shape))))

    def _backward(self, dy: Array, saved: Saved, shape: Shape) -> Gradients:
        return (dy,)
