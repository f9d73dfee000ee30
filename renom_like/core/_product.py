"""Matrix products: of two matrices, with a dense layer's bias, and of stacks of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from renom_like import _layout, _matrices, cpu
from renom_like._layout import Shape
from renom_like.core._arrays import Array, cast
from renom_like.core._integers import IntegerProduct, integer_type
from renom_like.core._mixed import Role
from renom_like.core._op import Gradients, Op, Saved, as_operand
from renom_like.cuda import _affine, _blas, _epilogues
from renom_like.errors import ShapeError

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


class dot(Op):
    """The matrix product of `a` (M, K) and `b` (K, N)."""

    _role = Role.NARROW
    _relu: ClassVar[bool] = False

    def __new__(cls, a: Any, b: Any) -> Any:
        a, b = as_operand(a, "a"), as_operand(b, "b")
        if (dtype := integer_type((a, b))) is None:
            return cls._apply(a, b, None)
        _layout.dot_shape(a.shape, b.shape)
        return IntegerProduct(a, b, dtype)

    @staticmethod
    def _shape(a: Shape, b: Shape, bias: Shape | None) -> Shape:
        shape = _layout.dot_shape(a, b)
        if bias not in (None, (1, shape[1]), shape[1:]):
            raise ShapeError(f"The bias has shape {bias}, but the product has {shape[1]} columns.")
        return shape

    @classmethod
    def _oper_cpu(cls, a: Array, b: Array, bias: Array) -> Array:
        return cpu.matmul(a, b, bias, relu=cls._relu)

    @classmethod
    def _oper_gpu(cls, a: Array, b: Array, bias: Array) -> Array:
        return _affine.affine(a, b, bias, cls._relu)

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        return _dense_gradients_on_cpu(dy, saved, self._relu)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        return _dense_gradients_on_gpu(dy, saved, self._relu)


class RectifiedDot(dot):
    """`dot` and then ReLU, which rewrites put in a trace."""

    _relu = True


class FlattenedDot(dot):
    """`dot` of images (N, C, ...) that are flattened in C order, and then ReLU if asked.

    Flattening channels-last images would copy them. The weight's rows are put in their order.
    """

    @staticmethod
    def _shape(x: Shape, w: Shape, bias: Shape | None, relu: bool) -> Shape:  # type: ignore[override]
        return dot._shape((x[0], math.prod(x[1:])), w, bias)

    @classmethod
    def _oper_cpu(cls, x: Array, w: Array, bias: Array, relu: bool) -> Array:  # type: ignore[override]
        w = _rows_swapped(w, x.shape[1], math.prod(x.shape[2:]))
        return cpu.matmul(_pixel_rows(x), w, bias, relu=relu), w

    @classmethod
    def _oper_gpu(cls, x: Array, w: Array, bias: Array, relu: bool) -> Array:  # type: ignore[override]
        w = _rows_swapped(w, x.shape[1], math.prod(x.shape[2:]))
        return _affine.affine(_pixel_rows(x), w, bias, relu), w

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved, **settings: Any) -> Gradients:
        return _flattened_gradients(_dense_gradients_on_cpu, dy, saved, **settings)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved, **settings: Any) -> Gradients:
        return _flattened_gradients(_dense_gradients_on_gpu, dy, saved, **settings)


def _pixel_rows(x: Array) -> Array:
    """Each image as a row, pixel by pixel."""
    return x.transpose(_layout.channels_last(x.ndim)).reshape(len(x), math.prod(x.shape[1:]))


def _rows_swapped(w: Array, groups: int, size: int) -> Array:
    """A matrix whose rows come in so many groups of that size, with the groups interleaved."""
    return w.reshape(groups, size, w.shape[1]).transpose(1, 0, 2).reshape(w.shape)


def _flattened_gradients(gradients: Any, dy: Array, saved: Saved, relu: bool) -> Gradients:
    x, w, bias = saved.inputs
    inputs = _pixel_rows(x), cast(saved.extra, w.dtype), bias
    dx, dw, db = gradients(dy, saved._replace(inputs=inputs), relu)
    if dx is not None:
        stored, axes = _layout.stored_channels_last(x.shape)
        dx = dx.reshape(stored).transpose(axes)
    return dx, None if dw is None else _rows_swapped(dw, math.prod(x.shape[2:]), x.shape[1]), db


def _dense_gradients_on_cpu(dy: Array, saved: Saved, relu: bool) -> Gradients:
    dy, db = through_epilogue(cpu, dy, saved, relu)
    (a, b, _), (wants_a, wants_b, _) = saved.inputs, saved.wanted
    return cpu.matmul(dy, b.T) if wants_a else None, cpu.matmul(a.T, dy) if wants_b else None, db


def _dense_gradients_on_gpu(dy: Array, saved: Saved, relu: bool) -> Gradients:
    (a, b, bias), (wants_a, wants_b, wants_bias) = saved.inputs, saved.wanted
    if relu or not (wants_b and wants_bias):
        dy, db = through_epilogue(_epilogues, dy, saved, relu)
        return *_gradients(_blas.matmul, dy, saved), db
    dw, db = _affine.product_and_sum(a.T, dy)
    return _blas.matmul(dy, b.T) if wants_a else None, dw, db.reshape(bias.shape)


def through_epilogue(kernels: Any, dy: Array, saved: Saved, relu: bool) -> tuple[Array, Array]:
    """The gradient before the ReLU, if there is one, and that of the bias, which is operand 2."""
    if not saved.wanted[2]:
        return kernels.relu_backward(saved.output, dy) if relu else dy, None
    dy, db = kernels.relu_backward_sum(saved.output, dy) if relu else (dy, kernels.channel_sum(dy))
    return dy, db.reshape(saved.inputs[2].shape)


class matmul(Op):
    """`a @ b`: (..., M, K) by (..., K, N), with leading axes that broadcast.

    A vector counts as a row on the left and as a column on the right, and that axis is dropped.
    """

    _role = Role.NARROW

    def __new__(cls, a: Any, b: Any) -> Any:
        a, b = as_operand(a, "a"), as_operand(b, "b")
        if a.ndim == b.ndim == 2:
            return dot(a, b)
        dtype = integer_type((a, b))
        return cls._apply(a, b) if dtype is None else IntegerProduct(a, b, dtype)

    _shape = staticmethod(_matrices.product_shape)

    @classmethod
    def _oper_cpu(cls, a: Array, b: Array) -> Array:
        return _matrices.product(_multiply_on_cpu, a, b)

    @classmethod
    def _oper_gpu(cls, a: Array, b: Array) -> Array:
        return _matrices.product(_blas.matmul, a, b)

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        return self._gradients(_multiply_on_cpu, dy, saved)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        return self._gradients(_blas.matmul, dy, saved)

    @staticmethod
    def _gradients(multiply: Any, dy: Array, saved: Saved) -> Gradients:
        a, b = _matrices.as_matrices(*saved.inputs)
        dy = dy.reshape(_matrices.product_shape(a.shape, b.shape))
        gradients = _gradients(multiply, dy, saved._replace(inputs=(a, b)))
        if b.ndim > 2:  # the engine sums over the axes that were broadcast
            return gradients
        pairs = zip(gradients, saved.inputs, strict=True)
        return [None if each is None else each.reshape(given.shape) for each, given in pairs]


def _multiply_on_cpu(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim == b.ndim == 2:
        return cpu.matmul(a, b)
    y = np.empty(_matrices.product_shape(a.shape, b.shape), a.dtype)
    batch = y.shape[:-2]
    a, b = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    for position in np.ndindex(batch):
        y[position] = cpu.matmul(a[position], b[position])
    return y


def _gradients(multiply: Any, dy: Array, saved: Saved) -> Gradients:
    a, b = saved.inputs[:2]
    return (
        multiply(dy, _matrices.swapped(b)) if saved.wanted[0] else None,
        multiply(_matrices.swapped(a), dy) if saved.wanted[1] else None,
    )
