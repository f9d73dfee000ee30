"""Traces a model's inference pass at one batch size, and writes each step into a graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, _nests, config
from renom_like._layout import Shape
from renom_like.core._arrays import Placeholder
from renom_like.core._indexing import GetItem
from renom_like.core._node import Node
from renom_like.core._trace import NO_VALUES, Call, Step, Trace
from renom_like.errors import ExportError, ShapeError, TraceError
from renom_like.layers._base import Layer, name_of
from renom_like.layers._dropout import Drop
from renom_like.models import Model, _loops, _summary
from renom_like.models._compiled import as_output
from renom_like.models._data import input_node
from renom_like.operation._noise import SeededUniform, StreamUniform
from renom_like.utility._onnx import _layer_rules, _recurrent_rules  # noqa: F401  (fill the table)
from renom_like.utility._onnx._graph import Graph, Value
from renom_like.utility._onnx._rules import rule_for

_READS_VALUES = (
    "It reads a value on the host, as an `if`, `float` or `as_ndarray` does, and a graph would "
    "hold the result for one input alone. Use rm.where and its like."
)


class _Locating(Trace):
    """Remembers the innermost layer that an error came from."""

    failed: Call | None = None

    def call(self, layer: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        position = len(self.calls)
        try:
            return super().call(layer, function, *args, **kwargs)
        except TraceError:
            self.failed = self.failed or self.calls[position]
            raise


class _Predicting(Layer):
    """Does to a batch what `predict` does."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def forward(self, x: Any) -> Any:
        result = self.model.predict_step(x)
        return _nests.mapped(as_output, result) if _nests.is_nest(result) else as_output(result)


class Traced(NamedTuple):
    """`result` is a Node, or a list or a dict of them. `dtypes` are those of the given inputs."""

    steps: list[Step]
    inputs: list[Node]
    dtypes: list[np.dtype]
    result: Any

    @property
    def output_shapes(self) -> list[Shape]:
        return [each.shape for each in _nests.leaves(self.result)]


def traced(model: Model, example: Any, batch: int) -> Traced:
    """The ops for so many samples like those of `example`."""

    def placeholder(array: Any) -> Node:
        dtype = input_node(np.zeros((), array.dtype)).dtype
        return Node._of(Placeholder((batch, *array.shape[1:]), dtype))

    x, trace = _nests.mapped(placeholder, example), _Locating()
    try:
        with _loops.inferring(model):
            _summary._run(_Predicting(model), trace, ([x], {}))
    except TraceError as error:
        reason = _READS_VALUES if str(error) == NO_VALUES else f"{error} ONNX has no such operator."
        raise ExportError(f"Cannot export {_place_of(trace.failed)}. {reason}") from error
    except ShapeError as error:
        error._path = error._path[1:] if error._path[:1] == ("model",) else error._path
        raise
    dtypes = [each.dtype for each in _nests.leaves(example)]
    return Traced(trace.steps, _nests.leaves(x), dtypes, trace.calls[0].output)


def _place_of(call: Call | None) -> str:
    """A layer's path and kind, as in "blocks.0.dense (Dense)"."""
    if call is None or call.parent is None:
        return "predict_step"
    kind, names = name_of(call.layer), []
    while call.parent and call.parent.parent:
        owner, layer = call.parent.layer, call.layer
        members = owner._members() if isinstance(owner, Layer) else ()
        names.append(next((name for name, each in members if each is layer), name_of(layer)))
        call = call.parent
    return f"{'.'.join(reversed(names))} ({kind})" if names else kind


class Translator:
    """Makes the graphs of a model's traces, which share one host copy of each weight."""

    def __init__(self, model: Model) -> None:
        self._labels: dict[int, str] = {}
        self._arrays: dict[int, tuple[Node, np.ndarray]] = {}
        for path, layer in model.get_models(""):
            statistics = {f"statistic{k}": each for k, each in enumerate(layer._statistics())}
            for name, node in (layer._own_parameters() | statistics).items():
                self._labels.setdefault(id(node), f"{path}.{name}"[1:])
        dtypes = [np.dtype(config.precision), *(each.dtype for each in model._parameters())]
        # Where float64 only keeps integers exact, it stays. Runtimes have few kernels for it.
        self._keeps_float64 = _dtypes.FLOAT64 not in dtypes

    def _stored(self, dtype: np.dtype) -> np.dtype:
        stays = _dtypes.is_exact(dtype) or (dtype == _dtypes.FLOAT64 and self._keeps_float64)
        return dtype if stays else _dtypes.FLOAT32

    def graph_of(self, trace: Traced) -> Graph:
        graph, places = Graph(), {}
        values: dict[int, Value] = {}

        def value_of(operand: Any) -> Any:
            if not isinstance(operand, Node):
                return None if operand is None else graph.constant(operand, graph.real)
            if not isinstance(operand._data, Placeholder):
                return self._leaf(graph, operand)
            if id(operand._data) not in values:
                raise ExportError(f"Cannot export {graph.place}. It uses an earlier call's result.")
            return values[id(operand._data)]

        for node, dtype in zip(trace.inputs, trace.dtypes, strict=True):
            seen, is_exact = self._stored(node.dtype), _dtypes.is_exact(dtype)
            graph.inputs.append(graph.fresh(_dtypes.supported(dtype) if is_exact else seen))
            values[id(node._data)] = graph.cast(graph.inputs[-1], seen)
        for step in _needed(trace):
            if id(step.call) not in places:
                places[id(step.call)] = _place_of(step.call)
            graph.place = f"the op {step.op.__name__.lstrip('_')} in {places[id(step.call)]}"
            common = step.op._common_type(step.operands)
            are_exact = not any(each.dtype == common for each in _nodes_of(step))
            graph.real = common if are_exact and step.output.dtype == bool else self._stored(common)
            result = _written(graph, step, list(map(value_of, step.operands)))
            values[id(step.output._data)] = graph.cast(result, self._stored(step.output.dtype))
        graph.place = "the outputs"
        graph.outputs = [graph.add("Identity", value_of(n)) for n in _nests.leaves(trace.result)]
        return graph

    def _leaf(self, graph: Graph, node: Node) -> Value:
        if id(node) not in self._arrays:
            with np.errstate(over="ignore"):
                array = node.as_ndarray().astype(self._stored(node.dtype), copy=False)
            self._arrays[id(node)] = node, array
        return graph.constant(self._arrays[id(node)][1], label=self._labels.get(id(node), ""))


def _nodes_of(step: Step) -> list[Node]:
    return [each for each in step.operands if isinstance(each, Node)]


def _needed(trace: Traced) -> list[Step]:
    """The steps that lead to the outputs. Others, such as a Keras layer's penalty, are left out."""
    wanted, steps = {id(each._data) for each in _nests.leaves(trace.result)}, []
    for step in reversed(trace.steps):
        if id(step.output._data) in wanted:
            wanted.update(id(each._data) for each in _nodes_of(step))
            steps.append(step)
    return steps[::-1]


def _written(graph: Graph, step: Step, operands: list[Any]) -> Value:
    rule = rule_for(step.op)
    if rule is None:
        is_random = step.op in (Drop, SeededUniform, StreamUniform)
        reason = "It draws random numbers even in inference." if is_random else ""
        raise ExportError(f"Cannot export {graph.place}. {reason or 'It has no form in ONNX.'}")
    uncast = range(len(operands)) if issubclass(step.op, GetItem) else step.op._uncast
    operands = [
        each if each is None or position in uncast else graph.cast(each, graph.real)
        for position, each in enumerate(operands)
    ]
    try:
        return rule(graph, step, *operands, **step.settings)
    except NotImplementedError as error:
        raise ExportError(f"Cannot export {graph.place}: {error}, which ONNX lacks.") from None
