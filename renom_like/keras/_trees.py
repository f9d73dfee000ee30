"""Lists, tuples and dicts, nested to any depth, as the arguments and results of layers are.

As in Keras, and unlike in `_nests.py`, a dict goes by its sorted keys, a tuple keeps its type, and
None is a leaf.
"""

from collections.abc import Callable, Iterable
from typing import Any


def leaves(tree: Any, kinds: Any = object) -> list[Any]:
    """Its entries of these kinds. A dict's come in the order of their keys, as in Keras."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=str)]
    if isinstance(tree, list | tuple):
        return [leaf for each in tree for leaf in leaves(each, kinds)]
    return [tree] if isinstance(tree, kinds) else []


def mapped(function: Callable[[Any], Any], tree: Any, kinds: Any = object) -> Any:
    """The same structure, with `function` applied to the entries of these kinds."""
    if isinstance(tree, dict):
        return {key: mapped(function, each, kinds) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return like(tree, [mapped(function, each, kinds) for each in tree])
    return function(tree) if isinstance(tree, kinds) else tree


def refilled(tree: Any, entries: Iterable[Any], kinds: Any = object) -> Any:
    """The same structure, with these entries in the places of its `leaves`."""
    left = iter(entries)
    if isinstance(tree, dict):
        return tree | {key: refilled(tree[key], left, kinds) for key in sorted(tree, key=str)}
    if isinstance(tree, list | tuple):
        return like(tree, [refilled(each, left, kinds) for each in tree])
    return next(left) if isinstance(tree, kinds) else tree


def like(sequence: Any, entries: list[Any]) -> Any:
    """A list, a tuple or a named tuple, as `sequence` is."""
    return entries if isinstance(sequence, list) else getattr(sequence, "_make", tuple)(entries)
