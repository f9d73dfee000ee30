"""The table that says how each op is written in ONNX, and its rules for array operations.

A rule takes the graph, the trace's step, the operands as Values and the op's settings. It may use
the sizes in the step as they are: _batch.py frees those that follow the batch's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from renom_like import _layout
from renom_like._dtypes import FLOAT32, FLOAT64, INT64, is_exact
from renom_like._indices import Index, picked_shape
from renom_like._layout import Shape
from renom_like.core._elementwise import Elementwise
from renom_like.core._extremes import Amax, Amin
from renom_like.core._indexing import GetItem
from renom_like.core._integers import IntegerFormula, IntegerPower, IntegerProduct
from renom_like.core._operators import Detached
from renom_like.core._product import dot, matmul
from renom_like.core._trace import Step
from renom_like.core._views import Reshape, Transpose
from renom_like.operation import _reductions
from renom_like.operation._joining import concat
from renom_like.operation._numeric import _FloatCast
from renom_like.operation._sources import Broadcast, Ramp
from renom_like.utility._onnx._graph import Graph, Value

Rule = Callable[..., Any]
_RULES: dict[type, Rule] = {}


def rule(*ops: type) -> Callable[[Rule], Rule]:
    """A subclass does not inherit a rule, since it computes something else."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def rule_for(op: type) -> Rule | None:
    return _RULES.get(op, _formula if issubclass(op, Elementwise) else None)


def shape_of(step: Step, position: int = 0) -> Shape:
    return step.operands[position].shape


def _formula(graph: Graph, step: Step, *operands: Value) -> Value:
    return step.op.value(*operands)


@rule(IntegerPower, IntegerFormula)
def _integer_formula(graph: Graph, step: Step, *operands: Value, formula: Any, **types: Any) -> Any:
    return formula.function(*operands)


@rule(IntegerProduct)
def _integer_product(graph: Graph, step: Step, a: Value, b: Value, dtype: Any) -> Value:
    return graph.add("MatMul", a, b)


@rule(_FloatCast)
def unchanged(graph: Graph, step: Step, x: Value, *others: Value, **settings: Any) -> Value:
    """Every rule's result is cast to the step's type."""
    return x


@rule(Detached)
def _detached(graph: Graph, step: Step, x: Any, **settings: Any) -> Value:
    """A float past an integer type's range gives its end, and NaN 0. ONNX leaves both open."""
    if x.dtype.kind != "f" or step.output.dtype.kind not in "iu":
        return x
    graph.real, ends = x.dtype, np.iinfo(step.output.dtype)
    whole = graph.cast(np.where(np.equal(x, x), np.maximum(x, float(ends.min)), 0), INT64)
    most = min(ends.max, np.iinfo(INT64).max)
    return graph.add("Where", x >= float(most), most, whole, dtype=INT64)


@rule(Reshape)
def _reshape(graph: Graph, step: Step, x: Value, shape: Shape) -> Value:
    return graph.reshape(x, step.output.shape)


@rule(Transpose)
def _transpose(graph: Graph, step: Step, x: Value, order: Shape) -> Value:
    return graph.transpose(x, order)


@rule(Broadcast)
def _broadcast(graph: Graph, step: Step, x: Value, shape: Shape) -> Value:
    return graph.add("Expand", x, shape)


@rule(concat)
def _concat(graph: Graph, step: Step, *arrays: Value, axis: int) -> Value:
    return graph.concat(arrays, axis)


@rule(Ramp)
def _ramp(graph: Graph, step: Step, start: Value, slope: Value, shape: Shape, dtype: Any) -> Value:
    graph.real = FLOAT64
    first, spacing = (graph.constant(each, FLOAT64) for each in step.operands)
    if not spacing.array:
        return graph.add("Expand", first, shape)
    positions = graph.add("Range", 0, math.prod(shape), 1, dtype=INT64)
    return first + spacing * graph.reshape(positions, shape)


@rule(GetItem)
def _index(graph: Graph, step: Step, x: Value, *arrays: Value, index: Index) -> Value:
    def is_plain(item: slice, size: int) -> bool:
        """ONNX moves a start that lies before the first element onto it, even going backwards."""
        return (item.step or 1) > 0 or bool(range(size)[item])

    used = [item for item in index.items if item is not None]
    slices = {
        axis: slice(*item) if is_plain(slice(*item), shape_of(step)[axis]) else slice(0, 0)
        for axis, item in enumerate(used)
        if isinstance(item, tuple) and item != (None, None, None)
    }
    x = graph.sliced(x, slices)
    for axis, item in reversed(list(enumerate(used))):
        x = graph.take(x, item, axis) if isinstance(item, int) else x
    kept = [item for item in index.items if not isinstance(item, int)]
    if added := [axis for axis, item in enumerate(kept) if item is None]:
        x = graph.add("Unsqueeze", x, added)
    x = graph.transpose(x, index.order)
    positions = [graph.cast(each, INT64) for each in arrays]
    if len(positions) < 2:
        return graph.add("Gather", x, *positions, axis=index.place) if positions else x
    picked = picked_shape([each.shape for each in step.operands[1:]])
    columns = [graph.add("Unsqueeze", graph.add("Expand", p, picked), [-1]) for p in positions]
    x = graph.transpose(x, _in_front(len(index.order), index.place, len(positions)))
    y = graph.add("GatherND", x, graph.concat(columns, -1))
    order = _in_front(step.output.ndim, index.place, len(picked))
    return graph.transpose(y, _layout.inverse(order))


def _in_front(rank: int, start: int, count: int) -> Shape:
    """The order that puts so many axes, from `start` on, before the others."""
    return *range(start, start + count), *range(start), *range(start + count, rank)


@rule(_reductions.sum, _reductions.mean, _reductions.SumOfSquares)
def _total(graph: Graph, step: Step, x: Value, axes: Shape, keepdims: bool, dtype: Any) -> Value:
    if is_exact(dtype):
        graph.real = INT64
    elif dtype == FLOAT64 != step.operands[0].dtype:  # it was widened for its range
        graph.real = FLOAT64
    x = graph.cast(x, graph.real)
    x = x * x if step.op is _reductions.SumOfSquares else x
    kind = "ReduceMean" if step.op is _reductions.mean else "ReduceSum"
    return graph.reduced(kind, x, axes, keepdims)


@rule(_reductions.Length)
def _length(graph: Graph, step: Step, x: Value, axes: Shape, keepdims: bool, dtype: Any) -> Value:
    graph.real = FLOAT64  # for the range of the squares
    x = graph.cast(x, FLOAT64)
    return np.sqrt(graph.reduced("ReduceSum", x * x, axes, keepdims))


@rule(_reductions.Spread)
def _spread(
    graph: Graph, step: Step, x: Value, axes: Shape, keepdims: bool, squared: bool
) -> Value:
    graph.real = FLOAT64  # for the range of the squares
    x = graph.cast(x, FLOAT64)
    gaps = x - graph.reduced("ReduceMean", x, axes, keepdims=True)
    variance = graph.reduced("ReduceMean", gaps * gaps, axes, keepdims)
    return variance if squared else np.sqrt(variance)


@rule(Amax, Amin)
def _extreme(graph: Graph, step: Step, x: Value, axes: Shape, keepdims: bool) -> Value:
    x = x if x.dtype.itemsize > 2 else graph.cast(x, FLOAT32)
    return graph.reduced("ReduceMax" if step.op is Amax else "ReduceMin", x, axes, keepdims)


@rule(_reductions.BestClass)
def _best_class(graph: Graph, step: Step, x: Value) -> Value:
    return graph.add("ArgMax", x, dtype=INT64, axis=1, keepdims=0)


@rule(dot, matmul)
def product(graph: Graph, step: Step, a: Value, b: Value, bias: Value | None = None) -> Value:
    if bias is not None and 0 in shape_of(step):  # ONNX Runtime's Gemm refuses empty operands
        return graph.add("MatMul", a, b) + bias
    return graph.add("MatMul", a, b) if bias is None else graph.add("Gemm", a, b, bias)
