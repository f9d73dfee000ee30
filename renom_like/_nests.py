"""Inputs, outputs and targets come as one array, or as lists and dicts of them, at any depth.

These are nests of data: a dict keeps its order, a tuple becomes a list, and None holds no array.
`keras/_trees.py` follows Keras's rules instead.
"""

from collections.abc import Callable, Mapping
from typing import Any

_NESTS = (list, tuple, Mapping)


def is_nest(value: Any) -> bool:
    return isinstance(value, _NESTS)


def children(nest: Any) -> list[tuple[Any, Any]]:
    """The entries of a list or a dict, each with its position or its key. An array has none."""
    if not is_nest(nest):
        return []
    return list(nest.items() if isinstance(nest, Mapping) else enumerate(nest))


def is_flat(nest: Any) -> bool:
    """Whether it holds no list and no dict."""
    return not any(is_nest(each) for _, each in children(nest))


def items(nest: Any, name: str = "") -> list[tuple[str, Any]]:
    """Each array with its name, as in `x[0]` or `x['image']`. None holds no array."""
    if not is_nest(nest):
        return [] if nest is None else [(name, nest)]
    return [item for key, each in children(nest) for item in items(each, f"{name}[{key!r}]")]


def leaves(nest: Any) -> list[Any]:
    if not is_nest(nest):
        return [] if nest is None else [nest]
    return [leaf for _, each in children(nest) for leaf in leaves(each)]


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """The same structure, with `function` applied to each array."""
    if not is_nest(nest):
        return None if nest is None else function(nest)
    return mapped_children(lambda each, _: mapped(function, each), nest)


def mapped_with_names(function: Callable[[Any, str], Any], nest: Any, name: str) -> Any:
    if not is_nest(nest):
        return None if nest is None else function(nest, name)
    return mapped_children(
        lambda each, key: mapped_with_names(function, each, f"{name}[{key!r}]"), nest
    )


def mapped_children(function: Callable[[Any, Any], Any], nest: Any) -> Any:
    """A list or a dict of `function(entry, key)`, for each entry that is not None."""
    entries = {key: None if each is None else function(each, key) for key, each in children(nest)}
    return entries if isinstance(nest, Mapping) else list(entries.values())
