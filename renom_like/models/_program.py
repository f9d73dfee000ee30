"""A step's list of ops after its rewrites, in a form that runs on any batch of its shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from renom_like._mode import mode
from renom_like._rewrites import rewritten
from renom_like.core._arrays import Placeholder, copied
from renom_like.core._backward import current_exchange
from renom_like.core._deferred import Check, Listing
from renom_like.core._node import Node
from renom_like.core._op import as_constant
from renom_like.core._trace import Step
from renom_like.core._views import Rearrangement
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.models._direct import DirectStep


class InputCheck(NamedTuple):
    """`function(array, *arguments)` raises at a bad label or index in the input at `position`."""

    position: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Instruction(NamedTuple):
    """`operands`, `result` and `spent` are places in the list of values."""

    apply: Callable[..., Node]
    operands: tuple[int, ...]
    settings: dict[str, Any]
    result: int
    recording: bool
    # Recorded, as batch norm must be to move its statistics, but never reached by `grad`.
    is_aside: bool
    spent: tuple[int, ...]


class Program:
    """It holds no weight and no batch. `checks` are left to the caller, who has the data."""

    def __init__(self, listing: Listing, leaves: Sequence[Node], on_gpu: bool) -> None:
        inputs = list(map(as_constant, listing.inputs))
        results = [entry.op._of(Placeholder(*entry.result)) for entry in listing.entries]
        values = [*inputs, *results, *reversed(leaves)]
        steps, self.checks = [], []
        for entry, result in zip(listing.entries, results, strict=True):
            settings = dict(entry.settings)
            if entry.op is Check and 0 <= entry.operands[0] < len(inputs):
                self.checks.append(InputCheck(entry.operands[0], **settings))
            else:
                steps.append(Step(entry.op, entry.operands_among(values), settings, result, None))
        kept = [values[each] for each in listing.kept]
        loss = [] if listing.loss is None else [values[listing.loss]]
        steps = rewritten(steps, kept + loss, on_gpu, bool(loss))

        self._places = {id(each): place for place, each in enumerate([*inputs, *leaves])}
        self._others: list[Any] = []
        pairs = zip(results, listing.entries, strict=True)
        unrecorded = {id(result) for result, entry in pairs if not entry.recording}
        self._instructions = self._compiled(steps, kept, loss, unrecorded)
        self._kept = [self._place_of(each) for each in kept]
        self._loss = self._place_of(loss[0]) if loss else None
        self._viewed, self._kept_views = self._views_of(leaves, steps, kept)
        del self._places
        self._direct = None if on_gpu else DirectStep.of(steps, self._instructions, self._loss)

    def _views_of(
        self, leaves: Sequence[Node], steps: list[Step], kept: list[Node]
    ) -> tuple[list[int], list[int]]:
        """Each leaf as often as a view is taken of it, and the kept values that are such views."""
        positions = {id(leaf): at for at, leaf in enumerate(leaves)}
        viewed, views = [], set(positions)
        for step in steps:
            if issubclass(step.op, Rearrangement) and id(step.operands[0]) in views:
                views.add(id(step.output))
                if id(step.operands[0]) in positions:
                    viewed.append(positions[id(step.operands[0])])
        return viewed, [at for at, each in enumerate(kept) if id(each) in views]

    def _place_of(self, value: Any) -> int:
        """Numbers, and constants that a rewrite has made, lie in the list beside the results."""
        if id(value) not in self._places:
            self._places[id(value)] = len(self._places)
            is_result = isinstance(value, Node) and isinstance(value._data, Placeholder)
            self._others.append(None if is_result else value)
        return self._places[id(value)]

    def _compiled(
        self, steps: list[Step], kept: list[Node], loss: list[Node], unrecorded: set[int]
    ) -> list[Instruction]:
        needed, reached = set(map(id, kept + loss)), set(map(id, loss))
        instructions = []
        for op, operands, settings, output, _ in reversed(steps):
            nodes = {id(each): each for each in (*operands, output) if isinstance(each, Node)}
            spent = tuple(self._place_of(each) for key, each in nodes.items() if key not in needed)
            needed.update(nodes)
            recording = bool(loss) and op._differentiable and id(output) not in unrecorded
            is_aside = recording and id(output) not in reached
            if recording and not is_aside:
                reached.update(nodes)
            places, result = tuple(map(self._place_of, operands)), self._place_of(output)
            instructions.append(
                Instruction(op._apply, places, settings, result, recording, is_aside, spent)
            )
        return instructions[::-1]

    def run(self, inputs: Sequence[Node], leaves: Sequence[Node]) -> tuple[list[Node], Any]:
        """The kept values and the loss. Every other value is let go after its last use."""
        values = [*inputs, *leaves, *self._others]
        before, viewed = mode.recording, [(leaves[at], leaves[at]._data) for at in self._viewed]
        try:
            for apply, operands, settings, result, recording, is_aside, spent in self._instructions:
                mode.recording = recording
                values[result] = apply(*[values[place] for place in operands], **settings)
                if is_aside:
                    values[result]._erase()  # or the update would copy the weights that it keeps
                for place in spent:
                    values[place] = None
        finally:
            mode.recording = before
        loss = None if self._loss is None else values[self._loss]
        kept = [values[place] for place in self._kept]
        # No view of a weight outlives this step, so the update need not go to a copy.
        for at in self._kept_views:
            kept[at] = Node._of(copied(kept[at]._data))
        for leaf, array in viewed:
            if leaf._changes and leaf._data is array and leaf._readers:
                leaf._readers -= 1
        return kept, loss

    def run_directly(
        self, inputs: Sequence[Node], leaves: Sequence[Node], optimizer: Any
    ) -> list[np.ndarray] | None:
        """A whole step on the CPU, and its kept arrays. None if it must go through the engine."""
        if self._direct is None:
            return None
        given = [*inputs, *leaves, *self._others]
        values = [each._data if isinstance(each, Node) else each for each in given]
        if GPUValue in map(type, values) or not self._direct.suits(given):
            return None
        tape = self._direct.forward(values, given)
        kept = [values[place] for place in self._kept]
        for at in self._kept_views:
            kept[at] = copied(kept[at])
        if self._loss is not None:
            gradients = self._direct.backward(tape, values[self._loss], given)
            if exchange := current_exchange():
                exchange.combined(gradients).update(optimizer)
            else:
                optimizer._apply(gradients, True)
        return kept
