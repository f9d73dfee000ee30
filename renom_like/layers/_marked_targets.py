"""Checks the targets of a loss whose terms the caller reduces, and may mask first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core._arrays import Array
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Saved, as_operand, constant
from renom_like.layers._ranges import Range, rank_of


def guarded(allowed: Range, values: Node, target: Any, weights: Sequence[Node] = ()) -> Node:
    """`values`, a loss for each target or each row of them, with the targets checked.

    A user's loss may mark targets with a negative number and mask their values afterwards. So
    in a step or a graph, such a target is refused only if its value turns out to have a
    gradient.
    """
    target, rank = as_operand(target, "y"), rank_of(values)
    may_be_masked = mode.in_loop or values._is_live
    if not may_be_masked or values.shape[:rank] != target.shape[:rank]:
        allowed.check(target, weights)
        return values
    if allowed.high < math.inf:
        allowed._replace(low=-math.inf).check(target, weights)
    if not mode.recording:
        return values
    return _CheckedByGradient._apply(values, constant(target), allowed=allowed)


class _CheckedByGradient(ArrayOp):
    """The values as they are. The backward pass checks the targets of those that count."""

    _uncast = (0, 1)

    @staticmethod
    def _shape(values: Shape, target: Shape, allowed: Range) -> Shape:
        return values

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return operands[0].dtype

    @staticmethod
    def _forward(values: Array, target: Array, allowed: Range) -> Array:
        return values.reshape(values.shape)

    def _backward(self, dy: Array, saved: Saved, allowed: Range) -> Gradients:
        allowed(saved.inputs[1], "y", dy)
        return dy, None
