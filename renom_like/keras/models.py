"""The models, under the names of `keras.models`."""

from typing import Any

from renom_like.keras import _lookup
from renom_like.keras._checks import refuse
from renom_like.keras._layer import cloned
from renom_like.keras._model import Model
from renom_like.keras._sequential import Sequential
from renom_like.keras.saving import load_model, save_model
from renom_like.saving._cloning import clone

__all__ = ["Model", "Sequential", "clone_model", "load_model", "save_model"]


def clone_model(model: Model, input_tensors: Any = None, **kwargs: Any) -> Model:
    """The model as its attributes are now, with new layers and new weights. It is not compiled."""
    refuse("clone_model", input_tensors=input_tensors, **kwargs)
    # A saved layer is built before its edits are applied, and so would get its old size.
    is_resized = any(getattr(layer, "_resized_by", None) for layer in model.iter_models())
    return cloned(model, {}) if is_resized else clone(model)


__getattr__ = _lookup.unknown_names(__name__)
