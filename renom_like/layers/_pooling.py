"""Max and average pooling: one op each for any rank, and the layers over them.

The window's size and `stride` are a whole number, or one for each spatial axis. So is `padding`,
whose entry for an axis may also be a pair, (before, after).
"""

from __future__ import annotations

import collections
import threading
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, Self

from renom_like import cpu
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like._settings import flag
from renom_like._window import Window
from renom_like.core._arrays import Array
from renom_like.core._node import Node, array_of
from renom_like.core._op import Gradients, Op, Saved, constant
from renom_like.cuda import _pooling_routes as gpu
from renom_like.layers import _images
from renom_like.layers._base import Function

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


class pool_base(Op):
    """The class of the results of all the pooling functions and layers."""

    _takes_maximum: ClassVar[bool]
    # What unpooling needs, whether or not the op was recorded. None in a copy of the result.
    _unpooling: tuple[Any, Window] | None = None

    def __new__(cls, x: Any, window: Window, ceil_mode: bool = False) -> Self:
        x = constant(x)
        _images.check_rank(x.shape, len(window.size))
        window = window.covering(x.shape[2:]) if flag("ceil_mode", ceil_mode) else window
        return cls._apply(x, window=window)

    @staticmethod
    def _shape(x: Shape, window: Window) -> Shape:
        return *x[:2], *_images.output_size(x, window)

    @classmethod
    def _oper_gpu(cls, x: Array, window: Window) -> tuple[Array, Array]:
        return gpu.pool(x, window, cls._takes_maximum)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved, window: Window) -> Gradients:
        x, y, positions = saved.inputs[0], saved.output, saved.extra
        return (gpu.pool_backward(x, y, positions, dy, window, self._takes_maximum),)


class MaxPool(pool_base):
    """The maximum of each window. Padding never wins; NaN does; at a tie, the first position."""

    _takes_maximum = True

    @classmethod
    def _apply(cls, *given: Any, **settings: Any) -> Self:
        self = super()._apply(*given, **settings)
        (x,) = given
        # A trace must see where the values come from. Otherwise, later writes to x must not show.
        self._unpooling = x if mode.trace else Node._of(array_of(x)), settings["window"]
        return self

    _oper_cpu = staticmethod(cpu.max_pool)

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved, window: Window) -> Gradients:
        (x,) = saved.inputs
        # cuDNN, if it ran the forward pass, gave no positions.
        positions = cpu.max_pool(x, window)[1] if saved.extra is None else saved.extra
        return (cpu.max_pool_backward(dy, positions, x.shape, window),)


class _History(threading.local):
    """This thread's latest average poolings: the result's shape, `_unpooling` and the model."""

    def __init__(self) -> None:
        self.poolings: collections.deque[tuple[Shape, Any, Any]] = collections.deque(maxlen=256)


history = _History()


class AveragePool(pool_base):
    """The sum of each window over its number of cells, so padding counts as zeros."""

    _takes_maximum = False

    @classmethod
    def _apply(cls, *given: Any, **settings: Any) -> Self:
        self = super()._apply(*given, **settings)
        self._unpooling = given[0].shape[2:], settings["window"]
        model = None if mode.model is None else weakref.ref(mode.model)
        history.poolings.appendleft((self.shape, self._unpooling, model))
        return self

    _oper_cpu = staticmethod(cpu.average_pool)

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved, window: Window) -> Gradients:
        return (cpu.average_pool_backward(dy, saved.inputs[0].shape, window),)


def max_pool2d(
    x: Any, filter: Any = 3, stride: Any = 1, padding: Any = 0, ceil_mode: bool = False
) -> Node:
    """The maximum of each window of x (N, C, H, W). The stride is 1 unless given.

    With `ceil_mode`, a last window that hangs over the edge is kept if it holds any input.
    """
    return MaxPool(x, Window.for_pooling(2, filter, stride, padding), ceil_mode)


def average_pool2d(
    x: Any, filter: Any = 3, stride: Any = 1, padding: Any = 0, ceil_mode: bool = False
) -> Node:
    """The mean of each window of x (N, C, H, W). The arguments are those of `max_pool2d`.

    Padding, and what hangs over the edge, count as zeros.
    """
    return AveragePool(x, Window.for_pooling(2, filter, stride, padding), ceil_mode)


def _window_for(x: Node, *geometry: Any) -> Window:
    return _images.window_for(x.shape, _images.windows(Window.for_pooling, None, *geometry))


def max_poolnd(
    x: Any, kernel: Any = 3, stride: Any = 1, padding: Any = 0, ceil_mode: bool = False
) -> Node:
    """`max_pool2d` for x (N, C, ...) with 1 to 3 spatial axes."""
    x = constant(x)
    return MaxPool(x, _window_for(x, kernel, stride, padding), ceil_mode)


def average_poolnd(
    x: Any, kernel: Any = 3, stride: Any = 1, padding: Any = 0, ceil_mode: bool = False
) -> Node:
    """`average_pool2d` for x (N, C, ...) with 1 to 3 spatial axes."""
    x = constant(x)
    return AveragePool(x, _window_for(x, kernel, stride, padding), ceil_mode)


class _PoolNd(Function):
    """As in ReNom, the layers take `padding` before `stride`."""

    _op: ClassVar[type[pool_base]]
    _rank: ClassVar[int | None] = None  # None takes it from the input

    def __init__(
        self, kernel: Any = 3, padding: Any = 0, stride: Any = 1, *, ceil_mode: bool = False
    ) -> None:
        self._windows = _images.windows(Window.for_pooling, self._rank, kernel, stride, padding)
        self._ceil_mode = flag("ceil_mode", ceil_mode)

    def forward(self, x: Any) -> Node:
        x = constant(x)
        return self._op(x, _images.window_for(x.shape, self._windows), self._ceil_mode)


class _Pool2d(_PoolNd):
    _rank = 2

    def __init__(
        self, filter: Any = 3, padding: Any = 0, stride: Any = 1, *, ceil_mode: bool = False
    ) -> None:
        super().__init__(filter, padding, stride, ceil_mode=ceil_mode)


class MaxPool2d(_Pool2d):
    """`max_pool2d` as a layer, which takes `padding` before `stride`."""

    _op = MaxPool


class AveragePool2d(_Pool2d):
    """`average_pool2d` as a layer, which takes `padding` before `stride`."""

    _op = AveragePool


class MaxPoolNd(_PoolNd):
    """`max_poolnd` as a layer, which takes `padding` before `stride`."""

    _op = MaxPool


class AveragePoolNd(_PoolNd):
    """`average_poolnd` as a layer, which takes `padding` before `stride`."""

    _op = AveragePool


class MaxPool3d(MaxPoolNd):
    """`MaxPoolNd` for x (N, C, D, H, W)."""

    _rank = 3


class AveragePool3d(AveragePoolNd):
    """`AveragePoolNd` for x (N, C, D, H, W)."""

    _rank = 3
