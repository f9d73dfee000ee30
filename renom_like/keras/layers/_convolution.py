"""The convolutions. A kernel has Keras's shape, and lies in memory as the op's filter does."""

from __future__ import annotations

from typing import Any, ClassVar

from renom_like._layout import Shape
from renom_like._settings import flag, whole_number
from renom_like._window import Window
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras import activations
from renom_like.keras._checks import one_of
from renom_like.keras._lookup import lacking
from renom_like.keras._variable import Variable
from renom_like.keras.layers._core import activated
from renom_like.keras.layers._spatial import _Spatial
from renom_like.layers._convolution import Convolution
from renom_like.layers._resampling import transposed_to
from renom_like.layers._weight_views import viewed


class _Convolving(_Spatial):
    """What the four kinds share."""

    _may_be_causal: ClassVar[bool] = False

    def _set(self, geometry: tuple[Any, ...], activation: Any, use_bias: bool) -> None:
        kernel_size, strides, padding, dilation_rate = geometry
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.strides = self._per_axis("strides", strides)
        self.dilation_rate = self._per_axis("dilation_rate", dilation_rate)
        paddings = "valid", "same", *["causal"] * self._may_be_causal
        self.padding = one_of(self, "padding", padding, *paddings)
        self.activation = activations.get(activation)
        self.use_bias = flag("use_bias", use_bias)

    def _channels(self, given: Any, expected: int | None = None) -> int:
        self._check_images(given)
        return self._size_on(getattr(given, "shape", given), self._channel_axis, expected)

    def _filter(self, role: str, shape: Shape, name: str = "") -> Variable:
        """A weight (*size, channels, filters)."""
        rank = self._rank
        return self._weight(role, shape, name, _order=(rank + 1, *range(rank), rank))

    def _as_filter(self, kernel: Node) -> Node:
        return viewed(kernel, order=(self._rank + 1, self._rank, *range(self._rank)))

    def _depthwise_filter(self, channels: int, multiplier: int, name: str) -> Variable:
        shape = (*self.kernel_size, channels, multiplier)
        return self._weight("depthwise", shape, name, _order=self._by_channel)

    @property
    def _by_channel(self) -> Shape:
        return self._rank, self._rank + 1, *range(self._rank)

    def _make_bias(self, filters: int) -> None:
        self.bias = self._weight("bias", (filters,)) if self.use_bias else None

    def _window(self) -> Window:
        none = (0,) * self._rank
        return Window(self.kernel_size, self.strides, none, none, self.dilation_rate)

    def _convolved(self, x: Node, w: Node, b: Node | None, groups: int) -> Node:
        window = self._padded(self._window(), x.shape[2:], self.padding)
        return Convolution(x, w, b, window, groups, flip=False)

    def _by_depth(self, inputs: Node, kernel: Node, b: Node | None) -> Node:
        channels = self._channels(inputs, kernel.shape[-2])
        w = viewed(kernel, (channels * kernel.shape[-1], 1, *self.kernel_size), self._by_channel)
        return self._convolved(self._inward(inputs), w, b, channels)


@lacking("", hooks="convolution_op")
class _Conv(_Convolving):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, activity_regularizer=activity_regularizer, **kwargs)
        self._set((kernel_size, strides, padding, dilation_rate), activation, use_bias)
        self.filters = whole_number("filters", filters, 1)
        self.groups = whole_number("groups", groups, 1)
        if self.filters % self.groups:
            raise ValueError(f"filters is {filters}, which is not a multiple of {groups} groups.")
        self._declare("kernel", kernel_initializer, kernel_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)

    def build(self, input_shape: Any) -> None:
        channels = self._channels(input_shape)
        if channels % self.groups:
            raise ShapeError(
                f"The input of {self.name} has {channels} channels, which is not a multiple of "
                f"{self.groups} groups."
            )
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = self._filter("kernel", shape)
        self._make_bias(self.filters)

    def call(self, inputs: Node) -> Node:
        self._channels(inputs, self.kernel.shape[-2] * self.groups)
        w = self._as_filter(self.kernel)
        y = self._convolved(self._inward(inputs), w, self.bias, self.groups)
        return activated(self.activation, y, self._outward)


class _ConvTranspose(_Convolving):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, activity_regularizer=activity_regularizer, **kwargs)
        self._set((kernel_size, strides, padding, dilation_rate), activation, use_bias)
        self.filters = whole_number("filters", filters, 1)
        extras = output_padding
        if extras is not None:
            extras = self._per_axis("output_padding", extras, least=0)
            if any(n >= s for n, s in zip(extras, self.strides, strict=True)):
                raise ValueError(
                    f"output_padding is {output_padding}, but must be less than strides, {strides}."
                )
        self.output_padding = extras
        self._declare("kernel", kernel_initializer, kernel_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)

    def build(self, input_shape: Any) -> None:
        shape = (*self.kernel_size, self.filters, self._channels(input_shape))
        self.kernel = self._filter("kernel", shape)
        self._make_bias(self.filters)

    def call(self, inputs: Node) -> Node:
        self._channels(inputs, self.kernel.shape[-1])
        x, window = self._inward(inputs), self._window()
        extras = self.output_padding or (None,) * self._rank
        sizes = tuple(map(self._length, x.shape[2:], window.extent, self.strides, extras))
        y = transposed_to(x, self._as_filter(self.kernel), self.bias, window, sizes)
        return activated(self.activation, y, self._outward)

    def _length(self, size: int, extent: int, stride: int, extra: int | None) -> int:
        if extra is None:
            return size * stride + (max(extent - stride, 0) if self.padding == "valid" else 0)
        return (size - 1) * stride + extra + (extent if self.padding == "valid" else extent % 2)


class _DepthwiseConv(_Convolving):
    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, activity_regularizer=activity_regularizer, **kwargs)
        self._set((kernel_size, strides, padding, dilation_rate), activation, use_bias)
        self.depth_multiplier = whole_number("depth_multiplier", depth_multiplier, 1)
        self._declare("depthwise", depthwise_initializer, depthwise_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)

    def build(self, input_shape: Any) -> None:
        channels = self._channels(input_shape)
        self.kernel = self._depthwise_filter(channels, self.depth_multiplier, "kernel")
        self._make_bias(channels * self.depth_multiplier)

    def call(self, inputs: Node) -> Node:
        y = self._by_depth(inputs, self.kernel, self.bias)
        return activated(self.activation, y, self._outward)


class _SeparableConv(_Convolving):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, activity_regularizer=activity_regularizer, **kwargs)
        self._set((kernel_size, strides, padding, dilation_rate), activation, use_bias)
        self.filters = whole_number("filters", filters, 1)
        self.depth_multiplier = whole_number("depth_multiplier", depth_multiplier, 1)
        self._declare("depthwise", depthwise_initializer, depthwise_regularizer)
        self._declare("pointwise", pointwise_initializer, pointwise_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)

    def build(self, input_shape: Any) -> None:
        channels, multiplier = self._channels(input_shape), self.depth_multiplier
        self.depthwise_kernel = self._depthwise_filter(channels, multiplier, "depthwise_kernel")
        shape = (*(1,) * self._rank, channels * multiplier, self.filters)
        self.pointwise_kernel = self._filter("pointwise", shape, "pointwise_kernel")
        self._make_bias(self.filters)

    def call(self, inputs: Node) -> Node:
        deep = self._by_depth(inputs, self.depthwise_kernel, None)
        w, point = self._as_filter(self.pointwise_kernel), Window.of(self._rank, 1, 1, 0)
        y = Convolution(deep, w, self.bias, point, flip=False)
        return activated(self.activation, y, self._outward)


class Conv1D(_Conv):
    """Convolves x (batch, steps, channels). Its kernel is (*size, in, filters)."""

    _rank = 1
    _may_be_causal = True


class Conv2D(_Conv):
    """Convolves x (batch, height, width, channels). Its kernel is (*size, in, filters)."""

    _rank = 2


class Conv3D(_Conv):
    """Convolves x (batch, depth, height, width, channels). Its kernel is (*size, in, filters)."""

    _rank = 3


class Conv1DTranspose(_ConvTranspose):
    """The transpose of `Conv1D`, with a kernel (*size, filters, channels)."""

    _rank = 1


class Conv2DTranspose(_ConvTranspose):
    """The transpose of `Conv2D`, with a kernel (*size, filters, channels)."""

    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    """The transpose of `Conv3D`, with a kernel (*size, filters, channels)."""

    _rank = 3


class DepthwiseConv1D(_DepthwiseConv):
    """`Conv1D` of each channel by itself. Its kernel is (*size, channels, multiplier)."""

    _rank = 1


class DepthwiseConv2D(_DepthwiseConv):
    """`Conv2D` of each channel by itself. Its kernel is (*size, channels, multiplier)."""

    _rank = 2


class SeparableConv1D(_SeparableConv):
    """`DepthwiseConv1D`, and then a `Conv1D` of size 1."""

    _rank = 1


class SeparableConv2D(_SeparableConv):
    """`DepthwiseConv2D`, and then a `Conv2D` of size 1."""

    _rank = 2


Convolution1D, Convolution2D, Convolution3D = Conv1D, Conv2D, Conv3D
