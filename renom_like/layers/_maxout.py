"""Maxout."""

from typing import Any

from renom_like._layout import one_axis
from renom_like._settings import whole_number
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.errors import ShapeError
from renom_like.layers._base import Function
from renom_like.operation._reductions import amax


def maxout(x: Any, slice_size: int = 1, axis: int | None = 1) -> Node:
    """The maximum of each run of `slice_size` neighbours along `axis`.

    An incomplete last run is dropped. At a tie, the first takes the whole gradient.

    (N, C, ...) gives (N, C // slice_size, ...) along axis 1, for which None stands too.
    """
    x, size = constant(x), whole_number("slice_size", slice_size, least=1)
    axis = one_axis(x.shape, 1 if axis is None else axis)
    runs, rest = divmod(x.shape[axis], size)
    if rest and not runs:
        raise ShapeError(
            f"x has shape {x.shape}, whose axis {axis} is shorter than one slice of {size}."
        )
    if rest:
        x = x[(slice(None),) * axis + (slice(runs * size),)]
    return amax(x.reshape(*x.shape[:axis], runs, size, *x.shape[axis + 1 :]), axis + 1)


class Maxout(Function):
    """`maxout` as a layer."""

    def __init__(self, slice_size: int = 1, axis: int | None = 1) -> None:
        self._slice_size = whole_number("slice_size", slice_size, least=1)
        self._axis = whole_number("axis", 1 if axis is None else axis)

    def forward(self, x: Any) -> Node:
        return maxout(x, self._slice_size, self._axis)
