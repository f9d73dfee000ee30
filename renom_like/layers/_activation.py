"""Activations. Each keeps NaN, and has its limit at the infinities."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from renom_like import _dtypes, config, cpu
from renom_like._settings import number
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._elementwise import Elementwise
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Saved
from renom_like.cuda import _cudnn_ops
from renom_like.cuda._activation_calls import ActivationDescriptor, like_first
from renom_like.cuda._routes import by_route
from renom_like.layers._base import Function
from renom_like.layers._kept_scores import keep_scores_for_a_loss

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def clipped(x: Any, low: Any, high: Any) -> Any:
    """For formulas: x within [low, high]."""
    return np.minimum(np.maximum(x, low), high)


def gated(x: Any, gate: Any) -> Any:
    """For formulas: x * gate, which is 0 where the gate is, even if x is infinite."""
    return np.where(gate == 0, 0, x * gate)


class _TwoRoutes(Elementwise):
    """An activation that cuDNN has too. Our kernel does the same work with less to set up."""

    _cudnn_mode: ClassVar[str]

    @classmethod
    def _by_cudnn(cls, function: Any, *inputs: Array) -> Array:
        return like_first(function, [ActivationDescriptor(cls._cudnn_mode)._cudnn], *inputs)

    @classmethod
    def _oper_gpu(cls, x: Array) -> Array:
        return by_route(
            lambda: cls._by_cudnn(_cudnn_ops.activation_forward, x),
            lambda: cls._forward(x),
            cudnn_is_faster=False,
        )

    @classmethod
    def _launch(cls, inputs: Any, dtype: np.dtype) -> Any:
        return None if config.use_cudnn == "always" else super()._launch(inputs, dtype)

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        arrays = saved.inputs[0], saved.output, dy
        return by_route(
            lambda: (self._by_cudnn(_cudnn_ops.activation_backward, *arrays),),
            lambda: self._backward(dy, saved),
            cudnn_is_faster=False,
        )


class relu(_TwoRoutes):
    """max(x, 0). The slope at 0 is 0. x has any shape."""

    value = lambda x: np.where(x <= 0, 0, x)
    gradients = (lambda y, dy: np.where(y > 0, dy, 0),)
    _cudnn_mode = "relu"

    # It runs on the largest arrays of most models, so the CPU has compiled kernels for it.
    @classmethod
    def _oper_cpu(cls, x: Array) -> Array:
        return cpu.relu(_arrays.cast(x, _dtypes.computed_in(x.dtype)))

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved, **settings: Any) -> Gradients:
        return (cpu.relu_backward(saved.output, dy),)


class sigmoid(_TwoRoutes):
    """1 / (1 + exp(-x)). x has any shape."""

    _role = Role.GATE
    value = lambda x: 1 / (1 + np.exp(-x))
    gradients = (lambda y, dy: y * (1 - y) * dy,)
    _cudnn_mode = "sigmoid"

    def __new__(cls, *operands: Any, **named: Any) -> Self:
        result = super().__new__(cls, *operands, **named)
        return keep_scores_for_a_loss(result, operands[0] if operands else named["x"])


class tanh(_TwoRoutes):
    """The hyperbolic tangent. x has any shape."""

    value = lambda x: np.tanh(x)
    gradients = (lambda y, dy: (1 - y * y) * dy,)
    _cudnn_mode = "tanh"


class relu6(Elementwise):
    """x within [0, 6]. The slope at both ends is 0. x has any shape."""

    value = lambda x: clipped(x, 0, 6)
    gradients = (lambda x, dy: np.where((x > 0) & (x < 6), dy, 0),)


class hard_tanh(Elementwise):
    """x within [-1, 1]. The slope at both ends is 0. x has any shape."""

    value = lambda x: clipped(x, -1, 1)
    gradients = (lambda x, dy: np.where(abs(x) < 1, dy, 0),)


class hard_sigmoid(Elementwise):
    """0.2 x + 0.5 within [0, 1]. The slope at both ends is 0. x has any shape."""

    value = lambda x: clipped(0.2 * x + 0.5, 0, 1)
    gradients = (lambda x, dy: np.where(abs(x) < 2.5, 0.2 * dy, 0),)


class leaky_relu(Elementwise):
    """x where it is positive, and slope * x elsewhere. `slope` may be a Node that broadcasts.

    x has any shape.
    """

    value = lambda x, slope: np.where(x > 0, x, slope * x)
    gradients = (
        lambda x, slope, dy: np.where(x > 0, dy, slope * dy),
        lambda x, dy: np.minimum(x, 0) * dy,
    )

    def __new__(cls, x: Any, slope: Any = 0.01) -> Self:
        return super().__new__(cls, x, slope)


class elu(Elementwise):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere. The default alpha is ReNom's.

    x has any shape.
    """

    value = lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x))
    gradients = (
        lambda x, alpha, dy: np.where(x > 0, dy, alpha * np.exp(x) * dy),
        lambda x, dy: np.expm1(np.minimum(x, 0)) * dy,
    )

    def __new__(cls, x: Any, alpha: Any = 0.01) -> Self:
        return super().__new__(cls, x, alpha)


class selu(Elementwise):
    """1.0507 * elu(x, alpha=1.6733). x has any shape."""

    value = lambda x: _SELU_SCALE * elu.value(x, _SELU_ALPHA)
    gradients = (lambda x, dy: _SELU_SCALE * elu.gradients[0](x, _SELU_ALPHA, dy),)


class softplus(Elementwise):
    """log(1 + exp(x)). x has any shape."""

    value = lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))
    gradients = (lambda x, dy: sigmoid.value(x) * dy,)


class softsign(Elementwise):
    """x / (1 + |x|). x has any shape."""

    value = lambda x: np.where(abs(x) > 1e30, np.sign(x), x / (1 + abs(x)))
    gradients = (lambda x, dy: dy / (1 + abs(x)) / (1 + abs(x)),)


def _swish_gradient(x: Any, beta: Any, dy: Any) -> Any:
    gate = sigmoid.value(beta * x)
    return (gate + gated(beta * x, gate * (1 - gate))) * dy


def _swish_beta_gradient(x: Any, beta: Any, dy: Any) -> Any:
    gate = sigmoid.value(beta * x)
    return gated(x * x, gate * (1 - gate)) * dy


class swish(Elementwise):
    """x * sigmoid(beta * x). `beta` may be a Node that broadcasts. x has any shape."""

    value = lambda x, beta: gated(x, sigmoid.value(beta * x))
    gradients = (_swish_gradient, _swish_beta_gradient)

    def __new__(cls, x: Any, beta: Any = 1.0) -> Self:
        return super().__new__(cls, x, beta)


def _mish_gradient(x: Any, dy: Any) -> Any:
    gate = np.tanh(softplus.value(x))
    return (gate + gated(x, (1 - gate * gate) * sigmoid.value(x))) * dy


class mish(Elementwise):
    """x * tanh(softplus(x)). x has any shape."""

    value = lambda x: gated(x, np.tanh(softplus.value(x)))
    gradients = (_mish_gradient,)


class _Activation(Function):
    """`_op` as a layer, with the `_settings` that follow x in its arguments."""

    _op: ClassVar[type[Elementwise]]
    _settings: tuple[float, ...] = ()

    def forward(self, x: Any) -> Node:
        return self._op(x, *self._settings)


class Relu(_Activation):
    """`relu` as a layer."""

    _op = relu


class Sigmoid(_Activation):
    """`sigmoid` as a layer."""

    _op = sigmoid


class Tanh(_Activation):
    """`tanh` as a layer."""

    _op = tanh


class Relu6(_Activation):
    """`relu6` as a layer."""

    _op = relu6


class Hard_Tanh(_Activation):
    """`hard_tanh` as a layer."""

    _op = hard_tanh


class HardSigmoid(_Activation):
    """`hard_sigmoid` as a layer."""

    _op = hard_sigmoid


class LeakyRelu(_Activation):
    """`leaky_relu` as a layer."""

    _op = leaky_relu

    def __init__(self, slope: float = 0.01) -> None:
        self._settings = (number("slope", slope),)


class Elu(_Activation):
    """`elu` as a layer."""

    _op = elu

    def __init__(self, alpha: float = 0.01) -> None:
        self._settings = (number("alpha", alpha),)


class Selu(_Activation):
    """`selu` as a layer."""

    _op = selu


class Softplus(_Activation):
    """`softplus` as a layer."""

    _op = softplus


class Softsign(_Activation):
    """`softsign` as a layer."""

    _op = softsign


class Swish(_Activation):
    """`swish` as a layer."""

    _op = swish

    def __init__(self, beta: float = 1.0) -> None:
        self._settings = (number("beta", beta),)


class Mish(_Activation):
    """`mish` as a layer."""

    _op = mish
