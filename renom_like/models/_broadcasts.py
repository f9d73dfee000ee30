"""Catches a user's loss or metric that pairs every target with every output by mistake."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from renom_like._mode import mode
from renom_like.core._elementwise import Elementwise
from renom_like.core._node import Node
from renom_like.core._operators import Detached
from renom_like.errors import ShapeError
from renom_like.operation._numeric import _FloatCast
from renom_like.operation._reductions import _Total

# An op, its operands and its result.
_Call = tuple[type, tuple[Any, ...], Node]


@contextlib.contextmanager
def refusing_broadcasts(output: Any, target: Any, name: str) -> Iterator[None]:
    """Raise if the block takes outputs (N, 1) and targets (N,) for arrays of one shape.

    They give (N, N), whose mean looks like any other loss.
    """
    size = target.size if isinstance(output, Node) and isinstance(target, Node) else 0
    if size < 2 or {output.shape, target.shape} != {(size,), (size, 1)}:
        yield
        return
    calls: list[_Call] = []
    before, mode.calls = mode.calls, calls
    try:
        yield
        is_mistake = _only_sums_pairs(calls, output, target)
    finally:
        mode.calls = before
        calls.clear()
    if is_mistake:
        raise ShapeError(
            f"{name} combines outputs of shape {output.shape} with targets of {target.shape}, "
            f"which broadcast to {size, size}. Reshape one of them to the other's shape. If every "
            f"pair is meant, reshape the vector to {1, size}."
        )


def _only_sums_pairs(calls: list[_Call], output: Node, target: Node) -> bool:
    """Whether they meet as (N, N), and nothing shows that the code knows of the second axis.

    A ranking, contrastive or Cox loss does: it has another such matrix, takes a diagonal, a
    softmax or a maximum of this one, or goes on from the sums of its rows with the samples.
    """
    square = target.size, target.size
    of_output, of_target = {id(output)}, {id(target)}
    of_pairs: set[int] = set()
    of_rows: set[int] = set()
    is_summed = False
    for op, operands, result in calls:
        nodes = [each for each in operands if isinstance(each, Node)]
        ids = set(map(id, nodes))
        if any(each.shape == square and id(each) not in of_pairs for each in nodes):
            return False
        if ids & of_pairs and issubclass(op, _Total):
            is_summed = True
            of_rows.update([id(result)] * (result.size > 1))
        elif ids & of_pairs or (result.shape == square and ids & of_output and ids & of_target):
            if not issubclass(op, Elementwise | _FloatCast | Detached):
                return False
            of_pairs.add(id(result))
        elif ids & of_rows and result.size > 1:
            if any(each.size > 1 and id(each) not in of_rows for each in nodes):
                return False
            of_rows.add(id(result))
        for derived, shape in ((of_output, output.shape), (of_target, target.shape)):
            if ids & derived and result.shape == shape:
                derived.add(id(result))
    return is_summed
