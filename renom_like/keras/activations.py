"""Keras's activations, with its defaults. Each takes a tensor, which may be symbolic."""

from collections.abc import Callable
from typing import Any

from renom_like import layers as _rm
from renom_like import operation as _operation
from renom_like.core._integers import integer_type
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.keras import _lookup
from renom_like.keras._symbolic import symbolic
from renom_like.layers import _more_activations as _more
from renom_like.layers._kept_scores import keep_scores
from renom_like.operation import _numeric

__all__ = [
    *("deserialize", "serialize"),
    *("celu", "elu", "exponential", "gelu", "get", "glu", "hard_shrink", "hard_sigmoid"),
    *("hard_silu", "hard_swish", "hard_tanh", "leaky_relu", "linear", "log_sigmoid"),
    *("log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "soft_shrink", "softmax"),
    *("softplus", "softsign", "sparse_plus", "sparse_sigmoid", "squareplus", "swish", "tanh"),
    *("tanh_shrink", "threshold"),
]


def linear(x: Any) -> Any:
    """x itself."""
    return x


@symbolic
def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Node:
    """x above `threshold`, negative_slope * (x - threshold) elsewhere, and `max_value` at most."""
    if not negative_slope and not threshold and integer_type([x]) is not None:
        return _numeric.Maximum(x, 0) if max_value is None else _numeric.clip(x, 0, max_value)
    if max_value is None and not threshold:
        return _rm.leaky_relu(x, negative_slope) if negative_slope else _rm.relu(x)
    top = float("inf") if max_value is None else max_value
    return _more.Rectifier(x, negative_slope, top, threshold)


@symbolic
def relu6(x: Any) -> Node:
    """x within [0, 6]."""
    return _rm.relu6(x)


@symbolic
def leaky_relu(x: Any, negative_slope: float = 0.2) -> Node:
    """x where it is positive, and negative_slope * x elsewhere."""
    return _rm.leaky_relu(x, negative_slope)


@symbolic
def elu(x: Any, alpha: float = 1.0) -> Node:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return _rm.elu(x, alpha)


@symbolic
def celu(x: Any, alpha: float = 1.0) -> Node:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    return _rm.elu(constant(x) / alpha, 1.0) * alpha


@symbolic
def selu(x: Any) -> Node:
    """1.0507 * elu(x, alpha=1.6733)."""
    return _rm.selu(x)


@symbolic
def gelu(x: Any, approximate: bool = False) -> Node:
    """x times the normal distribution's share below x, or else its estimate through tanh."""
    return _more.TanhGelu(x) if approximate else _more.Gelu(x)


@symbolic
def silu(x: Any) -> Node:
    """x * sigmoid(x)."""
    return _rm.swish(x)


@symbolic
def mish(x: Any) -> Node:
    """x * tanh(softplus(x))."""
    return _rm.mish(x)


@symbolic
def sigmoid(x: Any) -> Node:
    """1 / (1 + exp(-x)). A cross entropy of the result is computed from x."""
    return keep_scores(_rm.sigmoid(x), x)


@symbolic
def log_sigmoid(x: Any) -> Node:
    """log(sigmoid(x))."""
    return -_rm.softplus(constant(x) * -1.0)


@symbolic
def hard_sigmoid(x: Any) -> Node:
    """x / 6 + 0.5 within [0, 1]."""
    return _rm.relu6(constant(x) + 3.0) / 6


@symbolic
def hard_silu(x: Any) -> Node:
    """x * hard_sigmoid(x)."""
    return hard_sigmoid(x) * x


@symbolic
def tanh(x: Any) -> Node:
    """The hyperbolic tangent."""
    return _rm.tanh(x)


@symbolic
def hard_tanh(x: Any) -> Node:
    """x within [-1, 1]."""
    if integer_type([x]) is None:
        return _rm.hard_tanh(x)
    return _numeric.Sign(x)


@symbolic
def tanh_shrink(x: Any) -> Node:
    """x - tanh(x)."""
    return _more.TanhShrink(x)


@symbolic
def hard_shrink(x: Any, threshold: float = 0.5) -> Node:
    """x where |x| is above `threshold`, and 0 elsewhere."""
    return _operation.where(abs(constant(x)) > threshold, x, 0.0)


@symbolic
def soft_shrink(x: Any, threshold: float = 0.5) -> Node:
    """x moved towards 0 by `threshold`, and no farther than that."""
    return _rm.relu(constant(x) - 1.0 * threshold) - _rm.relu(-1.0 * threshold - constant(x))


@symbolic
def threshold(x: Any, threshold: float, default_value: float) -> Node:
    """x where it is above `threshold`, and `default_value` elsewhere."""
    return _operation.where(constant(x) > threshold, x, default_value)


@symbolic
def softplus(x: Any) -> Node:
    """log(1 + exp(x))."""
    return _rm.softplus(x)


@symbolic
def squareplus(x: Any, b: float = 4) -> Node:
    """(x + sqrt(x ** 2 + b)) / 2."""
    return _more.SquarePlus(x, b)


@symbolic
def sparse_sigmoid(x: Any) -> Node:
    """(x + 1) / 2 within [0, 1]."""
    return (_rm.hard_tanh(x) + 1) / 2


@symbolic
def sparse_plus(x: Any) -> Node:
    """0 below -1, x above 1, and (x + 1) ** 2 / 4 between."""
    return _operation.where(constant(x) < 1, _operation.square(sparse_sigmoid(x)), x)


@symbolic
def softsign(x: Any) -> Node:
    """x / (1 + |x|)."""
    return _rm.softsign(x)


@symbolic
def exponential(x: Any) -> Node:
    """e to the power of x."""
    return _operation.exp(x)


@symbolic
def glu(x: Any, axis: int = -1) -> Node:
    """The first half of x along `axis`, times the sigmoid of the second."""
    values, gates = _operation.split(x, 2, axis)
    return values * _rm.sigmoid(gates)


@symbolic
def softmax(x: Any, axis: Any = -1) -> Node:
    """exp(x) over its sum along an axis, or several. A cross entropy of it is computed from x."""
    if isinstance(axis, list | tuple | None):
        return _more.over_axes(_rm.softmax, constant(x), axis)
    return keep_scores(_rm.softmax(x, axis), x, axis)


@symbolic
def log_softmax(x: Any, axis: Any = -1) -> Node:
    """The logarithm of `softmax`."""
    if isinstance(axis, list | tuple | None):
        return _more.over_axes(_rm.log_softmax, constant(x), axis)
    return _rm.log_softmax(x, axis)


swish, hard_swish = silu, hard_silu


def get(identifier: Any) -> Callable[..., Any]:
    """The activation for a name or None. A function or a layer is given back."""
    known = _lookup.exported(globals())
    return linear if identifier is None else _lookup.found("activation", identifier, known)


def serialize(activation: Any) -> Any:
    """The name of one of these. Any other is given back, which `deserialize` and `get` take too."""
    name = getattr(activation, "__name__", None)
    return name if _lookup.exported(globals()).get(str(name)) is activation else activation


deserialize = get

__getattr__ = _lookup.unknown_names(__name__)
