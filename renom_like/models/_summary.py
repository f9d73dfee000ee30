"""The table that `Model.summary` prints, read from a trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from renom_like import _layout, _nests, config
from renom_like.core._arrays import Placeholder
from renom_like.core._node import Node, Variable
from renom_like.core._trace import Trace
from renom_like.errors import TraceError
from renom_like.layers._base import Layer, name_of
from renom_like.layers._holders import found_in
from renom_like.models._data import input_node

Row = tuple[str, str, str]
# A call's arguments and keywords, with placeholders for its arrays.
Inputs = tuple[list[Any], dict[str, Any]]


def placeholders(shapes: Any) -> Any:
    """A batch of one for a sample's shape, or for each in a list or a dict of shapes."""
    if not _nests.is_flat(shapes):
        return _nests.mapped_children(lambda each, _: placeholders(each), shapes)
    if isinstance(shapes, Sequence) and None in shapes:
        raise ValueError(f"input_shape is one sample's, with no None: not {shapes}.")
    return Placeholder((1, *_layout.as_shape(shapes)), np.dtype(config.precision))


def trace_of(model: Layer, inputs: Inputs) -> Trace:
    """The model's ops for such inputs. One that cannot be traced is run on zeros."""
    try:
        return _run(model, Trace(), inputs)
    except TraceError:
        return _run(model, Trace(computes=True), inputs)


def _argument(outline: Any, trace: Trace) -> Any:
    if not isinstance(outline, Placeholder):
        filled = lambda each, _: _argument(each, trace)
        return _nests.mapped_children(filled, outline) if _nests.is_nest(outline) else outline
    dtype = input_node(np.zeros((), outline.dtype)).dtype
    return Node._of(
        np.zeros(outline.shape, dtype) if trace.computes else outline._replace(dtype=dtype)
    )


def _run(model: Layer, trace: Trace, inputs: Inputs) -> Trace:
    """What `forward` stores in attributes is put back, since it is not from real data."""
    before = [(layer, dict(vars(layer))) for layer in model.iter_models()]
    try:
        with trace.running():
            model.truncate()
            args, kwargs = (_argument(each, trace) for each in inputs)
            model(*args, **kwargs)
    finally:
        for layer, attributes in before:
            for name, value in list(vars(layer).items()):
                if _holds_results(value) and name not in attributes:
                    delattr(layer, name)
            vars(layer).update(
                (name, value)
                for name, value in attributes.items()
                if name != "_params" and not isinstance(vars(layer).get(name), Layer | Variable)
            )
    return trace


def _holds_results(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_results, value))
    return isinstance(value, Node) and not isinstance(value, Variable)


def _paths(model: Layer) -> dict[int, str]:
    paths: dict[int, str] = {}
    for path, layer in model.get_models(""):
        for name, member in layer._members():
            paths.setdefault(id(member), f"{path}.{name}"[1:])
    return paths


def _shape(output: Any, batch: int | None) -> str:
    if _nests.is_nest(output):
        return ", ".join(_shape(each, batch) for each in _nests.leaves(output))
    shape = getattr(output, "shape", None)
    if shape is None:
        return "?"
    return str((None, *shape[1:]) if shape[:1] == (batch,) else shape)


def _title(layer: Any, paths: dict[int, str]) -> str:
    path = paths.get(id(layer))
    return f"{path} ({name_of(layer)})" if path else name_of(layer)


def _traced_rows(model: Layer, inputs: Inputs) -> Iterator[Row]:
    """A row for each call of an innermost layer, and for each op between those."""
    trace = trace_of(model, inputs)
    paths = _paths(model)
    shapes = (each.shape for _, each in found_in("", inputs, Placeholder) if each.shape)
    batch = next(shapes, (None,))[0]
    outer = {id(call.parent) for call in trace.calls}
    entries: list[tuple[float, Any, Any, Sequence[Any]]] = []
    for call in trace.calls:
        if id(call) not in outer:
            used = [each for at in call.steps for each in trace.steps[at].operands]
            own = call.layer._parameters() if isinstance(call.layer, Layer) else []
            entries.append((call.steps.start - 0.5, call.layer, call.output, own + used))
    for position, step in enumerate(trace.steps):
        if id(step.call) in outer:
            entries.append((position, step.op, step.output, step.operands))
    uncounted = {id(parameter): parameter.size for parameter in model._parameters()}
    for _, layer, output, operands in sorted(entries, key=lambda entry: entry[0]):
        count = sum(uncounted.pop(id(each), 0) for each in operands)
        yield _title(layer, paths), _shape(output, batch), f"{count:,}"


def _untraced_rows(model: Layer) -> Iterator[Row]:
    paths = _paths(model)
    for _, member in model._members():
        parameters = member._parameters() if isinstance(member, Layer) else []
        yield _title(member, paths), "?", f"{sum(each.size for each in parameters):,}"


def summary_lines(model: Layer, inputs: Inputs | None) -> list[str]:
    """The table. Without `inputs`, the shapes are not known."""
    header = ("Layer", "Output shape", "Parameters")
    rows = [header, *(_traced_rows(model, inputs) if inputs else _untraced_rows(model))]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    table = [f"{a:<{widths[0]}}  {b:<{widths[1]}}  {c:>{widths[2]}}" for a, b, c in rows]
    rule = "-" * len(table[0])
    parameters = model._parameters()
    trained = sum(p.size for p in parameters if isinstance(p, Variable) and p._is_trained)
    total = f"Total parameters: {sum(p.size for p in parameters):,} ({trained:,} trainable)"
    lines = [f"Model: {name_of(model)}", table[0], rule, *table[1:], rule, total]
    if not inputs:
        lines.append("The model has not been called yet. For its shapes: summary(input_shape=...).")
    return lines
