"""Matches losses, metrics, targets and weights to a model's outputs, which may be nested."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from renom_like import _nests

# The keys that lead to an output, or to a nest of outputs. That of a lone output may be empty.
Path = tuple[Any, ...]


def by_path(outputs: Any, names: Sequence[str] | None) -> tuple[list[Path], dict[Path, Any]]:
    """The path of each output, and what lies at each path, the nests included.

    With `names`, as for a Keras model, a dict's keys are sorted. If there is a name for each
    output, it is the key of any that is not in a dict.
    """
    unused = iter(names if names and len(names) == len(_nests.leaves(outputs)) else ())
    if not _nests.is_nest(outputs):
        path = tuple(unused)
        return [path], {path: outputs}
    found: dict[Path, Any] = {}

    def visit(nest: Any, path: Path) -> None:
        pairs, is_dict = _nests.children(nest), isinstance(nest, Mapping)
        if is_dict and names is not None:
            pairs.sort(key=lambda pair: str(pair[0]))
        for key, each in pairs:
            name = key if _nests.is_nest(each) else next(unused, key)
            own = *path, key if is_dict else name
            found[own] = each
            visit(each, own)

    visit(outputs, ())
    return [path for path, each in found.items() if not _nests.is_nest(each)], found


def spread(
    given: Any,
    paths: list[Path],
    name: str,
    is_whole: Callable[[Path, Any], bool] = lambda path, entry: False,
    are_lists: bool = False,
    above: Path = (),
) -> dict[Path, Any]:
    """The entry for each path, from one for all, a list or a dict, at each level.

    An entry that `is_whole` is not taken apart, and has the path at which it was found. If the
    entries `are_lists`, a flat list is one entry, unless it has one item for each output.
    """
    if is_whole(above, given):
        return {above: given}
    if paths == [above]:
        is_entry = are_lists and not isinstance(given, Mapping)
        return {above: given if is_entry else _for_each(given, [None], name)[0]}
    groups: dict[Any, list[Path]] = {}
    for path in paths:
        groups.setdefault(path[len(above)], []).append(path)
    if isinstance(given, list | tuple) and _nests.is_flat(given):
        if len(given) == len(paths) > len(groups):
            return dict(zip(paths, given, strict=True))
        if are_lists and (len(groups) == 1 or len(given) != len(groups)):
            return dict.fromkeys(paths, given)
    entries: dict[Path, Any] = {}
    for key, entry in zip(groups, _for_each(given, list(groups), name), strict=True):
        entries |= spread(entry, groups[key], name, is_whole, are_lists, (*above, key))
    return entries


def _for_each(given: Any, keys: list[Any], name: str) -> list[Any]:
    if not _nests.is_nest(given):
        return [given] * len(keys)
    if isinstance(given, Mapping):
        if not set(given) <= set(keys):
            found = f"the outputs are {keys}" if keys != [None] else "forward returns one Node"
            raise ValueError(f"{name} has the keys {list(given)}, but {found}.")
        return [given.get(key) for key in keys]
    if len(given) != len(keys):
        raise ValueError(f"{name} has {len(given)} entries, but there are {len(keys)} outputs.")
    return list(given)


def prefix_of(path: Path, paths: list[Path]) -> str:
    """What the logs of that output start with."""
    if len(paths) == 1:
        return ""
    *outer, last = path
    return "/".join([*map(str, outer), f"output_{last + 1}_" if type(last) is int else f"{last}_"])
