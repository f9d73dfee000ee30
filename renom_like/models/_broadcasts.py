"""Catches a user's loss or metric that pairs every target with every output."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from renom_like._mode import mode
from renom_like.core._node import Node
from renom_like.errors import ShapeError


@contextlib.contextmanager
def refusing_broadcasts(output: Any, target: Any, name: str) -> Iterator[None]:
    """Raise if a traced block combines what comes of outputs (N, 1) and of targets (N,).

    The result is (N, N), and its mean looks like any other loss.
    """
    steps = getattr(mode.trace, "steps", [])
    start = len(steps)
    yield
    if not isinstance(output, Node) or not isinstance(target, Node) or target.size < 2:
        return
    if {output.shape, target.shape} != {(target.size,), (target.size, 1)}:
        return
    both = target.size, target.size
    of_output, of_target = {id(output)}, {id(target)}
    for step in steps[start:]:
        operands = set(map(id, step.operands))
        if operands & of_output and operands & of_target and step.output.shape == both:
            raise ShapeError(
                f"{name} combines outputs of shape {output.shape} with targets of {target.shape}, "
                f"which broadcast to {both}. Reshape one of them to the other's shape."
            )
        for derived, shape in ((of_output, output.shape), (of_target, target.shape)):
            if operands & derived and step.output.shape == shape:
                derived.add(id(step.output))
