"""Keras lists a layer's weights and children in the order in which the layer was given them.

That is not the order of the attributes where one started as None, or where lists were filled later.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from renom_like._registry import is_ours

T = TypeVar("T")


def note_members(layer: Any, by_age: bool) -> None:
    """Add its new weights and children to its `_given`. Those put in lists go `by_age`."""
    if not (layer.built or is_ours(type(layer))):
        vars(layer)["_given"] = _given_now(layer, by_age)


def _given_now(layer: Any, by_age: bool) -> tuple[str, ...]:
    known = set(layer._given)
    children = [pair for pair in layer.get_model_children() if pair[0] not in known]
    if by_age:
        children.sort(key=lambda pair: pair[1]._origin.serial)
    weights = [name for name in layer._own_parameters() if name not in known]
    return *layer._given, *map(str, weights), *(str(name) for name, _ in children)


def as_given(layer: Any, members: Iterable[tuple[str, T]]) -> list[T]:
    """Its weights or its children, from those with their names. Any that came later go last."""
    if not getattr(layer, "_given", ()):
        return [each for _, each in members]
    given = layer._given if layer.built else _given_now(layer, by_age=True)
    places = {name: place for place, name in enumerate(given)}
    return [each for _, each in sorted(members, key=lambda pair: places.get(pair[0], len(places)))]


def layers_of(model: Any) -> Iterator[Any]:
    """Itself, then each descendant once, depth first."""
    seen, waiting = set(), [model]
    while waiting:
        if id(layer := waiting.pop()) not in seen:
            seen.add(id(layer))
            yield layer
            waiting += as_given(layer, layer.get_model_children())[::-1]
