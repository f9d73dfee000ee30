"""Unpooling: an earlier pooling's backward pass as a forward one, so overlapping windows add."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from renom_like import cpu
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like._window import Window
from renom_like.core._arrays import Array
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Saved, constant
from renom_like.cuda import _pooling as gpu
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.layers._base import Function
from renom_like.layers._pooling import AveragePool, MaxPool, history, pool_base


def _kernels(array: Array) -> Any:
    return gpu if isinstance(array, GPUValue) else cpu


def _require_pooled(x: Shape, pooled: Shape) -> None:
    if x != pooled:
        raise ShapeError(f"x has shape {x}, but must have that of the pooling's result, {pooled}.")


class MaxUnpool(ArrayOp):
    """Sends each value of x to where its window of `source`, the pooling's input, is largest.

    It finds those places again, so it depends on no recording and on no route.
    """

    def __new__(cls, x: Any, source: Node, window: Window) -> Self:
        return cls._apply(x, source, window=window)

    @staticmethod
    def _shape(x: Shape, source: Shape, window: Window) -> Shape:
        _require_pooled(x, MaxPool._shape(source, window))
        return source

    @staticmethod
    def _forward(x: Array, source: Array, window: Window) -> tuple[Array, Array]:
        _, positions = _kernels(x).max_pool(source, window)
        return _kernels(x).max_pool_backward(x, positions, source.shape, window), positions

    def _backward(self, dy: Array, saved: Saved, window: Window) -> Gradients:
        return _kernels(dy).max_pool_take(dy, saved.extra, window), None


class AverageUnpool(ArrayOp):
    """Shares each value of x among the cells of its window, in images of `size`."""

    def __new__(cls, x: Any, size: Shape, window: Window) -> Self:
        return cls._apply(x, size=size, window=window)

    @staticmethod
    def _shape(x: Shape, size: Shape, window: Window) -> Shape:
        _require_pooled(x, (*x[:2], *window.output_size(size)))
        return *x[:2], *size

    @staticmethod
    def _forward(x: Array, size: Shape, window: Window) -> Array:
        return _kernels(x).average_pool_backward(x, (*x.shape[:2], *size), window)

    def _backward(self, dy: Array, saved: Saved, size: Shape, window: Window) -> Gradients:
        return (_kernels(dy).average_pool(dy, window),)


def _unpooling(prev_pool: Any, kind: type[pool_base]) -> tuple[Any, Window]:
    if not isinstance(prev_pool, kind) or prev_pool._unpooling is None:
        found = "a copy of one" if isinstance(prev_pool, kind) else type(prev_pool).__name__
        raise TypeError(
            f"prev_pool must be the Node that {'a max' if kind is MaxPool else 'an average'} "
            f"pooling returned, as in `p = pool(x)` and then `unpool(y, p)`, but got {found}."
        )
    return prev_pool._unpooling


def _lineage(x: Node) -> Iterator[Node]:
    """x and the Nodes that are known to lead to it, the nearest first."""
    traced = {id(step.output): step.operands for step in mode.trace.steps} if mode.trace else {}
    found, seen = [x], {id(x)}
    for node in found:
        yield node
        for operand in traced.get(id(node), node._operands):
            if isinstance(operand, Node) and id(operand) not in seen:
                seen.add(id(operand))
                found.append(operand)


def _nearest_average(x: Node) -> tuple[Any, Window]:
    for node in _lineage(x):
        if isinstance(node, AveragePool) and node._unpooling and node.shape == x.shape:
            return node._unpooling
    # Ops that are not recorded keep no operands, so there the latest stands for the nearest.
    found = [(each, by and by()) for shape, each, by in history.poolings if shape == x.shape]
    # One that keeps the size may follow another. Two that do not are in different branches.
    windows = {w for (size, w), model in found if model is mode.model and size != x.shape[2:]}
    if mode.model is not None and len(windows) > 1:
        raise ShapeError(
            f"x has shape {x.shape}, to which this model pools with several windows. Pass the "
            "right pooling's result as prev_pool."
        )
    if found:
        return found[0][0]
    raise ShapeError(
        f"x has shape {x.shape}, and no average pooling with a result of that shape led to it. "
        "Pass the pooling's result as prev_pool."
    )


def max_unpoolnd(x: Any, prev_pool: Node) -> Node:
    """x at the places of the maxima of `prev_pool`, a max pooling's result of x's shape.

    The result has the shape of that pooling's input.
    """
    return MaxUnpool(x, *_unpooling(prev_pool, MaxPool))


def average_unpoolnd(x: Any, prev_pool: Node | None = None) -> Node:
    """x spread over the windows of `prev_pool`, an average pooling's result of x's shape.

    Without `prev_pool`, it takes the nearest such result that led to x.
    """
    x = constant(x)
    found = _nearest_average(x) if prev_pool is None else _unpooling(prev_pool, AveragePool)
    return AverageUnpool(x, *found)


max_unpool2d, average_unpool2d = max_unpoolnd, average_unpoolnd


class MaxUnPoolNd(Function):
    """`max_unpoolnd` as a layer, which is called with (x, prev_pool)."""

    def forward(self, x: Any, prev_pool: Node) -> Node:
        return max_unpoolnd(x, prev_pool)


class AverageUnPoolNd(Function):
    """`average_unpoolnd` as a layer, which is called with x, or with (x, prev_pool)."""

    def forward(self, x: Any, prev_pool: Node | None = None) -> Node:
        return average_unpoolnd(x, prev_pool)


class MaxUnPool2d(MaxUnPoolNd):
    """`MaxUnPoolNd` under ReNom's name for images."""


class AverageUnPool2d(AverageUnPoolNd):
    """`AverageUnPoolNd` under ReNom's name for images."""
