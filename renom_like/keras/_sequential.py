"""The model that is a list of layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from renom_like.keras import _graph, _library, _trees
from renom_like.keras._input import InputLayer
from renom_like.keras._layer import Layer
from renom_like.keras._masks import with_masks
from renom_like.keras._model import Model, Wiring, require_distinct_names
from renom_like.keras._symbolic import KerasTensor, is_inferring, is_shape, shapes_in

_WRAP = "Wrap a function in keras.layers.Lambda."


class Sequential(Model):
    """Calls its layers in turn. If the first is an `Input`, each is built as it is added."""

    _ALWAYS_SAVED = (*Model._ALWAYS_SAVED, "_layers", "_start")

    def __init__(
        self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(trainable=trainable, name=name)
        self._start: InputLayer | None = None
        self._layers = []
        for layer in layers or ():
            self.add(layer)
        # A file holds the layers that it has by then, and not those that it was made with.
        if type(self).__init__ is Sequential.__init__:
            self._origin.args, self._origin.kwargs = (), {"trainable": trainable}
        else:
            given = self._origin.args, self._origin.kwargs
            self._origin.args, self._origin.kwargs = _trees.mapped(_maker, given, KerasTensor)

    def add(self, layer: Any, rebuild: bool = True) -> None:
        """Put a layer at the end. Unless `rebuild`, it is built only when it is needed."""
        if isinstance(layer, KerasTensor) and isinstance(_maker(layer), InputLayer):
            layer = _maker(layer)
        if isinstance(layer, _library.KINDS) and not isinstance(layer, Layer):
            layer = _library.LibraryLayer(layer)
        if not isinstance(layer, Layer):
            cure = f"Write {layer.__name__}(...)." if isinstance(layer, type) else _WRAP
            raise TypeError(f"A Sequential holds layers, not {layer!r}. {cure}")
        is_first = not self._layers and self._start is None
        if isinstance(layer, InputLayer):
            if not is_first:
                raise ValueError("An Input can only be the first layer of a Sequential.")
            self._start, self._wiring = layer, None
        else:
            require_distinct_names([*self._layers, layer])
            if is_first and layer._first_shape is not None:
                self._start = InputLayer(layer._first_shape)
            wiring = self._wired(layer) if rebuild else None
            self._wiring = wiring and Wiring(wiring.inputs, layer(wiring.outputs))
            self._layers = [*self._layers, layer]
            if not self._trainable:
                layer.trainable = False
        self.built = False
        if self._wiring is not None:
            self._note_built((shapes_in(self._wiring.inputs),), {})

    def pop(self, rebuild: bool = True) -> Layer:
        """Take the last layer off."""
        if not self._layers:
            raise ValueError(f"{self.name} has no layers.")
        *self._layers, last = self._layers
        self._wiring = None
        if rebuild:
            self._wired()
        return last

    def _wired(self, added: Layer | None = None) -> Wiring | None:
        if self._wiring is None and not is_inferring():
            start = self._symbolic_input(self._layers[0] if self._layers else added)
            if start is not None:
                self._wiring, self.built = Wiring(start, self._through(start)), True
        return self._wiring

    def _symbolic_input(self, first: Layer | None) -> Any:
        """Its Input; or one like that of a model that it starts with, or like its first batch."""
        if self._start is not None:
            return self._start.output
        if isinstance(first, Model) and (inner := first._wired()):
            return _trees.mapped(_input_like, inner.inputs)
        shape = self._built_with[0][0] if self._built_with and self._built_with[0] else None
        if shape and is_shape(shape):
            return InputLayer(batch_shape=(None, *shape[1:])).output
        return None

    def _through(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self._start is not None:
            if isinstance(inputs, dict) and len(inputs) > 1:
                inputs, mask = _graph.picked(inputs, [self._start.name]), None
            if len(arrays := _trees.leaves(inputs)) != 1:
                raise ValueError(f"{self.name} takes one array, but was given {len(arrays)}.")
            inputs = self._start.call(*arrays)
        return self._through(inputs if mask is None else with_masks(inputs, mask))

    @property
    def input(self) -> Any:
        """With no Input of its own, that of its first call in another model."""
        return self._one_end(Layer.input, Model.input)

    @property
    def output(self) -> Any:
        return self._one_end(Layer.output, Model.output)

    def _one_end(self, outer: Any, own: Any) -> Any:
        return (outer if self._calls and self._start is None else own).fget(self)

    @property
    def layers(self) -> list[Any]:
        """Those that were added, but for the Input."""
        self._wired()
        return list(self._layers)

    def count_params(self) -> int:
        self._wired()
        return super().count_params()

    def get_config(self) -> dict[str, Any]:
        if type(self).__init__ is not Sequential.__init__:
            return super().get_config()
        wiring = self._wired()
        has_one_input = wiring is not None and isinstance(wiring.inputs, KerasTensor)
        start = [_maker(wiring.inputs)] if wiring and has_one_input else []
        return super().get_config() | {"layers": start + self._layers}

    def _exact_inputs(self, x: Any) -> Any:
        if self._start is not None:
            return _trees.mapped(self._start.exact, x, np.ndarray)
        first = self._layers[0] if self._layers else None
        return first._exact_inputs(x) if isinstance(first, Model) else x

    def _takes_one_array(self) -> bool:
        if self._start is None and self._layers and isinstance(self._layers[0], Model):
            return self._layers[0]._takes_one_array()
        return self._start is not None or super()._takes_one_array()


def _input_like(tensor: KerasTensor) -> KerasTensor:
    return InputLayer(batch_shape=tensor.shape, dtype=tensor.dtype, name=tensor.name).output


def _maker(tensor: KerasTensor) -> Any:
    return tensor._call.target
