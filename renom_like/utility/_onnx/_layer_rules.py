"""The rules for activations, images, normalisations and embeddings."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from renom_like._dtypes import BOOL, INT64
from renom_like._layout import Shape
from renom_like._window import Window
from renom_like.core._trace import Step
from renom_like.layers import _lrn, _standardize
from renom_like.layers._activation import relu, sigmoid
from renom_like.layers._convolution import Convolution
from renom_like.layers._cross_entropy import LabelTerms
from renom_like.layers._embedding import Lookup
from renom_like.layers._labels import IGNORED
from renom_like.layers._masked_statistics import Tracked
from renom_like.layers._more_activations import Gelu
from renom_like.layers._pooling import AveragePool, MaxPool
from renom_like.layers._resampling import Padded
from renom_like.layers._softmax import log_softmax, softmax
from renom_like.layers._unpooling import AverageUnpool, MaxUnpool
from renom_like.layers._weight_views import Viewed
from renom_like.utility._onnx._graph import Graph, Value
from renom_like.utility._onnx._rules import rule, shape_of, unchanged

rule(Tracked)(unchanged)


@rule(relu, sigmoid)
def _activation(graph: Graph, step: Step, x: Value) -> Value:
    """Their formulas would serve, but runtimes fuse these operators into products."""
    return graph.add("Relu" if step.op is relu else "Sigmoid", x)


@rule(Gelu)
def _gelu(graph: Graph, step: Step, x: Value) -> Value:
    return x * (graph.add("Erf", x / math.sqrt(2)) + 1) * 0.5


@rule(softmax, log_softmax)
def _softmax(graph: Graph, step: Step, x: Value, axis: int, dtype: Any) -> Value:
    return graph.add("Softmax" if step.op is softmax else "LogSoftmax", x, axis=axis)


@rule(Lookup)
def _lookup(graph: Graph, step: Step, x: Value, w: Value) -> Value:
    """ONNX counts a negative index from the end. One past the end makes the runtime refuse it."""
    indices = graph.cast(x, INT64)
    is_negative = graph.add("Less", indices, 0, dtype=BOOL)
    checked = graph.add("Where", is_negative, shape_of(step, 1)[0], indices, dtype=INT64)
    return graph.add("Gather", w, checked, axis=0)


@rule(LabelTerms)
def _label_terms(graph: Graph, step: Step, log_probabilities: Value, labels: Value) -> Any:
    columns = graph.add("Unsqueeze", graph.cast(labels, INT64), [1])
    picked = graph.add("GatherElements", log_probabilities, columns, axis=1)
    return np.where(labels == IGNORED, 0, -graph.add("Squeeze", picked, [1]))


@rule(Viewed)
def _viewed(graph: Graph, step: Step, w: Value, order: Shape, shape: Shape) -> Value:
    return graph.reshape(graph.transpose(w, order), step.output.shape)


@rule(Padded)
def _padded(graph: Graph, step: Step, x: Value, before: Shape, after: Shape) -> Value:
    return graph.add("Pad", x, before + after)


def _geometry(window: Window) -> dict[str, Any]:
    pads = window.before + window.after
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads}


@rule(Convolution)
def _convolution(
    graph: Graph, step: Step, x: Value, w: Value, b: Value | None, window: Window, groups: int,
    flip: bool, transposed: bool,
) -> Value:  # fmt: skip
    w = graph.flipped(w, range(2, step.output.ndim)) if flip else w
    biases = [] if b is None else [graph.reshape(b, step.output.shape[1:2])]
    kind, geometry = "ConvTranspose" if transposed else "Conv", _geometry(window)
    return graph.add(kind, x, w, *biases, group=groups, dilations=window.dilation, **geometry)


@rule(MaxPool)
def _max_pool(graph: Graph, step: Step, x: Value, window: Window) -> Value:
    return graph.add("MaxPool", x, **_geometry(window))


@rule(AveragePool)
def _average_pool(graph: Graph, step: Step, x: Value, window: Window) -> Value:
    return graph.add("AveragePool", x, count_include_pad=1, **_geometry(window))


@rule(MaxUnpool)
def _max_unpool(graph: Graph, step: Step, x: Value, source: Value, window: Window) -> Value:
    """ONNX's own MaxUnpool does not add where windows overlap."""
    _, positions = graph.add_several("MaxPool", [source], [x.dtype, INT64], **_geometry(window))
    flat = (graph.reshape(each, (math.prod(shape_of(step)),)) for each in (positions, x))
    y = graph.add("ScatterElements", graph.filled((step.output.size,), 0), *flat, reduction="add")
    return graph.reshape(y, step.output.shape)


@rule(AverageUnpool)
def _average_unpool(graph: Graph, step: Step, x: Value, size: Shape, window: Window) -> Value:
    channels = shape_of(step)[1]
    shares = np.full((channels, 1, *window.size), 1 / math.prod(window.size), graph.real)
    y = graph.add("ConvTranspose", x, graph.constant(shares), group=channels, strides=window.stride)
    y = graph.add("Pad", y, (0,) * (len(size) + 4) + window.stride)  # for cells past every window
    ends = enumerate(zip(window.before, size, strict=True), 2)
    return graph.sliced(y, {axis: slice(start, start + n) for axis, (start, n) in ends})


@rule(_lrn.lrn)
def _local_response(graph: Graph, step: Step, x: Value, response: _lrn.Response) -> Value:
    channels = shape_of(step)[1]
    reach = min(response.reach, channels)
    padded = graph.add("Pad", x * x, [reach, reach], None, [1])
    terms = (graph.sliced(padded, {1: slice(k, k + channels)}) for k in range(2 * reach + 1))
    return x * (response.k + response.a * functools.reduce(operator.add, terms)) ** -response.b


def _standardized(x: Value, w: Any, b: Any, mean: Any, variance: Value, *terms: float) -> Value:
    gain = _standardize._over_root(variance, 1 if w is None else w, *terms)
    return _standardize._standardized.function(x, mean, gain, 0 if b is None else b)


@rule(_standardize.Standardize)
def _by_own_statistics(
    graph: Graph, step: Step, x: Value, w: Any, b: Any, axes: Shape, epsilon: float, margin: float,
    **unused: Any,
) -> Value:  # fmt: skip
    mean = graph.reduced("ReduceMean", x, axes, keepdims=True)
    variance = graph.reduced("ReduceMean", (x - mean) ** 2, axes, keepdims=True)
    return _standardized(x, w, b, mean, variance, epsilon, margin)


@rule(_standardize.StandardizeBy)
def _by_given_statistics(
    graph: Graph, step: Step, x: Value, w: Any, b: Any, mean: Value, variance: Value, axes: Shape,
    epsilon: float,
) -> Value:  # fmt: skip
    shape = shape_of(step)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    if len(others) != 1 or not others[0]:
        return _standardized(x, w, b, mean, variance, epsilon, 0)
    # Runtimes fold this operator into the convolution before it. It wants the channels second.
    order, along = (0, *others, *(axis for axis in axes if axis)), (shape[others[0]],)
    w = graph.constant(np.ones(along)) if w is None else w
    b = graph.constant(np.zeros(along)) if b is None else b
    vectors = [graph.reshape(graph.cast(each, x.dtype), along) for each in (w, b, mean, variance)]
    y = graph.add("BatchNormalization", graph.transpose(x, order), *vectors, epsilon=float(epsilon))
    return graph.transpose(y, np.argsort(order).tolist())
