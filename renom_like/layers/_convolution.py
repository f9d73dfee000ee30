"""Convolution: one op for any rank, groups and direction, and the layers over it.

`filter`, `stride` and `dilation` are a whole number, or one for each spatial axis. So is `padding`,
whose entry for an axis may also be a pair, (before, after). As in ReNom, filters are flipped.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from renom_like import cpu
from renom_like._initializers import Gaussian
from renom_like._layout import Shape
from renom_like._window import Window, per_axis
from renom_like.core._arrays import Array, channels_last
from renom_like.core._mixed import Role
from renom_like.core._node import Node, Variable
from renom_like.core._op import Gradients, Op, Saved, as_operand
from renom_like.cuda import _convolution_routes as gpu
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.layers import _images
from renom_like.layers._base import DEFAULT_INITIALIZER, Weighted

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


_GAUSSIAN = Gaussian()
_CHANNELS_OF_INPUTS = 4


class Convolution(Op):
    """x (N, C, ...) with w (K, C / groups, ...), plus K biases. `flip` makes it a true one.

    If `transposed`, it is the adjoint of that, and w is (C, K / groups, ...).
    """

    _role = Role.NARROW_IMAGES

    def __new__(
        cls,
        x: Any,
        w: Any,
        b: Any,
        window: Window,
        groups: int = 1,
        flip: bool = True,
        transposed: bool = False,
    ) -> Self:
        w = as_operand(w, "w")
        return cls._apply(x, w, b, window=window, groups=groups, flip=flip, transposed=transposed)

    @staticmethod
    def _shape(
        x: Shape,
        w: Shape,
        b: Shape | None,
        window: Window,
        groups: int,
        flip: bool,
        transposed: bool,
    ) -> Shape:
        _images.check_rank(x, len(window.size))
        if w[2:] != window.size or w[0] % groups:
            first, second = ("channels", "filters") if transposed else ("filters", "channels")
            raise ShapeError(
                f"w has shape {w}, but must be ({first}, {second}, *{window.size}) for this filter"
                + (f", with the {first} a multiple of the {groups} groups." if groups > 1 else ".")
            )
        channels, filters = (w[0], w[1] * groups) if transposed else (w[1] * groups, w[0])
        if x[1] != channels:
            raise ShapeError(
                f"{_images.describe(x)}\nAxis 1 is {x[1]} but must be {channels}, because w "
                f"has shape {w}{f' and there are {groups} groups' if groups > 1 else ''}."
                + (_images.layout_advice(x) if x[-1] == channels else "")
            )
        if b is not None and (math.prod(b) != filters or max(b, default=1) != filters):
            raise ShapeError(
                f"b has shape {b}, but must hold one value for each of {filters} filters."
            )
        size = _images.transposed_size if transposed else _images.output_size
        return x[0], filters, *size(x, window)

    @classmethod
    def _oper_cpu(cls, x: Array, w: Array, b: Array, **settings: Any) -> Array:
        return _convolve(cpu, x, w, b, **settings)

    @classmethod
    def _oper_gpu(cls, x: Array, w: Array, b: Array, **settings: Any) -> Array:
        images = kept_images(x)
        return _convolve(gpu, x if images is None else images, w, b, **settings), images

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved, **settings: Any) -> Gradients:
        return _gradients(cpu, dy, saved, **settings)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved, **settings: Any) -> Gradients:
        if saved.extra is not None:
            saved = saved._replace(inputs=(saved.extra, *saved.inputs[1:]))
        return _gradients(gpu, dy, saved, **settings)


def kept_images(x: Array) -> Array:
    """On a GPU, x channels-last for both passes, if its few channels make it cheap to keep.

    A model's input is the one array that usually comes in another order.
    """
    is_kept = isinstance(x, GPUValue) and x.shape[1] <= _CHANNELS_OF_INPUTS
    return channels_last(x) if is_kept else None


def _convolve(
    kernels: Any,
    x: Array,
    w: Array,
    b: Array,
    window: Window,
    groups: int,
    flip: bool,
    transposed: bool,
) -> Array:
    if not transposed:
        return kernels.convolution(x, w, b, window, groups, flip)
    shape = len(x), w.shape[1] * groups, *window.input_size(x.shape[2:])
    y = kernels.convolution_backward_data(x, w, shape, window, groups, flip)
    if b is not None:
        y += b.reshape(b.size, *(1 for _ in window.size))
    return y


def _gradients(kernels: Any, dy: Array, saved: Saved, **settings: Any) -> Gradients:
    db = kernels.channel_sum(dy).reshape(saved.inputs[2].shape) if saved.wanted[2] else None
    return *gradients_of(kernels, dy, saved, **settings), db


def gradients_of(
    kernels: Any, dy: Array, saved: Saved, window: Window, groups: int, flip: bool, transposed: bool
) -> Gradients:
    """The gradients of x and w, where they are wanted."""
    (x, w, *_), (wants_x, wants_w, *_) = saved.inputs, saved.wanted
    geometry = window, groups, flip
    dx = None
    if wants_x and transposed:
        dx = kernels.convolution(dy, w, None, *geometry)
    elif wants_x:
        dx = kernels.convolution_backward_data(dy, w, x.shape, *geometry)
    ends = (dy, x) if transposed else (x, dy)
    if not wants_w:
        return dx, None
    order = {"like": w} if kernels is cpu else {}
    return dx, kernels.convolution_backward_filter(*ends, w.shape, *geometry, **order)


def conv2d(
    x: Any, w: Any, b: Any, filter: Any = 3, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Node:
    """x (N, C, H, W) convolved with w (K, C, *filter), plus b (1, K, 1, 1) unless it is None.

    As in ReNom, the filter is flipped: this is PyTorch's conv2d with `w.flip(2, 3)`.
    """
    return Convolution(x, w, b, Window.of(2, filter, stride, padding, dilation))


def deconv2d(
    x: Any, w: Any, b: Any, filter: Any = 3, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Node:
    """The transpose of `conv2d`: x (N, C, H, W) with w (C, K, *filter), plus b unless it is None.

    An axis of n becomes stride * (n - 1) + dilation * (filter - 1) + 1, less its padding.
    """
    return Convolution(x, w, b, Window.of(2, filter, stride, padding, dilation), transposed=True)


class _ConvolutionLayer(Weighted):
    """The layers differ in these three attributes, and in their constructors' signatures."""

    _rank: ClassVar[int | None] = 2  # None takes it from the input
    _transposed: ClassVar[bool] = False
    _first_bias: ClassVar[float] = 0

    def __init__(self, channel: Any, groups: int, geometry: tuple[Any, ...], *rest: Any) -> None:
        """`geometry` is (filter, stride, padding, dilation); `rest` is for `Weighted`."""
        (self._groups,) = per_axis("groups", groups, 1)
        # As in ReNom, a channel of None is set as `_channel` before the first call.
        self._channel = None if channel is None else self._checked(channel)
        self._windows = _images.windows(Window.of, self._rank, *geometry)
        super().__init__(*rest)

    def _checked(self, channel: Any) -> int:
        (filters,) = per_axis("channel", channel, 1)
        if filters % self._groups:
            raise ValueError(
                f"channel is {channel}, which is not a multiple of {self._groups} groups."
            )
        return filters

    def weight_initiallize(self, input_size: Shape) -> None:
        window = _images.window_for((1, *input_size), self._windows)
        channels, filters = input_size[0], self._checked(self._channel)
        many, few = (channels, filters) if self._transposed else (filters, channels)
        b_shape = 1, filters, *(1 for _ in window.size)
        self._make_parameters((many, few // self._groups, *window.size), b_shape)
        if self._first_bias and not self._ignore_bias:
            self.params["b"] = Variable(np.full(b_shape, self._first_bias))

    def _check_input(self, shape: Shape) -> None:
        if self.params:
            _images.check_rank(shape, self.params.w.ndim - 2)
            return
        size = _images.transposed_size if self._transposed else _images.output_size
        size(shape, _images.window_for(shape, self._windows))
        if shape[1] % self._groups:
            raise ShapeError(
                f"{_images.describe(shape)}\nAxis 1 is {shape[1]} but must be a multiple of "
                f"{self._groups}, the number of groups."
            )

    def forward(self, x: Any) -> Node:
        window = _images.window_for(np.shape(x), self._windows)
        w, b = self.params.w, self.params.get("b")
        return Convolution(x, w, b, window, self._groups, transposed=self._transposed)


class Conv2d(_ConvolutionLayer):
    """`conv2d` with its own w (channel, C, *filter) and b (1, channel, 1, 1)."""

    def __init__(
        self,
        channel: int | None = 32,
        filter: Any = 3,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
    ) -> None:
        geometry = filter, stride, padding, dilation
        super().__init__(channel, 1, geometry, input_size, ignore_bias, initializer, weight_decay)


class GroupConv2d(_ConvolutionLayer):
    """`Conv2d` in which each filter sees one group's channels: w (channel, C / groups, *filter)."""

    def __init__(
        self,
        channel: int | None = 32,
        filter: Any = 3,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int = 1,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
    ) -> None:
        rest = input_size, ignore_bias, initializer, weight_decay
        super().__init__(channel, groups, (filter, stride, padding, dilation), *rest)


class Deconv2d(_ConvolutionLayer):
    """`deconv2d` with its own w (C, channel / groups, *filter) and b (1, channel, 1, 1)."""

    _transposed = True

    def __init__(
        self,
        channel: int | None = 1,
        filter: Any = 3,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
        *,
        groups: int = 1,
    ) -> None:
        rest = input_size, ignore_bias, initializer, weight_decay
        super().__init__(channel, groups, (filter, stride, padding, dilation), *rest)


class ConvNd(_ConvolutionLayer):
    """Convolves x (N, C, ...), with 1 to 3 spatial axes, with w (channel, C / groups, *filter)."""

    _rank: ClassVar[int | None] = None

    def __init__(
        self,
        channel: int | None = 2,
        filter: Any = 3,
        padding: Any = 0,
        stride: Any = 1,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = _GAUSSIAN,
        weight_decay: float | None = 0,
        *,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        rest = input_size, ignore_bias, initializer, weight_decay
        super().__init__(channel, groups, (filter, stride, padding, dilation), *rest)


class Conv3d(ConvNd):
    """`ConvNd` for x (N, C, D, H, W)."""

    _rank = 3


class DeconvNd(ConvNd):
    """The transpose of `ConvNd`, with w (C, channel / groups, *filter). Its b starts at 1."""

    _transposed = True
    _first_bias = 1
