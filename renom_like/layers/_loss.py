"""What the built-in losses share. Each is a sum of terms over a divisor.

A loss's function, and an instance of its class, has `_terms(x, y) -> (terms, divisor)`. The terms
have the samples on axis 0, so `fit` can weight them. A divisor of None means that there is none.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from renom_like import _dtypes
from renom_like._settings import flag
from renom_like.core._elementwise import Elementwise
from renom_like.core._node import Node
from renom_like.core._op import as_operand, constant
from renom_like.core._views import Reshape
from renom_like.errors import ShapeError
from renom_like.layers._base import Function
from renom_like.operation._reductions import wide_sum

Terms = tuple[Node, Node | float | None]
F = TypeVar("F", bound=Callable[..., Node])


def fixed(dy: Any) -> Any:
    """The gradient of an operand that is a setting or a count."""
    return 0 * dy


class ElementwiseTerms(Elementwise):
    """Terms in float32 at least, since a square or a sum may not fit in 16 bits."""

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return _dtypes.computed_in(super()._common_type(operands))


class _Share(Elementwise):
    """A total over a count, which is 0 if nothing counts."""

    value = lambda total, count: np.where(count != 0, total / count, 0)
    gradients = (lambda count, dy: np.where(count != 0, dy / count, 0), fixed)


def share(total: Node, count: Node | float | None) -> Node:
    """`total / count`; 0 if the count is 0, and `total` itself if it is None."""
    return total if count is None else _Share(total, count)


def loss_of(terms: Node, divisor: Node | float | None, reduce_sum: bool) -> Node:
    """The sum of the terms, or else the terms themselves, over the divisor."""
    return share(wide_sum(terms) if flag("reduce_sum", reduce_sum) else terms, divisor)


def paired(x: Any, y: Any) -> tuple[Node, Node]:
    """An output and its target as Nodes of one shape. Only a trailing 1 may differ."""
    x = constant(x)
    y = as_operand(y, "y")
    if not x.ndim:
        raise ShapeError("The output has shape (), but a loss needs a batch axis.")
    if y.shape not in (x.shape, (*x.shape, 1)) and (*y.shape, 1) != x.shape:
        raise ShapeError(
            f"The output has shape {x.shape} and the targets have {y.shape}. They must be equal, "
            "apart from a trailing 1, since a loss never broadcasts."
        )
    y = constant(y, ElementwiseTerms._common_type([x]))
    return x, y if y.shape == x.shape else Reshape(y, x.shape)


def with_terms(terms: Callable[..., Terms]) -> Callable[[F], F]:
    """A decorator that gives a loss's function its `_terms`."""

    def attach(function: F) -> F:
        vars(function)["_terms"] = terms
        return function

    return attach


class Loss(Function):
    """A loss's `_function` as an object, with the `_settings` that it was made with."""

    _function: ClassVar[Any]
    _settings: Mapping[str, Any] = {}
    _reduce_sum = True

    def forward(self, x: Any, y: Any, reduce_sum: bool | None = None) -> Node:
        reduce_sum = self._reduce_sum if reduce_sum is None else reduce_sum
        return type(self)._function(x, y, reduce_sum=reduce_sum, **self._settings)

    @property
    def _terms(self) -> Callable[[Any, Any], Terms]:
        kind = type(self)
        if kind.forward is not Loss.forward or kind.__call__ is not Loss.__call__:
            raise AttributeError(f"{kind.__name__} computes a loss of its own, with no terms.")
        return functools.partial(kind._function._terms, **self._settings)
