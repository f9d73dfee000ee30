"""Nodes, Variables, their operators and the backward pass."""

# Node's methods reach the ops, which are its subclasses, through these modules.
from renom_like.core import _backward, _indexing, _operators, _product, _protocol, _views  # noqa: F401
from renom_like.core._backward import stop_gradient
from renom_like.core._extremes import Amax, Amin
from renom_like.core._grads import Grads
from renom_like.core._node import Node, Variable, to_value
from renom_like.core._operators import Pos
from renom_like.core._protocol import BinOp, UnaryOp
from renom_like.core._views import Reshape
from renom_like.cuda.gpuvalue import GPUValue, get_gpu

__all__ = [
    "Amax",
    "Amin",
    "BinOp",
    "GPUValue",
    "Grads",
    "Node",
    "Pos",
    "Reshape",
    "UnaryOp",
    "Variable",
    "get_gpu",
    "stop_gradient",
    "to_value",
]
