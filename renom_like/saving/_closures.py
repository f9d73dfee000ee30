"""Finds weights that a model uses through a function, where no path leads to them."""

import contextlib
import functools
import types
from collections.abc import Iterator, Sequence
from typing import Any

from renom_like._functions import FUNCTIONS
from renom_like.core._node import Variable
from renom_like.layers._base import Layer, found_in


def held_by(function: Any) -> Iterator[Any]:
    if isinstance(function, functools.partial):
        yield function.func, function.args, function.keywords
    elif isinstance(function, types.MethodType):
        yield function.__self__
    else:
        yield function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that is not set yet
                yield cell.cell_contents


def refuse_hidden_weights(layers: Sequence[tuple[str, Layer]]) -> None:
    """Raise if a function among the attributes of these layers holds weights that none has."""
    saved = {id(each) for _, layer in layers for each in layer._own_parameters().values()}
    tree = {id(layer) for _, layer in layers}
    for path, layer in layers:
        for name, function in layer._attributes_of(FUNCTIONS):
            for _, held in found_in(name, list(held_by(function)), (Layer, Variable)):
                # A model around these layers is not theirs to save.
                if isinstance(held, Layer) and any(id(m) in tree for m in held.iter_models()):
                    continue
                weights = held._parameters() if isinstance(held, Layer) else [held]
                if any(id(weight) not in saved for weight in weights):
                    raise ValueError(
                        f"Cannot save {path}.{name}: that function holds a {type(held).__name__} "
                        "whose weights would be lost. Make it an attribute of the model as well."
                    )
