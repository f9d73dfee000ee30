"""The table that `Model.summary` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from renom_like._mode import mode
from renom_like.core._arrays import Placeholder
from renom_like.core._node import Node
from renom_like.keras import _graph
from renom_like.keras._layer import Layer
from renom_like.keras._library import LibraryLayer
from renom_like.keras._symbolic import KerasTensor, SymbolicCall, infer, tensors_for, tensors_in


def _symbolic_calls(model: Any) -> dict[int, list[SymbolicCall]]:
    """The calls of each layer, by its id, between the model's symbolic inputs and outputs."""
    calls: dict[int, list[SymbolicCall]] = {}
    if (wiring := model._wired()) is not None:
        found = _graph.calls_between(tensors_in(wiring[0]), wiring[1])
        for call in sorted(found, key=lambda call: call.serial):
            calls.setdefault(id(call.target), []).append(call)
    return calls


def _tensors_like(outline: Any) -> Any:
    if isinstance(outline, Placeholder):
        return KerasTensor((None, *outline.shape[1:])[: len(outline.shape)], outline.dtype)
    if isinstance(outline, dict):
        return {key: _tensors_like(each) for key, each in outline.items()}
    return list(map(_tensors_like, outline)) if isinstance(outline, list | tuple) else outline


def _traced_outputs(model: Any) -> dict[int, Any]:
    """What each layer of a subclassed model gives, by its id, for inputs like the latest."""
    if model._inputs is not None:
        arguments = _tensors_like(model._inputs)
    elif model._built_with is not None and len(model._built_with[0]) == 1:
        arguments = [tensors_for(model._built_with[0][0])], {}
    else:
        return {}

    def outputs(*args: Any, **kwargs: Any) -> dict[int, Any]:
        model(*args, **kwargs)
        assert mode.trace is not None
        return {id(call.layer): call.output for call in reversed(mode.trace.calls)}

    return infer(outputs, *arguments)


def _shapes(output: Any) -> str:
    shapes = [str(each.shape) for each in tensors_in(output)]
    return "?" if not shapes else shapes[0] if len(shapes) == 1 else f"[{', '.join(shapes)}]"


def _sources(tensor: KerasTensor) -> list[str]:
    """The layers that it comes from, through any functions."""
    waiting, seen, names = [tensor._call], set(), []
    while waiting:
        if (call := waiting.pop()) not in seen:
            seen.add(call)
            if isinstance(call.target, Layer):
                names.append(call.target.name)
            else:
                waiting += [each._call for each in reversed(call.inputs)]
    return names


def _rows(model: Any, nested: bool, indent: str = "") -> Iterator[list[str]]:
    calls = _symbolic_calls(model)
    traced = {} if calls else _traced_outputs(model)
    for layer in model.layers:
        own = calls.get(id(layer), [])
        sources = [name for call in own for each in call.inputs for name in _sources(each)]
        count = sum(each.size for each in layer._parameters(with_statistics=True))
        shown = layer.layer if isinstance(layer, LibraryLayer) else layer
        yield [
            f"{indent}{getattr(layer, 'name', '')} ({type(shown).__name__})",
            _shapes(own[0].output if own else traced.get(id(layer))),
            f"{count:,}" + " (unbuilt)" * (not getattr(layer, "built", True)),
            ", ".join(dict.fromkeys(sources)) or "-",
            ("Y" if shown.trainable else "N") if count else "-",
        ]
        if nested and isinstance(layer, Layer) and hasattr(layer, "_wired"):
            yield from _rows(layer, nested, f"{indent}  ")


def lines(model: Any, nested: bool, show_trainable: bool) -> list[str]:
    header = ["Layer (type)", "Output Shape", "Param #", "Connected to", "Trainable"]
    columns = [0, 1, 2, *[3] * (model._graph is not None), *[4] * bool(show_trainable)]
    rows = [header, *_rows(model, nested)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(header))]
    table = [
        "  ".join(f"{row[at]:{'>' if at == 2 else '<'}{widths[at]}}" for at in columns)
        for row in rows
    ]
    rule = "-" * len(table[0])
    groups = model.weights, model.trainable_weights, model.non_trainable_weights
    totals = [
        f"{title} params: {sum(each.size for each in group):,} ({_bytes(group)})"
        for title, group in zip(("Total", "Trainable", "Non-trainable"), groups, strict=True)
    ]
    body = [each.rstrip() for each in table]
    return [f'Model: "{model.name}"', body[0], rule, *body[1:], rule, *totals]


def _bytes(weights: list[Node]) -> str:
    count = sum(each.nbytes for each in weights)
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.2f} {('B', 'KB', 'MB', 'GB')[power]}"
