"""The models, under the names of `keras.models`."""

from typing import Any

from renom_like.keras import _lookup
from renom_like.keras._checks import refuse
from renom_like.keras._model import Model
from renom_like.keras._sequential import Sequential
from renom_like.keras.saving import load_model, save_model
from renom_like.saving._cloning import clone

__all__ = ["Model", "Sequential", "clone_model", "load_model", "save_model"]


def clone_model(model: Model, input_tensors: Any = None, **kwargs: Any) -> Model:
    """The model as its attributes are now, with new layers and new weights. It is not compiled."""
    refuse("clone_model", input_tensors=input_tensors, **kwargs)
    return clone(model)


__getattr__ = _lookup.unknown_names(__name__)
