"""Finds out whether callbacks have changed a model in a way that its replicas must follow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from renom_like._registry import is_ours
from renom_like.core._node import Node
from renom_like.distributed._copies import is_scalar
from renom_like.layers._base import Layer
from renom_like.layers._holders import found_in
from renom_like.metrics import Metric
from renom_like.models._contents import Snapshot, contents_of, held_by, is_large, is_read
from renom_like.models._totals import _SUMS as SUMS
from renom_like.optimizer._base import Optimizer


def parts_of(model: Layer) -> list[Any]:
    """Its layers, their `Function`s and their optimisers, in an order that a copy shares."""
    found: list[Any] = []
    for layer in model.iter_models():
        found += [layer, *(each for _, each in layer._members() if hasattr(each, "_origin"))]
        found += [each for _, each in found_in("", vars(layer), Optimizer)]
    return list({id(each): each for each in found}.values())


def mirrored_parts(model: Layer) -> list[Any]:
    """Those whose numbers and flags are passed on to a replica, with no new copy."""
    metrics = [each for each in getattr(model, "metrics", ()) if not is_ours(type(each))]
    return [*parts_of(model), *metrics]


def nodes_of(model: Layer, *others: Any) -> list[Node]:
    """Every Node among the attributes of its parts and of the `others`."""
    holders = [*parts_of(model), *others]
    found = [each for part in holders if isinstance(part, Layer) for each in part.params.values()]
    found += [each for holder in holders for _, each in found_in("", vars(holder), Node)]
    return list({id(each): each for each in found}.values())


class Watch:
    """It sees attributes that are replaced, edits of containers, and writes to Nodes and arrays.

    It looks past the `ignored` objects.
    """

    def __init__(self, model: Layer, ignored: Iterable[Any] = ()) -> None:
        skipped = {id(each): each for each in ignored}
        mirrored = set(map(id, mirrored_parts(model)))

        def read(value: Any) -> list[Any]:
            if isinstance(value, Metric):
                # What a user's metric holds is its state, which differs from replica to replica.
                settings = vars(value).items() if is_ours(type(value)) else ()
                return [each for name, each in settings if is_read(name) and name not in SUMS]
            if id(value) not in mirrored:
                return held_by(value)
            pairs = [pair for pair in vars(value).items() if not is_scalar(pair[1])]
            pairs = [pair for pair in pairs if is_read(pair[0]) and id(pair[1]) not in skipped]
            return [each for pair in pairs for each in pair]

        # The replicas share the large arrays.
        contents = [each for each in contents_of(model, read=read) if not is_large(each)]
        self._snapshot = Snapshot(contents, read)
        nodes = [each for each in contents if isinstance(each, Node) and id(each) not in skipped]
        self._arrays = [(node, node._data) for node in nodes]
        # A Node that has a reader is copied before it is written to.
        for node, _ in self._arrays:
            node._readers += 1

    def release(self) -> bool:
        """Stop watching, and say whether a Node has been written to."""
        kept = [node for node, array in self._arrays if node._data is array]
        for node in kept:
            node._readers -= 1
        return len(kept) < len(self._arrays)

    def end(self) -> bool:
        """Stop watching, and say whether anything has changed that `mirror` cannot pass on."""
        return self.release() or self._snapshot.is_stale()
