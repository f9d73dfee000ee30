"""The model that is a list of layers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from renom_like import _changes
from renom_like._registry import is_ours
from renom_like.core._node import Node
from renom_like.layers._base import Function, Layer, call_layer
from renom_like.layers._holders import found_among
from renom_like.models._model import Model


class Sequential(Model):
    """Calls its layers in turn. A layer is any callable of one argument.

    They are also the attributes `l0`, `l1` and so on. As in ReNom, `loss_function` has no effect.
    """

    def __init__(self, layers: Iterable[Callable[[Any], Any]] = (), loss_function: Any = None):
        self._layers: list[Any] = []
        for layer in layers:
            self.append(layer)
        if type(self).__init__ is Sequential.__init__:  # `layers` may have been a generator
            self._origin.args, self._origin.kwargs = (list(self._layers),), {}

    def append(self, layer: Callable[[Any], Any]) -> None:
        """Add a layer at the end."""
        if isinstance(layer, type) and not issubclass(layer, Node):
            raise TypeError(f"Layer {len(self._layers)} is a class. Write {layer.__name__}().")
        if not callable(layer):
            raise TypeError(f"Layer {len(self._layers)} is {layer!r}, which cannot be called.")
        self._layers.append(layer)
        _changes.note_edit(self)

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x) if isinstance(layer, Layer | Function) else call_layer(layer, layer, x)
        return x

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __getattr__(self, name: str) -> Any:
        if self._names_a_layer(name):
            return self._layers[int(name[1:])]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if self._names_a_layer(name):
            self._layers[int(name[1:])] = value
            _changes.note_edit(self)
        else:
            super().__setattr__(name, value)

    def _takes_one_array(self) -> bool:
        is_plain = type(self).forward is Sequential.forward and len(self._layers) > 0
        first = self._layers[0] if is_plain else None
        if isinstance(first, Model):
            return first._takes_one_array()
        return is_ours(first) or super()._takes_one_array()

    def _names_a_layer(self, name: str) -> bool:
        count = len(vars(self).get("_layers", ()))
        return name[:1] == "l" and name[1:].isdecimal() and int(name[1:]) < count

    def _held_layers(self, *but: str) -> Iterator[tuple[str, Any]]:
        layers = [(f"l{at}", each) for at, each in enumerate(vars(self).get("_layers", ()))]
        yield from layers
        yield from super()._held_layers("_layers", *but)
        others = [pair for pair in layers if not isinstance(pair[1], Layer | Function)]
        yield from found_among(others, (Layer, Function), in_functions=True)
