"""A trace that stands in for a real call: its ops are put off, to be rewritten and run later.

Code that needs a value makes the trace catch up: the ops so far are run, their placeholders
become real, and the call goes on eagerly. So the user's Python runs exactly once in any case.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from renom_like import _dtypes, _random
from renom_like._mode import mode
from renom_like.core import _mixed
from renom_like.core._arrays import Array, Placeholder
from renom_like.core._node import Node, Variable
from renom_like.core._op import as_constant
from renom_like.core._trace import READS, Step, Trace
from renom_like.core._views import Rearrangement


class Effect(Node):
    """A step that gives no value, and is there for what `function(*nodes, *arguments)` does."""

    _differentiable = False

    @classmethod
    def _apply(cls, *nodes: Any, function: Callable[..., None], arguments: Any = ()) -> Any:
        trace = mode.trace
        if not trace or trace.computes:
            with mode.set(recording=False):
                function(*nodes, *arguments)
        elif isinstance(trace, DeferredTrace):
            settings = {"function": function, "arguments": arguments}
            trace.note(cls, nodes, settings, cls._of(Placeholder((), _dtypes.BOOL)))


class Check(Effect):
    """`function(array, *arguments)` on the host. On a GPU the kernel that reads it checks."""

    @classmethod
    def _apply(cls, *nodes: Any, function: Callable[..., Any], arguments: Any = ()) -> Any:
        data = nodes[0]._data
        if isinstance(data, Placeholder):
            super()._apply(*nodes, function=function, arguments=arguments)
        elif nodes[0]._gpu is None:
            function(data, *arguments)


def check_on_host(node: Node, function: Callable[..., Any], *arguments: Any) -> None:
    """Check labels or indices, now or whenever a traced step is given its values."""
    Check._apply(node, function=function, arguments=arguments)


@functools.cache
def _unmixed(op: Any) -> type:
    """Stands for an op that ran with mixed precision switched off. No rewrite fuses it."""

    class Unmixed(Node):
        _differentiable = op._differentiable
        _draws = op._draws

        @classmethod
        def _apply(cls, *operands: Any, **settings: Any) -> Any:
            return _mixed.running_in(None, op._apply)(*operands, **settings)

    return Unmixed


class Entry(NamedTuple):
    """A step without its Nodes. An operand is a value's number, None, or a float's `hex()`.

    The inputs are numbered first and the steps' results next. Leaves count down from -1. A float
    itself would equal the number of a value, 0.0 would equal -0.0, and NaN nothing.
    """

    op: Any
    operands: tuple[Any, ...]
    settings: tuple[tuple[str, Any], ...]
    result: Placeholder
    recording: bool

    def operands_among(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """`values` are the inputs, the results, and then the leaves from the last."""
        return tuple(
            values[each] if type(each) is int else each and float.fromhex(each)
            for each in self.operands
        )


class Listing(NamedTuple):
    """All that a rewrite may depend on. Equal listings can share the work of preparing them.

    `kept` are the values that somebody still holds, and `loss` is the one to differentiate.
    """

    inputs: tuple[Placeholder, ...]
    leaves: tuple[tuple[Any, ...], ...]
    entries: tuple[Entry, ...]
    kept: tuple[int, ...]
    loss: int | None


class DeferredTrace(Trace):
    """`inputs` stand for the arrays of a batch, which `fetch` gives if they are needed."""

    def __init__(self, outlines: Sequence[Placeholder], fetch: Callable[[], Sequence[Node]]):
        super().__init__()
        # Why it had to catch up, if it did.
        self.reason = ""
        # Whether the next batch may give another list, though nothing else has changed.
        self.depends_on_batch = False
        # Whether an effect reads values, which a graph cannot.
        self.reads_values = False
        self.keeps_state = False
        self._outlines = tuple(Placeholder(*each) for each in outlines)
        self._fetch = fetch
        self._narrow = _mixed.state.narrow
        self._recording: list[bool] = []
        self._finished: tuple[Listing, list[Node], list[Node]] | None = None
        self._copies: list[Node] = []
        self._real: dict[int, tuple[Placeholder, weakref.ref[Node]]] = {}
        self.inputs = list(map(as_constant, self._outlines))

    def note(self, op: Any, operands: Any, settings: dict[str, Any], output: Any) -> None:
        if not self.computes:
            is_unmixed = self._narrow is not None and _mixed.state.narrow is None
            if is_unmixed and not issubclass(op, Effect | Rearrangement):
                op = _unmixed(op)
            self._recording.append(mode.recording)
            self.steps.append(Step(op, tuple(operands), settings, output, None))
            if output._draws:  # NumPy may have to give the seed, and gives it now in a real call
                _random.take_seed()

    def call(self, layer: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def state_of(self, layer: Any) -> dict[str, Any]:
        self.keeps_state = True
        return vars(layer)

    def position_of(self, node: Node) -> int | None:
        """Which of the inputs it is, if any."""
        return next((at for at, each in enumerate(self.inputs) if each is node), None)

    def adopt(self, node: Node) -> None:
        self._copies.append(node)

    def value_of(self, placeholder: Placeholder) -> Array:
        self.catch_up(READS)
        node = self._real.get(id(placeholder), (None, lambda: None))[1]()
        return super().value_of(placeholder) if node is None else node._data

    def catch_up(self, reason: str) -> None:
        if self.computes:
            return
        self.computes, self.reason = True, reason
        steps = list(zip(self.steps, self._recording, strict=True))[::-1]
        self.steps = []
        for node, real in zip(self.inputs, self._fetch(), strict=True):
            self._make_real(node, real)
        while steps:
            (op, operands, settings, output, _), recording = steps.pop()
            operands = tuple(map(self._as_real, operands))
            with mode.set(recording=recording), mode.having("calls", None):
                real = _mixed.running_in(self._narrow, op._apply)(*operands, **settings)
            if real is not None:
                self._make_real(output, real)

    def _make_real(self, node: Node, real: Node) -> None:
        for copy in self._copies:
            if copy._data is node._data:
                copy._data = real._data
        self._real[id(node._data)] = node._data, weakref.ref(node)
        vars(node).update(vars(real))

    def _as_real(self, operand: Any) -> Any:
        if isinstance(operand, Node) and isinstance(operand._data, Placeholder):
            operand._data = self.value_of(operand._data)
        return operand

    def finish(self, loss: list[Node]) -> tuple[Listing, list[Node], list[Node]]:
        """The listing, its leaves, and the placeholders that have outlived the trace.

        `loss` holds the loss, if there is one, and is emptied so as not to keep it.
        """
        if loss:
            loss[0]._require_gradient()
        numbers = {id(each): number for number, each in enumerate(self._outlines)}
        leaves: list[Node] = []

        def numbered(operand: Any) -> Any:
            if not isinstance(operand, Node):
                return None if operand is None else float(operand).hex()
            key = id(operand._data if isinstance(operand._data, Placeholder) else operand)
            if key not in numbers:
                leaves.append(operand)
                numbers[key] = -len(leaves)
            return numbers[key]

        entries = self._entries(numbered, numbers)
        root = numbered(loss.pop()) if loss else None
        held = [*self.inputs, *(step.output for step in self.steps), *self._copies]
        references = list(map(weakref.ref, held))
        self.inputs, self.steps, self._copies, held = [], [], [], []
        survivors = [node for each in references if (node := each()) is not None]
        kept = tuple(map(numbered, survivors))
        listing = Listing(self._outlines, tuple(map(_described, leaves)), entries, kept, root)
        self._finished = listing, leaves, survivors
        return self._finished

    def abandon(self, held: Sequence[Node]) -> None:
        """After a step has failed, give values to those of its placeholders that are `held`.

        A model that keeps one as its state could never be called again otherwise. No weight,
        statistic or metric changes.
        """
        del self._recording[len(self.steps) :]
        listing, leaves, survivors = self._finished or self.finish([])
        ids = set(map(id, held))
        wanted = [pair for pair in zip(survivors, listing.kept, strict=True) if id(pair[0]) in ids]
        entries = dict(enumerate(listing.entries, len(listing.inputs)))
        needed = {number for _, number in wanted}
        for number in reversed(entries):
            needed.update(entries[number].operands if number in needed else ())
        values: list[Any] = [*self._fetch(), *[None] * len(entries), *reversed(leaves)]
        with mode.set(recording=False), contextlib.suppress(Exception):  # the step's own is raised
            for number in sorted(needed.intersection(entries)):
                op, _, settings, *_ = entry = entries[number]
                values[number] = op._apply(*entry.operands_among(values), **dict(settings))
        for node, number in wanted:
            if values[number] is not None:
                node._data = values[number]._data

    def _entries(
        self, numbered: Callable[[Any], Any], numbers: dict[int, int]
    ) -> tuple[Entry, ...]:
        entries: list[Entry] = []
        for step, recording in zip(self.steps, self._recording, strict=True):
            operands, result = tuple(map(numbered, step.operands)), step.output._data
            numbers[id(result)] = len(self._outlines) + len(entries)
            entries.append(Entry(step.op, operands, (*step.settings.items(),), result, recording))
        return tuple(entries)


def _described(leaf: Any) -> tuple[Any, ...]:
    """Its shape and type, and all that decides whether and how it is trained."""
    if not isinstance(leaf, Variable) or not leaf._is_trained:
        return leaf.shape, leaf.dtype, leaf._is_live
    is_held = getattr(leaf._layer, "_prevent_update", False)
    return leaf.shape, leaf.dtype, leaf._is_live, leaf.weight_decay, is_held
