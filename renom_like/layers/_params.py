"""A layer's parameters."""

import weakref
from collections.abc import Mapping
from typing import Any

from renom_like import _changes
from renom_like.core._node import Node, Variable


class Params(dict[str, Node]):
    """A dict with attribute access. The layer becomes the owner of the Variables put in it."""

    __slots__ = ("_layer",)
    _layer: weakref.ref[Any]

    def __init__(self, layer: Any, values: Mapping[str, Any]) -> None:
        object.__setattr__(self, "_layer", weakref.ref(layer))
        self.update(values)

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, Variable):
            value._owner = self._layer
        _changes.note_edit(self._layer())
        super().__setitem__(name, value if isinstance(value, Node) else Node(value))

    def __delitem__(self, name: str) -> None:
        _changes.note_edit(self._layer())
        super().__delitem__(name)

    def pop(self, *arguments: Any) -> Any:
        _changes.note_edit(self._layer())
        return super().pop(*arguments)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def setdefault(self, name: str, value: Any = None) -> Node:
        if name not in self:
            self[name] = value
        return self[name]

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            known = ", ".join(self) or "none yet: they are made at the layer's first call"
            raise AttributeError(f"There is no parameter {name!r}; there are {known}.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict, which its new layer takes over."""
        return dict, (dict(self),)
