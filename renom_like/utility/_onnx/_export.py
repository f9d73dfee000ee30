"""From a model to a file: its traces, their graphs, and the names of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from renom_like import _nests
from renom_like._layout import Shape
from renom_like.errors import ExportError
from renom_like.models import Model
from renom_like.models._data import Samples
from renom_like.models._matching import by_path
from renom_like.models._steps import parameters_of
from renom_like.saving._atomic import replacing
from renom_like.utility._onnx import _batch
from renom_like.utility._onnx._file import Port, serialized
from renom_like.utility._onnx._graph import Graph
from renom_like.utility._onnx._tracing import Traced, Translator, traced


def export(model: Model, example_input: Any, path: Path) -> None:
    example = Samples.of(example_input, None, None, model._takes_one_array()).x
    arrays = _nests.leaves(example)
    # This trace makes any missing weights, and shows a fault in the example's own terms.
    first = traced(model, example, len(arrays[0]) or 1)
    if not first.output_shapes:
        raise ExportError(f"{type(model).__name__} gives no output.")
    nodes = *first.inputs, *(step.output for step in first.steps)
    taken = {size for each in nodes for size in each.shape}
    translator, sizes, shapes = Translator(model), [], []
    graphs: list[Graph] = []
    for size, trace in _traces(model, example, first, taken):
        sizes.append(size)
        graphs.append(translator.graph_of(trace))
        _batch.require_alike(graphs[0], graphs[-1], size)
        shapes.append(trace.output_shapes)
    if len({tuple(map(len, each)) for each in shapes}) > 1:
        raise ExportError(
            f"Cannot export {type(model).__name__} with a free batch axis. Its outputs have other "
            "axes at other batch sizes, as after a squeeze with no axis."
        )

    names = _distinct([*_input_names(model, example), *_output_names(model, first.result)])
    declared = [("batch", *each.shape[1:]) for each in arrays]
    declared += [_declared(each, sizes) for each in zip(*shapes, strict=True)]
    ports = list(map(Port, names, declared))
    graph, count = _batch.freed(graphs, sizes), len(arrays)
    data = serialized(graph, type(model).__name__, ports[:count], ports[count:])
    with replacing(path) as file:
        file.write(data)


def _traces(model: Model, example: Any, first: Traced, taken: set[int]) -> Iterator[Any]:
    """Batch sizes with their traces: those that fix the laws, and then those that test them."""
    sizes, own = _batch.sizes_unlike(taken), len(first.inputs[0])
    for size in sizes:
        yield size, _traced_at(model, example, size)
    yield own, first
    for size in _batch.USUAL_SIZES:
        if size != own and size not in sizes:
            try:
                trace = traced(model, example, size)
            except (ValueError, IndexError, AssertionError, ZeroDivisionError):
                continue  # `predict` refuses such a batch too
            if all(trace.output_shapes):
                yield size, trace


def _traced_at(model: Model, example: Any, size: int) -> Traced:
    try:
        return traced(model, example, size)
    except (ValueError, IndexError, AssertionError) as error:
        raise ExportError(
            f"Cannot export {type(model).__name__} with a free batch axis. It takes the example, "
            f"but not a batch of {size}: {error}"
        ) from error


def _declared(shapes: Sequence[Shape], sizes: Sequence[int]) -> tuple[Any, ...]:
    """An output's shape, from those that it has at these batch sizes."""
    return tuple(
        "batch" if list(along) == sizes else along[0] if len(set(along)) == 1 else None
        for along in zip(*shapes, strict=True)
    )


def _is_functional(model: Model) -> bool:
    """Whether it is a Keras model whose inputs and outputs have names."""
    return hasattr(type(model), "output_names") and hasattr(model, "output_names")


def _input_names(model: Any, example: Any) -> list[str]:
    parameters, takes_several = parameters_of(type(model).forward)
    if _is_functional(model):
        return _names(example, "input", [each.name for each in model.inputs])
    if takes_several and _nests.is_nest(example) and len(parameters) >= len(example):
        given = zip(parameters, example, strict=False)
        return _names(example, "input", [name for name, each in given if each is not None])
    return _names(example, "input", [])


def _output_names(model: Any, result: Any) -> list[str]:
    return _names(result, "output", model.output_names if _is_functional(model) else [])


def _names(nest: Any, stem: str, own: list[str]) -> list[str]:
    """The paths in a dict; or else the model's own names, if they fit; or else numbered ones."""
    if isinstance(nest, Mapping):
        paths, found = by_path(nest, None)
        return ["/".join(map(str, path)) or stem for path in paths if found[path] is not None]
    count = len(_nests.leaves(nest))
    if len(own) == count:
        return own
    return [stem] if count == 1 else [f"{stem}_{position}" for position in range(count)]


def _distinct(names: list[str]) -> list[str]:
    """Inputs and outputs share one space of names."""
    taken: list[str] = []
    for position, name in enumerate(names):
        while name in taken or (name != names[position] and name in names):
            name += "_1"
        taken.append(name)
    return taken
