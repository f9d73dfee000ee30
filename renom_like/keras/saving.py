"""Saving and loading, in the library's format: see docs/saving.md."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from renom_like import models as _models
from renom_like._paths import FilePath
from renom_like.keras import _lookup, activations, losses, metrics, ops
from renom_like.keras._model import Model
from renom_like.keras._variable import Variable
from renom_like.saving._values import KERAS_FUNCTIONS

__all__ = [
    "get_custom_objects",
    "load_model",
    "load_weights",
    "register_keras_serializable",
    "save_model",
    "save_weights",
]

KERAS_FUNCTIONS.update(
    (f"{module.__name__.removeprefix('renom_like.')}.{name}", getattr(module, name))
    for module in (activations, losses, metrics, ops)
    for name in _lookup.exported(vars(module))
    if inspect.isfunction(getattr(module, name))
)
KERAS_FUNCTIONS["keras.Variable"] = Variable

_T = TypeVar("_T")
_registered: dict[str, Any] = {}


def get_custom_objects() -> dict[str, Any]:
    """The dict of the classes and functions that `load_model` knows without `custom_objects`."""
    return _registered


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[_T], _T]:
    """A decorator that puts a class or a function among those, as "package>name"."""

    def register(given: Any) -> Any:
        _registered[f"{package}>{name or given.__name__}"] = given
        return given

    return register


def load_model(
    filepath: FilePath,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """The model that `save` wrote. A file holds no code, so it is safe whatever `safe_mode` is."""
    # A file calls each by its name in Python.
    known = {getattr(each, "__name__", key): each for key, each in _registered.items()}
    return _models.load_model(filepath, {**known, **_registered, **(custom_objects or {})}, compile)


def save_model(
    model: Model, filepath: FilePath, overwrite: bool = True, zipped: Any = None
) -> None:
    """`model.save`."""
    model.save(filepath, overwrite, zipped)


def save_weights(model: Model, filepath: FilePath, overwrite: bool = True, **kwargs: Any) -> None:
    """`model.save_weights`."""
    model.save_weights(filepath, overwrite, **kwargs)


def load_weights(
    model: Model, filepath: FilePath, skip_mismatch: bool = False, **kwargs: Any
) -> None:
    """`model.load_weights`."""
    model.load_weights(filepath, skip_mismatch, **kwargs)


__getattr__ = _lookup.unknown_names(__name__)
