"""Softmax and log-softmax over any axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from renom_like import _dtypes, _layout, cpu
from renom_like._layout import Shape, one_axis
from renom_like._settings import whole_number
from renom_like.core._arrays import Array
from renom_like.core._mixed import wide_type
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Op, Saved, constant
from renom_like.cuda import _constants as c
from renom_like.cuda import _cudnn_ops
from renom_like.cuda._activation_calls import like_first
from renom_like.cuda._kernel import index_type, load_kernel, pack_width, share_rows
from renom_like.cuda._routes import by_route
from renom_like.layers._base import Function
from renom_like.layers._kept_scores import keep_scores_for_a_loss

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


class _OverAxis(Op):
    """What the two have in common. `dtype` is the result's."""

    _logarithm: ClassVar[bool]

    def __new__(cls, x: Any, axis: int = 1) -> Self:
        x = constant(x)
        return cls._apply(x, axis=one_axis(x.shape, axis), dtype=wide_type(cls._common_type([x])))

    @staticmethod
    def _shape(x: Shape, axis: int, dtype: np.dtype) -> Shape:
        return x

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return settings["dtype"]

    @classmethod
    def _oper_cpu(cls, x: Array, axis: int, dtype: np.dtype) -> Array:
        return cpu.softmax(x, axis, cls._logarithm)

    def _backward_cpu(
        self, context: Grads, dy: Array, saved: Saved, axis: int, dtype: np.dtype
    ) -> Gradients:
        return (cpu.softmax_backward(saved.output, dy, axis, self._logarithm),)

    @classmethod
    def _oper_gpu(cls, x: Array, axis: int, dtype: np.dtype) -> Array:
        return cls._on_rows([x], axis, x.dtype, dtype)

    def _backward_gpu(
        self, context: Grads, dy: Array, saved: Saved, axis: int, dtype: np.dtype
    ) -> Gradients:
        return (self._on_rows([saved.output, dy], axis, saved.inputs[0].dtype, dtype),)

    @classmethod
    def _on_rows(cls, inputs: list[Array], axis: int, x_type: np.dtype, y_type: np.dtype) -> Array:
        """y from [x], or dx from [y, dy]. Both routes work on rows, with `axis` the fastest."""
        first, forward = inputs[0], len(inputs) == 1
        result_type = y_type if forward else x_type
        if not first.size:
            return first._empty(dtype=result_type)
        order = (*(each for each in first._order if each != axis), axis)
        classes = first.shape[axis]
        rows = first.size // classes
        matrices = [each._dense(order)._view((rows, classes), (classes, 1)) for each in inputs]

        def by_cudnn() -> Array:
            function = _cudnn_ops.softmax_forward if forward else _cudnn_ops.softmax_backward
            algorithm = c.CUDNN_SOFTMAX_LOG if cls._logarithm else c.CUDNN_SOFTMAX_ACCURATE
            settings = algorithm, c.CUDNN_SOFTMAX_MODE_CHANNEL
            return like_first(function, settings, *(each._as(y_type) for each in matrices))

        def by_kernel() -> Array:
            name, real = "softmax" if forward else "softmax_backward", _dtypes.computed_in(y_type)
            result = first._empty((rows, classes), result_type)
            width = pack_width(
                classes, *sorted([*matrices, result], key=lambda each: each.itemsize)
            )
            types = {"X": x_type, "Y": y_type, "Real": real, "Index": index_type(first.size)}
            kernel = load_kernel(__package__, "softmax.cu", name, WIDTH=width, **types)
            lanes, blocks = share_rows(rows, classes // width)
            kernel(blocks, *matrices, result, cls._logarithm, rows, classes, lanes)
            return result

        result = by_route(by_cudnn, by_kernel, cudnn_is_faster=False)
        return result._view(first.shape, _layout.dense_strides(first.shape, order))


class softmax(_OverAxis):
    """exp(x) over its sum along `axis`, which is 1 at any rank unless given.

    The result has x's shape.
    """

    _logarithm = False

    def __new__(cls, x: Any, axis: int = 1) -> Self:
        return keep_scores_for_a_loss(super().__new__(cls, x, axis), x, axis)


class log_softmax(_OverAxis):
    """The logarithm of `softmax`, which stays exact where that would round to 0.

    The result has x's shape.
    """

    _logarithm = True


def wide_log_softmax(x: Node) -> Node:
    """The log-softmax over axis 1 in float32 at least, for a loss to be summed from."""
    return log_softmax._apply(x, axis=1, dtype=_dtypes.computed_in(log_softmax._common_type([x])))


class _AxisLayer(Function):
    _op: ClassVar[type[_OverAxis]]

    def __init__(self, axis: int = 1) -> None:
        self._axis = whole_number("axis", axis)

    def forward(self, x: Any) -> Node:
        return self._op(x, self._axis)


class Softmax(_AxisLayer):
    """`softmax` as a layer."""

    _op = softmax


class LogSoftmax(_AxisLayer):
    """`log_softmax` as a layer."""

    _op = log_softmax
