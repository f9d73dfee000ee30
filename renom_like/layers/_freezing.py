"""Switches whether weights are trained. A weight learns from the ops in which it was trainable."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterable, Iterator

from renom_like import _changes
from renom_like._mode import mode
from renom_like.core._node import Node, Variable, sequence

# How many of its switches a Variable remembers, for the graphs that still hold it.
_MOST_SWITCHES = 256


def catch_up_if_used(weights: Iterable[Node]) -> None:
    """Run the traced ops now if one uses these weights, or it would see the coming change."""
    ids = set(map(id, weights))
    if mode.trace and any(id(each) in ids for step in mode.trace.steps for each in step.operands):
        mode.trace.catch_up("changes whether or how a layer learns after calling it")


@contextlib.contextmanager
def freezing(weights: Iterable[Node], trainable: bool) -> Iterator[None]:
    """A block that assigns this `trainable` to the weights, or to their layers.

    A weight that a `forward` freezes is still updated for its earlier uses. One that is frozen
    anywhere else is spared by the next update.
    """
    switched = [w for w in weights if isinstance(w, Variable) and w._is_trained != trainable]
    catch_up_if_used(switched)
    yield
    switched = [each for each in switched if each._is_trained == trainable]
    is_in_call = not trainable and any(each._readers for each in switched) and _is_in_call()
    for weight in switched:
        switches = (*weight._switches, (next(sequence), not trainable)) if weight._readers else ()
        weight._switches = switches[-_MOST_SWITCHES:]
        weight._was_frozen_in_call = is_in_call and bool(switches)
        _changes.note_edit(weight)


def _is_in_call() -> bool:
    """Whether a layer is being called. Reading the stack spares every call a counter."""
    return any(frame.f_code.co_name == "call_layer" for frame, _ in traceback.walk_stack(None))
