"""Local response normalisation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like._settings import checked, whole_number
from renom_like.core._arrays import Array, channels_last
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Saved
from renom_like.cuda import _cudnn_ops
from renom_like.cuda._activation_calls import LRNDescriptor, like_first
from renom_like.cuda._formula import Formula
from renom_like.cuda._kernel import blocks_for, index_type, load_kernel
from renom_like.cuda._routes import by_route
from renom_like.errors import ShapeError, _NoEngineError
from renom_like.layers._base import Function

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


_root = Formula(lambda squares, k, a: np.sqrt(k + a * squares), "lrn_root")
# `root` is sqrt(k + a * the window's squares). Dividing by it first keeps each factor in range.
_normalised = Formula(lambda x, root, b: x / root * root ** (1 - 2 * b), "lrn")
# What an output sends back to each x / root in its window.
_sent = Formula(
    lambda x, dy, root, a, b: -2 * a * b * (x / root) * _normalised.function(dy, root, b),
    "lrn_sent",
)
_gradient = Formula(
    lambda dy, received, root, b: _normalised.function(dy, root, b) + received, "lrn_gradient"
)
# The roots for which the CPU's float32 has range enough.
_LEAST_ROOT, _LARGEST_ROOT = 1e-6, 1e6


class Response(NamedTuple):
    """The settings. A window holds the channels within `reach` of its own."""

    reach: int
    k: float
    a: float
    b: float

    @classmethod
    def of(cls, n: int, k: float, a: float, b: float) -> Response:
        return cls(
            whole_number("n", n, least=1) // 2, checked("k", k), checked("a", a), checked("b", b)
        )

    def roots(self, x: Array) -> Array:
        """sqrt(k + a * the sum of squares) for each element's window, in float32 at least."""
        if not isinstance(x, np.ndarray):
            return self._launched("window_roots", x, self.k, self.a)
        with np.errstate(all="ignore"):
            roots = _root(self._window_sum(x * x), self.k, self.a)
            is_in_range = not x.size or _LEAST_ROOT < roots.min() <= roots.max() < _LARGEST_ROOT
        return roots if is_in_range or x.itemsize == 8 else self.roots(x.astype(_dtypes.FLOAT64))

    def received(self, x: Array, sent: Array, roots: Array) -> Array:
        """The sum of x / root * sent, over the roots and what is sent in each element's window."""
        if not isinstance(x, np.ndarray):
            return self._launched("window_gradients", x, channels_last(sent), roots)
        with np.errstate(all="ignore"):
            return x * self._window_sum(sent / roots)

    def _window_sum(self, terms: np.ndarray) -> np.ndarray:
        sums = terms.copy("K")
        for distance in range(1, min(self.reach, terms.shape[1]) + 1):
            sums[:, distance:] += terms[:, :-distance]
            sums[:, :-distance] += terms[:, distance:]
        return sums

    def _launched(self, name: str, x: Array, *arguments: Any) -> Array:
        real, index = _dtypes.computed_in(x.dtype), index_type(x.size, x.shape[1])
        y = x._empty(dtype=real, order=_layout.channels_last(x.ndim))
        kernel = load_kernel(__package__, "lrn.cu", name, T=x.dtype, Real=real, Index=index)
        sizes = x.size, x.shape[1], min(self.reach, x.shape[1])
        kernel(blocks_for(x.size), channels_last(x), *arguments, y, *sizes)
        return y

    def by_cudnn(self, function: Any, *inputs: Array) -> Array:
        """cuDNN divides `a` by the size of the window, and an even size is lopsided there."""
        n = 2 * min(self.reach, max(inputs[0].shape[1] - 1, 0)) + 1
        try:
            descriptor = LRNDescriptor(n, self.a * n, self.b, self.k)
        except ValueError as error:
            raise _NoEngineError(f'{error} Try config.use_cudnn = "auto".', "cuDNN") from None
        return like_first(function, [descriptor._cudnn], *inputs)


class lrn(ArrayOp):
    """x / (k + a * the sum of x ** 2 over the channels within n // 2) ** b, for x (N, C, ...)."""

    def __new__(cls, x: Any, n: int = 5, k: float = 2, a: float = 1e-4, b: float = 0.75) -> Self:
        return cls._apply(x, response=Response.of(n, k, a, b))

    @staticmethod
    def _shape(x: Shape, response: Response) -> Shape:
        if len(x) < 2:
            raise ShapeError(f"x has shape {x}, but must be (batch, channels, ...).")
        return x

    @staticmethod
    def _forward(x: Array, response: Response) -> Array:
        return _normalised(x, response.roots(x), response.b, dtype=x.dtype)

    def _backward(self, dy: Array, saved: Saved, response: Response) -> Gradients:
        x = saved.inputs[0]
        roots = response.roots(x)
        received = response.received(x, _sent(x, dy, roots, response.a, response.b), roots)
        return (_gradient(dy, received, roots, response.b, dtype=x.dtype),)

    @classmethod
    def _oper_gpu(cls, x: Array, response: Response) -> Array:
        return by_route(
            lambda: response.by_cudnn(_cudnn_ops.lrn_forward, x),
            lambda: cls._forward(x, response),
            cudnn_is_faster=False,
        )

    def _backward_gpu(
        self, context: Grads, dy: Array, saved: Saved, response: Response
    ) -> Gradients:
        arrays = saved.inputs[0], saved.output, dy
        return by_route(
            lambda: (response.by_cudnn(_cudnn_ops.lrn_backward, *arrays),),
            lambda: self._backward(dy, saved, response),
            cudnn_is_faster=False,
        )


class Lrn(Function):
    """`lrn` as a layer."""

    def __init__(self, n: int = 5, k: float = 2, a: float = 1e-4, b: float = 0.75) -> None:
        self._response = Response.of(n, k, a, b)

    def forward(self, x: Any) -> Node:
        return lrn._apply(x, response=self._response)
