"""The gradients that a backward pass leaves, and the update that applies them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core import _arrays, _reads
from renom_like.core._arrays import Array
from renom_like.core._node import Node, Variable, array_of
from renom_like.cuda._formula import Formula
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError

_NO_DEFAULT: Any = object()
_SECOND_DERIVATIVE = (
    "This result depends on a gradient from Grads.get, and a gradient cannot be differentiated: "
    "second derivatives, grad(create_graph=True), are not supported yet. To use the gradient as a "
    "constant, as for an adversarial input, wrap it in rm.stop_gradient."
)
ERASED = (
    "An earlier grad() or minimize() erased the graph that it went through. Add the losses up, or "
    "call the model again, or pass detach_graph=False to that grad(). If a shared result is meant "
    "as a constant for one loss, give that one rm.stop_gradient(result)."
)
plus = Formula(lambda a, b: a + b, "accumulate")
_minus = Formula(lambda value, step: value - step, "descend")
_decayed = Formula(lambda gradient, value, decay: gradient + decay * value, "weight_decay")


class Grads:
    """The gradients of Variables, and of the other Nodes that the caller still holds.

    Users' backward methods get it as `context`.
    """

    # A dry run of a training step changes no weight.
    _is_dry_run = False
    # Whether they are those of the loss times the loss scale of the optimiser that gets them.
    _is_scaled = False
    # The latest `_erased` among the Nodes at which the pass ended.
    _meets_erased = 0
    # Whether a model's result was made an ndarray before the pass.
    _follows_read = False
    # The number of the op that is sending its gradients.
    _op = 0

    def __init__(self, *, _variables_only: bool = False) -> None:
        # Such gradients are for `update` alone, so they stay raw: see `Optimizer._apply`.
        self._variables_only = _variables_only
        # Nodes cannot be hashed, so they go by id. The weak reference shows if one was reused.
        self._gradients: dict[int, tuple[weakref.ref[Node], Array]] = {}
        self._variables: dict[int, Variable] = {}
        self._scratch: dict[int, tuple[Node, Any]] = {}
        # During the pass: how many of a Node's users have yet to report.
        self._pending: dict[int, int] = {}
        # The `_source` of each unrecorded result at which the pass ended, by id.
        self._unrecorded: dict[int, object] = {}

    def get(self, node: Node, default: Any = _NO_DEFAULT) -> Any:
        """The gradient of `node` as a Node of its shape, or else `default`."""
        gradient = self._find(node)
        if gradient is None:
            if default is not _NO_DEFAULT:
                return default
            raise LookupError(
                "This Node has no gradient: the result does not depend on it, or the ops were not "
                "recorded. A model's ops are recorded within `with model.train():`."
            )
        if not isinstance(gradient, Node):
            others = (source for key, source in self._unrecorded.items() if key != id(node))
            if node._source and node._source in others:
                raise LookupError(
                    "This Node's gradient may be incomplete: an op on it was not recorded, since "
                    "no operand was live. Make it a Variable."
                )
            is_frozen = isinstance(node, Variable) and not node._is_updated
            if is_frozen and self._unrecorded:
                raise LookupError(
                    "This Variable's gradient may be incomplete: it is frozen, and an op with no "
                    "live operand was not recorded. Make it trainable, and use prevent_update() "
                    "to keep its values."
                )
            # Several Nodes may share one array, so the caller is given a copy, once.
            gradient = Node._of(_arrays.copied(gradient))
            gradient._barrier = _SECOND_DERIVATIVE
            self._put(node, gradient)
        return gradient

    def set(self, node: Node, value: Any) -> None:
        """Replace the gradient of `node`."""
        gradient = _arrays.copied(array_of(value, copy_variable=False))
        if gradient.shape not in (node.shape, ()):
            raise ShapeError(f"The Node has shape {node.shape}; its gradient has {gradient.shape}.")
        self._put(node, fitted(gradient, node))

    def add(self, node: Node, dx: Any) -> bool:
        """Add to the gradient of `node`, and say whether all of its users have now reported."""
        if self._wants(node):
            gradient = array_of(dx)
            self._accumulate(node, gradient if isinstance(dx, Node) else _arrays.copied(gradient))
        return self._pending.get(id(node), 0) <= 0

    def store(self, node: Node, value: Any) -> None:
        """Keep a value of an op's own for later in the pass."""
        self._scratch[id(node)] = node, value

    def restore(self, node: Node, default: Any = None) -> Any:
        """What `store` kept for `node`."""
        return self._scratch.get(id(node), (node, default))[1]

    def update(self, opt: Any = None, models: Iterable[Any] = ()) -> None:
        """Subtract `opt(gradient, variable)`, or the bare gradient, from each Variable in place.

        If `models` are given, only their parameters and those of their descendants change.
        """
        if isinstance(opt, type):
            raise TypeError(f"Pass an optimiser, not its class: {opt.__name__}().")
        if opt is not None and not callable(opt):
            raise TypeError(f"opt is an optimiser such as rm.Adam(), not {opt!r}.")
        if self._is_dry_run:
            return
        if (lock := mode.weights_lock) is not None:
            with lock.running, mode.having("weights_lock", None):
                lock.wait_for_readers()
                return self.update(opt, models)
        variables = self._auto_updates
        if models != ():
            models = [models] if hasattr(models, "_parameters") else list(models)
            chosen = {id(each) for model in models for each in model._parameters()}
            variables = [each for each in variables if not models or id(each) in chosen]
        if self._meets_erased and not variables:
            raise RuntimeError(f"No Variable that is to be updated has a gradient. {ERASED}")
        if self._follows_read and not self._variables:
            raise RuntimeError(f"No Variable has a gradient. {_reads.FED_BACK}")
        found = self._gradients
        gradients = [
            (each, gradient._data if isinstance(gradient, Node) else gradient)
            for each in variables
            for gradient in (found[id(each)][1],)
        ]
        if hasattr(opt, "_apply"):
            opt._apply(gradients, self._variables_only, self._is_scaled)
            return
        with mode.set(recording=False):
            for variable, gradient in gradients:
                if self._variables_only:
                    gradient = _arrays.cast(gradient, variable.dtype)
                    self._put(variable, decayed(variable, gradient, variable.weight_decay))
                step = self.get(variable) if opt is not None else self._find(variable)
                descend(variable, step if opt is None else opt(step, variable))

    @property
    def _auto_updates(self) -> list[Variable]:
        """The Variables that `update` would change now."""
        return [
            variable
            for variable in self._variables.values()
            if (variable._is_trained or variable._is_updated)
            and not getattr(variable._layer, "_prevent_update", False)
        ]

    def _wants(self, operand: Any) -> bool:
        if isinstance(operand, Variable):
            if operand._switches and operand._is_updated:
                return operand._learns_from(self._op)
            return operand._is_trained or not self._variables_only
        if not isinstance(operand, Node) or operand._constant:
            return False
        if operand._recorded:
            return True
        return not self._variables_only and operand.dtype in _dtypes.FLOATS

    def _find(self, node: Node) -> Any:
        entry = self._gradients.get(id(node))
        return entry[1] if entry and entry[0]() is node else None

    def _put(self, node: Node, gradient: Any) -> None:
        self._gradients[id(node)] = weakref.ref(node), gradient
        if isinstance(node, Variable):
            self._variables[id(node)] = node

    def _accumulate(self, node: Node, gradient: Array) -> None:
        """The sum is a new array: the old gradient and the new one may both be shared."""
        # An update reads a 16-bit gradient as it is.
        is_raw = self._variables_only and gradient.itemsize == 2 and isinstance(node, Variable)
        if not is_raw or gradient.shape != node.shape:
            gradient = fitted(gradient, node)
        earlier = self._find(node)
        if earlier is not None:
            gradient = plus(*_together(array_of(earlier), gradient), dtype=node.dtype)
        self._put(node, gradient)
        self._pending[id(node)] = self._pending.get(id(node), 0) - 1


def _together(*arrays: Array) -> list[Array]:
    device = _arrays.device_for(arrays)
    return [_arrays.moved(array, device) for array in arrays]


def fitted(gradient: Array, node: Node) -> Array:
    """The gradient with the Node's shape and type: summed over the axes that were broadcast."""
    shape: Shape = node.shape
    if gradient.shape != shape:
        if not gradient.shape:
            return _arrays.broadcast_to(_arrays.cast(gradient, node.dtype), shape)
        padded = (1,) * (gradient.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(gradient.shape) if size != padded[axis])
        if gradient.ndim < len(shape) or any(padded[axis] != 1 for axis in axes):
            raise ShapeError(
                f"A gradient of shape {gradient.shape} was sent to a Node of shape {shape}."
            )
        gradient = _arrays.total(gradient, axes, True, node.dtype).reshape(shape)
    elif gradient.dtype != node.dtype and isinstance(gradient, GPUValue) and gradient._repeats:
        # A float32 sum's gradient for 16-bit values: each value is cast once, not each repeat.
        steps = gradient._strides
        distinct = tuple(size if step else 1 for size, step in zip(shape, steps, strict=True))
        return gradient._view(distinct, steps)._as(node.dtype)._broadcast_to(shape)
    return _arrays.cast(gradient, node.dtype)


def decayed(variable: Variable, gradient: Array, decay: float | None) -> Array:
    """The gradient plus `decay` times the Variable; itself if there is no decay."""
    if not decay:
        return gradient
    device = _arrays.device_for((gradient, variable._data))
    return _decayed(_arrays.moved(gradient, device), variable._on(device), float(decay))


def descend(variable: Variable, step: Any) -> None:
    """Subtract a step from a Variable in place."""
    step = array_of(step, copy_variable=False)
    if np.broadcast_shapes(step.shape, variable.shape) != variable.shape:
        raise ShapeError(f"A step of shape {step.shape} is for a Variable of {variable.shape}.")
    device = _arrays.device_for((variable._data, step))
    value = variable._for_writing(device)
    _minus(value, _arrays.moved(step, device), out=(value,))
