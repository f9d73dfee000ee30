"""A clone is a model that is saved and loaded in memory, but for its weights' values."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np

from renom_like.core._node import Node
from renom_like.layers._base import Layer
from renom_like.layers._replicas import ATTRIBUTE
from renom_like.saving._decoder import Decoder
from renom_like.saving._encoder import Encoder
from renom_like.saving._files import placed_in
from renom_like.saving._records import Record, every_path
from renom_like.saving._sizing import cloning
from renom_like.saving._values import library_name


class _InMemory(Encoder):
    """What a file could not hold is handed over in `customs`."""

    def _name(self, named: Any, where: str) -> str:
        name = library_name(named) or f"given_{id(named)}"
        self.customs[name] = named
        return name

    def _hint(self, named: Any) -> str:
        return self._name(named, "")

    def _unknown(self, value: Any, where: str) -> Any:
        with contextlib.suppress(TypeError):  # such as a lock or a module, which both then share
            value = value if callable(value) else copy.deepcopy(value)
        return {"named": self._name(value, where)}

    def _has_contents(self, value: Any, owner: Any, path: str, where: str) -> bool:
        try:
            return super()._has_contents(value, owner, path, where)
        except ValueError:
            return True

    def _foreign(self, value: Any, owner: Any, path: str, where: str) -> dict[str, Any]:
        has_contents = self._has_contents(value, owner, path, where)
        return {"value": self._unknown(value, where)} if has_contents else {}

    def _add_record(self, path: str, record: Record) -> None:
        """Running statistics start again, as 0."""
        values = {
            name: 0 if name.startswith(f"{ATTRIBUTE}_mov_") and isinstance(each, Node) else each
            for name, each in record["values"].items()
        }
        super()._add_record(path, record | {"values": values})


def clone(model: Layer) -> Any:
    """The same model with new weights, as their initialisers give them. It is not compiled."""
    encoder = _InMemory(list(every_path(model)))
    description = encoder.description(model=model)
    decoder = Decoder(description, {name: np.array(a) for name, a in encoder.arrays.items()})
    decoder.custom_objects = encoder.customs
    token = cloning.set(True)
    try:
        made = decoder.part("model")
        with placed_in(made, decoder):
            return made
    finally:
        cloning.reset(token)
