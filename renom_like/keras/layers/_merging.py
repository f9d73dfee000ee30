"""The layers that make one tensor of several, and their forms as functions."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from renom_like._layout import one_axis
from renom_like._settings import flag, whole_number
from renom_like._window import per_axis
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras._layer import Layer
from renom_like.keras._lookup import lacking
from renom_like.keras._masks import over
from renom_like.keras._symbolic import mask_of
from renom_like.keras.layers._core import reshaped
from renom_like.layers._masked_steps import as_mask
from renom_like.models._terms import unit_length
from renom_like.operation import _numeric, concat, sum, where
from renom_like.operation._sources import filled


def _with_rank(x: Node, rank: int) -> Node:
    """x with axes of size 1 after its batch axis."""
    return reshaped(x, *x.shape[:1], *(1,) * (rank - x.ndim), *x.shape[1:])


def _aligned(tensors: list[Any]) -> list[Any]:
    rank = max(x.ndim for x in tensors)
    return [_with_rank(x, rank) for x in tensors]


@lacking("", hooks="_merge_function")
class _Merge(Layer):
    """Inputs broadcast, and one of a lower rank gets axes of size 1 after its batch axis."""

    _count: int | None = None
    _combine: Any

    def _listed(self, inputs: Any) -> list[Node]:
        if not isinstance(inputs, list | tuple) or not all(isinstance(x, Node) for x in inputs):
            raise TypeError(f"{self.name} takes a list of tensors, as in layer([a, b]).")
        if not inputs or self._count not in (None, len(inputs)):
            raise ValueError(
                f"{self.name} takes {self._count or 'some'} tensors, not {len(inputs)}."
            )
        return list(inputs)

    def call(self, inputs: Any) -> Node:
        return self._merged(self._listed(inputs))

    def _merged(self, inputs: list[Node]) -> Node:
        return functools.reduce(self._combine, _aligned(inputs))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """A position counts if it does in any input."""
        if mask is None or any(each is None for each in mask):
            return None
        return functools.reduce(operator.or_, _aligned(list(map(as_mask, mask))))


class Add(_Merge):
    """The sum of a list of tensors."""

    _combine = operator.add


class Subtract(_Merge):
    """The first of two tensors less the second."""

    _combine, _count = operator.sub, 2


class Multiply(_Merge):
    """The product of a list of tensors. Masked positions of one do not take part."""

    _combine = operator.mul

    def _merged(self, inputs: list[Node]) -> Node:
        def kept(x: Node, mask: Any, otherwise: float) -> Node:
            return x if mask is None else where(over(mask, x), x, otherwise)

        masks = list(map(mask_of, inputs))
        product = super()._merged([kept(*pair, 1) for pair in zip(inputs, masks, strict=True)])
        return kept(product, self.compute_mask(inputs, masks), 0)


class Average(Add):
    """The mean of a list of tensors."""

    def _merged(self, inputs: list[Node]) -> Node:
        return super()._merged(inputs) / len(inputs)


class _Extreme(_Merge):
    """Where one of two is masked, the other stands in for it."""

    def _merged(self, inputs: list[Node]) -> Node:
        rank = max(x.ndim for x in inputs)
        masks = (mask_of(x) for x in inputs)
        (y, counts), *others = (
            (_with_rank(x, rank), None if mask is None else _with_rank(over(mask, x), rank))
            for x, mask in zip(inputs, masks, strict=True)
        )
        for x, mask in others:
            x = x if mask is None else where(mask, x, y)
            y = self._combine(y if counts is None else where(counts, y, x), x)
            counts = None if counts is None or mask is None else counts | mask
        return y


class Maximum(_Extreme):
    """The largest of a list of tensors at each position, among those not masked there."""

    _combine = _numeric.Maximum


class Minimum(_Extreme):
    """The smallest of a list of tensors at each position, among those not masked there."""

    _combine = _numeric.Minimum


class Concatenate(_Merge):
    """A list of tensors end to end along `axis`."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = whole_number("axis", axis)

    def _merged(self, inputs: list[Node]) -> Node:
        return concat(inputs, axis=self.axis)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """A tensor with no mask counts everywhere."""
        given = [each for each in mask or () if each is not None]
        if not given:
            return None
        axis, rank = one_axis(inputs[0].shape, self.axis), given[0].ndim
        masks = [
            as_mask(filled(x.shape[:rank], 1) if own is None else own)
            for x, own in zip(inputs, mask, strict=True)
        ]
        return concat(masks, axis=axis) if axis < rank else super().compute_mask(inputs, masks)


class Dot(_Merge):
    """For each sample of two tensors, the sums of their products along `axes`."""

    _count = 2

    def __init__(self, axes: Any, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axes, self.normalize = per_axis("axes", axes, 2, -32), flag("normalize", normalize)

    def _merged(self, inputs: list[Node]) -> Node:
        rows, kept = [], []
        for x, given in zip(inputs, self.axes, strict=True):
            axis = one_axis(x.shape, given)
            if not axis:
                raise ShapeError(f"{self.name} cannot sum over the batch axis: axes={self.axes}.")
            others = [each for each in range(1, x.ndim) if each != axis]
            sizes = [x.shape[each] for each in others]
            moved = x.transpose(0, *others, axis).reshape(len(x), math.prod(sizes), x.shape[axis])
            rows.append(unit_length(moved, 2) if self.normalize else moved)
            kept += sizes
        if not kept:  # one number for each sample
            return sum(rows[0] * rows[1], axis=2)
        return (rows[0] @ rows[1].transpose(0, 2, 1)).reshape(len(rows[0]), *kept)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """The result has none."""


def add(inputs: Any, **kwargs: Any) -> Any:
    """`Add` as a function."""
    return Add(**kwargs)(inputs)


def subtract(inputs: Any, **kwargs: Any) -> Any:
    """`Subtract` as a function."""
    return Subtract(**kwargs)(inputs)


def multiply(inputs: Any, **kwargs: Any) -> Any:
    """`Multiply` as a function."""
    return Multiply(**kwargs)(inputs)


def average(inputs: Any, **kwargs: Any) -> Any:
    """`Average` as a function."""
    return Average(**kwargs)(inputs)


def maximum(inputs: Any, **kwargs: Any) -> Any:
    """`Maximum` as a function."""
    return Maximum(**kwargs)(inputs)


def minimum(inputs: Any, **kwargs: Any) -> Any:
    """`Minimum` as a function."""
    return Minimum(**kwargs)(inputs)


def concatenate(inputs: Any, axis: int = -1, **kwargs: Any) -> Any:
    """`Concatenate` as a function."""
    return Concatenate(axis, **kwargs)(inputs)


def dot(inputs: Any, axes: Any = -1, **kwargs: Any) -> Any:
    """`Dot` as a function."""
    return Dot(axes, **kwargs)(inputs)
