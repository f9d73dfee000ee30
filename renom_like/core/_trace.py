"""Traces: a model called on placeholders gives the flat list of its ops, and computes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from renom_like._mode import mode
from renom_like.errors import TraceError

NO_VALUES = (
    "This Node is a placeholder from a trace: it has a shape and a type, but no values. If a step "
    "of fit, evaluate or predict made it, compile with capture=False."
)
READS = "reads a value on the host, as an `if`, `float` or NumPy does"


@dataclass(eq=False)
class Call:
    """One call of a layer. `steps` are the positions in the trace of the ops that ran in it."""

    layer: Any
    parent: Call | None
    steps: range = range(0)
    output: Any = None


class Step(NamedTuple):
    """One op. `operands` are Nodes, numbers or None; `call` is the innermost layer's."""

    op: Any
    operands: tuple[Any, ...]
    settings: dict[str, Any]
    output: Any
    call: Call | None


@dataclass
class Trace:
    """What ran on this thread within `with trace.running():`, in order.

    If it `computes`, ops run as usual and are noted too. That serves models that read values,
    and users' ops, which have no shape rule.
    """

    computes: bool = False
    steps: list[Step] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    _current: Call | None = None
    _states: dict[int, dict[str, Any]] = field(default_factory=dict)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with mode.set(trace=self, recording=False):
            yield

    def note(self, op: type, operands: Any, settings: dict[str, Any], output: Any) -> None:
        self.steps.append(Step(op, tuple(operands), settings, output, self._current))

    def call(self, layer: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, and put the ops that it runs down to `layer`."""
        call, start = Call(layer, self._current), len(self.steps)
        self.calls.append(call)
        self._current = call
        try:
            call.output = function(*args, **kwargs)
        finally:
            self._current = call.parent
        call.steps = range(start, len(self.steps))
        return call.output

    # Placeholders have no values here. A `DeferredTrace` can get them.

    def catch_up(self, reason: str) -> None:
        """See `_mode.catch_up`."""

    def value_of(self, placeholder: Any) -> Any:
        raise TraceError(NO_VALUES)

    def adopt(self, node: Any) -> None:
        """Take note of a second Node with a step's placeholder."""

    def state_of(self, layer: Any) -> dict[str, Any]:
        """Where a layer keeps its state between calls: here, so that `summary` leaves its own."""
        return self._states.setdefault(id(layer), {})
