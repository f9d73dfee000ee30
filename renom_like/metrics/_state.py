"""The state of a user's metric, which is changed in place on the device that its values are on."""

from typing import Any

import numpy as np

from renom_like import _layout
from renom_like._mode import catch_up
from renom_like.core import _arrays
from renom_like.core._deferred import Effect
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.cuda._formula import Formula
from renom_like.errors import ShapeError

_replaced = Formula(lambda old, given: given, "assign")
_increased = Formula(lambda old, more: old + more, "assign_add")
_decreased = Formula(lambda old, less: old - less, "assign_sub")


class State(Node):
    """Each method takes a number, or an array that broadcasts to its shape."""

    _changes = True
    name: str | None = None

    @property
    def value(self) -> Node:
        return +self

    def assign(self, value: Any) -> None:
        self._change(_replaced, value)

    def assign_add(self, value: Any) -> None:
        self._change(_increased, value)

    def assign_sub(self, value: Any) -> None:
        self._change(_decreased, value)

    def _change(self, formula: Formula, value: Any) -> None:
        given = float(value) if isinstance(value, int | float) else constant(value)
        if isinstance(given, Node) and _layout.broadcast(given.shape, self.shape) != self.shape:
            raise ShapeError(f"The variable has shape {self.shape}; the value has {given.shape}.")
        Effect._apply(self, given, function=_store, arguments=(formula,))

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.as_ndarray(), self.dtype)


class RunningSum(State):
    """One of a built-in metric's sums as it is now. A change of it is written to the metric."""

    _metric: Any

    @classmethod
    def of(cls, metric: Any, name: str) -> "RunningSum":
        catch_up("reads a metric")
        self = cls(np.array(metric._read_sums()[name], np.float64), np.float64)
        self._metric, self.name = metric, name
        return self

    def _change(self, formula: Formula, value: Any) -> None:
        catch_up("changes a metric's sums")
        super()._change(formula, value)
        self._metric._write_sums(self._metric._read_sums() | {self.name: self.as_ndarray()})


def _store(state: State, value: Node | float, formula: Formula) -> None:
    """The state stays at its address, to which a captured step writes."""
    nodes = [each for each in (state, value) if isinstance(each, Node)]
    device = _arrays.device_for(each._data for each in nodes)
    own = state._on(device)
    formula(own, value._on(device) if isinstance(value, Node) else value, out=(own,))
