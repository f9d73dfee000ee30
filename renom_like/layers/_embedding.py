"""The embedding: a table with a row of features for each index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from renom_like import cpu
from renom_like._layout import Shape
from renom_like._settings import flag
from renom_like._window import per_axis
from renom_like.core._arrays import Array
from renom_like.core._deferred import check_on_host
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Op, Saved, as_operand, constant
from renom_like.core._views import Reshape
from renom_like.cuda import _embedding as kernels
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.layers._base import DEFAULT_INITIALIZER, Weighted

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


def whole_numbers(values: Array, size: int, name: str) -> Array:
    """`values` as int64, if each is from 0 to `size` - 1. A GPU raises at the next read."""
    if isinstance(values, GPUValue):
        return kernels.whole_numbers(values, size)
    if values.dtype.kind in "iu" and values.min(initial=0) >= 0 and values.max(initial=0) < size:
        return values.astype(np.int64)
    wide = values.astype(np.float64)
    good = (wide >= 0) & (wide < size) & (wide == np.floor(wide))
    if not good.all():
        place = tuple(map(int, np.argwhere(~good)[0]))
        raise IndexError(
            f"{name}{list(place)} is {values[place]}, but must be a whole number from 0 to "
            f"{size - 1}."
        )
    return wide.astype(np.int64)


def as_indices(values: Any, size: int, name: str) -> Node:
    """`values` as a Node in which none is rounded. Those on the host are checked at once."""
    values = as_operand(values, name)
    kernels.require_exact(values.dtype, size, name)
    if isinstance(values, np.ndarray):
        return constant(whole_numbers(values, size, name))
    if isinstance(values, Node):
        check_on_host(values, whole_numbers, size, name)
    return constant(values)


class Lookup(Op):
    """`w[x]`, for indices x of any shape."""

    _uncast = (0,)

    def __new__(cls, x: Any, w: Any) -> Self:
        return cls._apply(as_indices(x, kernels.table_shape(np.shape(w))[0], "x"), w)

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return super()._common_type(operands[1:])

    @staticmethod
    def _shape(x: Shape, w: Shape) -> Shape:
        return *x, w[1]

    @classmethod
    def _oper_cpu(cls, x: Array, w: Array) -> tuple[Array, Array]:
        rows = whole_numbers(x, len(w), "x")  # they may have come from a GPU
        return cpu.take_rows(w, rows), rows

    @classmethod
    def _oper_gpu(cls, x: Array, w: Array) -> tuple[Array, Array]:
        rows = whole_numbers(x, len(w), "x")
        return kernels.look_up(rows, w), rows

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        return None, cpu.add_rows(dy, saved.extra, saved.inputs[1].shape)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        return None, kernels.add_rows(saved.extra, dy, saved.inputs[1].shape)


def embedding(x: Any, w: Any, keepdims: bool = False) -> Node:
    """The rows of w (V, M) that x names: (N,) gives (N, M), and (N, T) gives (N, T, M).

    (N, 1) gives (N, M) as in ReNom, or with `keepdims` (N, 1, M).
    The indices are whole numbers from 0 to V - 1, as integers or as floats.
    """
    y = Lookup(x, w)
    shape = (*kernels.index_shape(y.shape[:-1]), y.shape[-1])
    return y if flag("keepdims", keepdims) or y.shape == shape else Reshape(y, shape)


class Embedding(Weighted):
    """`embedding` with w (input_size, output_size). `input_size` is the number of indices.

    `keepdims` says whether (N, 1) is a sequence of one step. If it is left out, (N, 1) is not, and
    is refused once the layer has seen longer sequences.
    """

    _keepdims: bool | None = None
    _has_seen_steps = False

    def __init__(
        self,
        output_size: int,
        input_size: Any,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = None,
        *,
        keepdims: bool | None = None,
    ) -> None:
        self._keepdims = None if keepdims is None else flag("keepdims", keepdims)
        (self._output_size,) = per_axis("output_size", output_size, 1)
        (self._input_size,) = per_axis("input_size", input_size, 1)
        super().__init__(input_size, True, initializer, weight_decay)

    def weight_initiallize(self, input_size: Shape) -> None:
        """The shape of a sample says nothing about the number of indices, so it is not used."""
        self._make_parameters((self._input_size, self._output_size), ())

    def forward(self, x: Any) -> Node:
        shape = np.shape(x)
        if self._keepdims is None and len(shape) == 2:
            if shape[1] > 1:
                vars(self)["_has_seen_steps"] = True  # no edit, since it changes no result
            elif shape[1] == 1 and self._has_seen_steps:
                raise ShapeError(
                    f"x has shape {shape}, whose last axis would be dropped as in ReNom, but the "
                    "layer has seen sequences (N, T). Make it with keepdims=True to get (N, 1, M), "
                    "or with keepdims=False to get (N, M)."
                )
        return embedding(x, self.params.w, bool(self._keepdims))
