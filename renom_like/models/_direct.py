"""A program's step on the CPU, on bare arrays: what a graph is to the GPU.

The engine's bookkeeping costs more than the arithmetic of a small model. For a fixed list of ops
it comes out the same at each step, so it is done once here. The same methods are then called on
the same arrays in the same order, which gives the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from renom_like._mode import mode
from renom_like.core import _arrays
from renom_like.core._deferred import Effect
from renom_like.core._grads import fitted, plus
from renom_like.core._node import Node, Variable
from renom_like.core._op import Op, Saved
from renom_like.core._trace import Step
from renom_like.core._views import Rearrangement
from renom_like.layers._fused_batch_norm import FusedBatchNorm
from renom_like.layers._fused_cross_entropy import Beside
from renom_like.layers._pooling import pool_base

if TYPE_CHECKING:
    from renom_like.models._program import Instruction
    from renom_like.optimizer._base import Gradients

# What their own `_apply` adds matters only to Nodes that outlive the step, or is settled here.
_PLAIN_ENOUGH = (Rearrangement, Beside, pool_base, FusedBatchNorm)


class _Backward(NamedTuple):
    """`targets` has each operand that gets a gradient: its position, its place and its outline."""

    method: Callable[..., Any]
    settings: dict[str, Any]
    result: int
    wanted: list[bool]
    targets: list[tuple[int, int, Node]]


class _Forward(NamedTuple):
    compute: Callable[..., Any]
    settings: dict[str, Any]
    prepare: Callable[[list[Any]], list[Any]] | None
    dtype: np.dtype
    backward: _Backward | None


def _is_plain(step: Step) -> bool:
    op = step.op
    if issubclass(op, Effect):
        return True
    is_usual = op._apply.__func__ is Op._apply.__func__ and op._keep is Op._keep  # type: ignore[attr-defined]
    nodes = [each for each in (*step.operands, step.output) if isinstance(each, Node)]
    numbers = [each for each in step.operands if each is not None and not isinstance(each, Node)]
    return (
        (is_usual or issubclass(op, _PLAIN_ENOUGH))
        and all(each.itemsize != 2 and not each._recorded for each in nodes)
        and all(op._takes_numbers and type(each) is float for each in numbers)
    )


def _take_effect(own: Instruction, values: list[Any], given: Sequence[Any]) -> None:
    """An effect is given the Nodes that it writes to, and may give them other arrays."""
    nodes = [Node._of(values[at]) if given[at] is None else given[at] for at in own.operands]
    own.apply(*nodes, **own.settings)
    for at in own.operands:
        if isinstance(given[at], Node):
            values[at] = given[at]._data


class DirectStep:
    """`instructions` are those of `steps`. `loss` is a place in their list of values."""

    def __init__(self, steps: Sequence[Step], instructions: Sequence[Instruction], loss: Any):
        self._instructions = instructions
        self._loss = loss
        self._forwards: list[_Forward | None] = []
        live: set[int] = set()
        for step, own in zip(steps, instructions, strict=True):
            wanted = [
                place in live or (isinstance(each, Variable) and each._is_trained)
                for each, place in zip(step.operands, own.operands, strict=True)
            ]
            recorded = [
                own.recording and (place in live or (isinstance(each, Node) and each._is_live))
                for each, place in zip(step.operands, own.operands, strict=True)
            ]
            if any(recorded):
                live.add(own.result)
            if issubclass(step.op, FusedBatchNorm):
                own = own._replace(settings=step.op._settings_for(recorded, own.settings))
            is_reached = any(recorded) and not own.is_aside
            self._forwards.append(_forward_of(step, own, wanted if is_reached else None))
        self._exposed = _exposed_to_statistics(steps, instructions)
        # The places of the weights in `prevent_update()`. A listing says which those are.
        self._held = {
            place
            for step, own in zip(steps, instructions, strict=True)
            for each, place in zip(step.operands, own.operands, strict=True)
            if isinstance(each, Variable) and getattr(each._layer, "_prevent_update", False)
        }
        # A loss that depends on no weight is for `minimize` to explain.
        self.is_usable = loss is None or loss in live

    @classmethod
    def of(cls, steps: Sequence[Step], instructions: Sequence[Instruction], loss: Any) -> Any:
        """None, unless every op needs no more than `Op` does for it."""
        direct = cls(steps, instructions, loss) if all(map(_is_plain, steps)) else None
        return direct if direct and direct.is_usable else None

    def suits(self, given: Sequence[Any]) -> bool:
        """Batch norm writes to its statistics, and only the engine sees who else reads them."""
        return not any(given[place]._changes for place in self._exposed)

    def forward(self, values: list[Any], given: Sequence[Any]) -> list[tuple[_Backward, Saved]]:
        """Fill in the arrays of `given`'s places, and return what the backward pass needs."""
        tape, before = [], mode.recording
        try:
            for forward, own in zip(self._forwards, self._instructions, strict=True):
                if forward is None:
                    _take_effect(own, values, given)
                else:
                    compute, settings, prepare, dtype, backward = forward
                    mode.recording = own.recording
                    inputs = [values[place] for place in own.operands]
                    inputs = prepare(inputs) if prepare else inputs
                    output = compute(*inputs, **settings)
                    output, extra = output if isinstance(output, tuple) else (output, None)
                    values[own.result] = output = _arrays.cast(output, dtype)
                    if backward:
                        tape.append((backward, Saved(inputs, output, extra, backward.wanted)))
                for place in own.spent:
                    values[place] = None
        finally:
            mode.recording = before
        return tape

    def backward(
        self, tape: list[tuple[_Backward, Saved]], loss: np.ndarray, given: Sequence[Any]
    ) -> Gradients:
        """The raw gradients of the Variables among `given`."""
        found = {self._loss: np.ones(loss.shape, loss.dtype)}
        while tape:
            _send_gradients(*tape.pop(), found)
        return [(given[at], gradient) for at, gradient in found.items() if at not in self._held]


def _send_gradients(backward: _Backward, saved: Saved, found: dict[int, np.ndarray]) -> None:
    """As a call of its own, it lets go of its arrays before the next op needs memory."""
    method, settings, result, _, targets = backward
    if (dy := found.pop(result, None)) is None:
        return
    gradients = method(None, dy, saved, **settings)
    for position, place, outline in targets:
        if (gradient := gradients[position]) is None:
            continue
        if (gradient.shape, gradient.dtype) != outline._data:
            gradient = fitted(gradient, outline)
        if (earlier := found.get(place)) is not None:
            gradient = plus(earlier, gradient, dtype=outline.dtype)
        found[place] = gradient


def _exposed_to_statistics(steps: Sequence[Step], instructions: Sequence[Instruction]) -> set[int]:
    """The places of the given Nodes that ops read, and that may be a norm's running statistics."""
    if not any(issubclass(step.op, FusedBatchNorm) for step in steps):
        return set()
    return {
        place
        for step, own in zip(steps, instructions, strict=True)
        for each, place in zip(step.operands, own.operands, strict=True)
        if isinstance(each, Node) and not issubclass(step.op, Effect)
        if not (isinstance(each, Variable) and each._is_trained)
    } - {own.result for own in instructions}


def _forward_of(step: Step, own: Instruction, wanted: list[bool] | None) -> _Forward | None:
    op, operands = step.op, step.operands
    if issubclass(op, Effect):
        return None
    common = op._common_type(operands)
    is_ready = op._prepared.__func__ is Op._prepared.__func__ and all(  # type: ignore[attr-defined]
        each is None or at in op._uncast or getattr(each, "dtype", None) == common
        for at, each in enumerate(operands)
    )
    prepare = None if is_ready else functools.partial(op._prepared, common=common, device=None)
    backward = None
    if wanted is not None:
        targets = [
            (at, own.operands[at], Node._of(_arrays.Placeholder(each.shape, each.dtype)))
            for at, each in enumerate(operands)
            if wanted[at]
        ]
        method = op._of(step.output._data)._backward_cpu
        backward = _Backward(method, own.settings, own.result, wanted, targets)
    return _Forward(op._oper_cpu, own.settings, prepare, step.output.dtype, backward)
