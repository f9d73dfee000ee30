"""Keras's regularisers. Called with a weight or an output, each gives the penalty for the loss."""

from typing import Any

from renom_like._changes import Watched
from renom_like._registry import Configurable
from renom_like._settings import checked
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.keras import _lookup
from renom_like.models._terms import penalty

__all__ = [
    "L1",
    "L1L2",
    "L2",
    "Regularizer",
    "deserialize",
    "get",
    "l1",
    "l1_l2",
    "l2",
    "serialize",
]


class Regularizer(Watched, _lookup.Configured, Configurable):
    """A subclass of the user's defines `__call__(x)`."""

    _KEY_PREFIX = "keras.regularizers."

    def __call__(self, x: Any) -> Node:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, x).")


class L1L2(Regularizer):
    """l1 * sum(abs(x)) + l2 * sum(x ** 2)."""

    def __init__(self, l1: float | None = 0.0, l2: float | None = 0.0) -> None:
        self.l1, self.l2 = checked("l1", l1 or 0), checked("l2", l2 or 0)

    def __call__(self, x: Any) -> Node:
        return penalty(constant(x), self.l1, self.l2)


class L1(L1L2):
    """l1 * sum(abs(x))."""

    def __init__(self, l1: float | None = 0.01) -> None:
        super().__init__(l1=0.01 if l1 is None else l1)


class L2(L1L2):
    """l2 * sum(x ** 2)."""

    def __init__(self, l2: float | None = 0.01) -> None:
        super().__init__(l2=0.01 if l2 is None else l2)


l1, l2, l1_l2 = L1, L2, L1L2


def get(identifier: Any) -> Any:
    """The regulariser for a name, a class, a dict or a function; or None."""
    known = {"L1": L1, "L2": L2, "L1L2": L1L2}
    if identifier == "l1_l2":  # it would stand for no penalty at all
        raise ValueError("Give the two factors: keras.regularizers.L1L2(l1=..., l2=...).")
    return None if identifier is None else _lookup.found("regularizer", identifier, known)


def serialize(given: Any) -> Any:
    """A dict from which `deserialize` or `get` makes an equal one. A function is given back."""
    return _lookup.described(given)


deserialize = get

__getattr__ = _lookup.unknown_names(__name__)
