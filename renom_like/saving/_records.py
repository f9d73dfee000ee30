"""A model's weights as records by path, which is what both kinds of file hold."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import Any, NotRequired, TypedDict

from renom_like._layout import Shape
from renom_like._registry import is_ours, shapes_of
from renom_like.layers._base import Layer, paths_from
from renom_like.layers._holders import found_in
from renom_like.layers._replicas import ATTRIBUTE
from renom_like.saving._attributes import is_plain


class Record(TypedDict):
    """One layer. `values` has its parameters, and under ATTRIBUTE + name its saved attributes."""

    kind: str | None
    input_size: Shape | None
    # Whether the parameters have the names and shapes that the layer's own code gave them.
    as_made: bool
    # The parameters that belong to another layer, whose `trainable` they follow.
    borrowed: list[str]
    values: dict[str, Any]
    # For a layer of Keras's that has been built: the arguments and keywords of its `build`.
    built_with: NotRequired[Any]
    # When reading: whether its writer may have missed the weights that plain objects hold.
    may_lack_held: NotRequired[bool]


def every_path(
    model: Layer, known: Container[str] | None = None, top: str = "root"
) -> Iterator[tuple[str, Layer]]:
    """Like `get_models`, but a layer that is used twice comes under both of its paths.

    With `known`, it comes again only under those paths.
    """
    return paths_from(model, top, known)


def with_losses(model: Any, known: Container[str] | None = None) -> Iterator[tuple[str, Layer]]:
    """`every_path`, and then the layers that `compile` was given, whose weights may be trained."""
    yield from every_path(model, known)
    for path, layer in found_in("outside", model._compile_settings(), Layer):
        yield from every_path(layer, known, path)


def shown(path: str, name: str) -> str:
    """A value's name for people, and for the list of a file's arrays."""
    return f"{path}.{name.removeprefix(ATTRIBUTE)}".removeprefix("root.")


def values_of(layer: Layer) -> dict[str, Any]:
    kept = {ATTRIBUTE + n: getattr(layer, n) for n in layer.SERIALIZED if hasattr(layer, n)}
    return kept | layer._own_parameters()


def record_of(path: str, layer: Layer) -> Record:
    values, size = values_of(layer), vars(layer).get("_built_for")
    size = None if is_ours(type(layer)) else size  # ours are sized by their weights
    for name, value in values.items():
        if not isinstance(name, str):
            raise ValueError(f"Cannot save {path}: its parameter's name {name!r} is not a str.")
        if not is_plain(value):
            raise ValueError(
                f"Cannot save {shown(path, name)}, which is a {type(value).__name__}. An attribute "
                "in SERIALIZED holds numbers, text or arrays, alone or in lists and dicts."
            )
    record = Record(
        kind=type(layer).__name__,
        input_size=None if size is None else tuple(map(int, size)),
        as_made=shapes_of(layer) == layer._origin.shapes,
        borrowed=[k for k, v in layer.params.items() if getattr(v, "_layer", layer) is not layer],
        values=values,
    )
    if (arguments := vars(layer).get("_built_with")) is not None:
        record["built_with"] = arguments
    return record


def records_of(layers: Iterable[tuple[str, Layer]]) -> dict[str, Record]:
    records = {}
    for path, layer in layers:
        if path in records:
            raise ValueError(f"Cannot save two layers that both have the path {path}. Rename one.")
        records[path] = record_of(path, layer)
    return records


def is_in_model(path: str) -> bool:
    """The other records are of layers that only a loss or a constructor's argument holds."""
    return path.partition(".")[0] != "outside"
