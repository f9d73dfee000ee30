"""The model's part of a backup. The script makes the model again, so it holds only data."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from renom_like import _changes
from renom_like._registry import is_ours
from renom_like.callbacks._reach import own_attributes
from renom_like.callbacks._recipe import is_permutation
from renom_like.errors import FileFormatError
from renom_like.layers._base import Function, Layer
from renom_like.saving import _attributes, _container, _optimizers
from renom_like.saving._decoder import Decoder
from renom_like.saving._files import _described, _reading, _write
from renom_like.saving._placement import Placement
from renom_like.saving._records import with_losses


def _with_functions(model: Layer) -> Iterator[tuple[str, Any]]:
    for path, layer in model.get_models("root"):
        yield path, layer
        yield from ((f"{path}.{n}", m) for n, m in layer._members() if isinstance(m, Function))


def functions_of(model: Layer) -> dict[tuple[str, str], Any]:
    """The activations and regularisers of its built-in Keras layers, which a run may replace."""
    return {
        (place, name): value
        for place, layer in model.get_models("root")
        if is_ours(type(layer)) and hasattr(layer, "get_config")
        for name, value in vars(layer).items()
        if name.endswith(("activation", "regularizer"))
    }


def replaced(model: Layer, first: dict[tuple[str, str], Any]) -> dict[tuple[str, str], Any]:
    """The built-in functions that are not the `first`, as data that their layers take."""
    found: dict[tuple[str, str], Any] = {}
    for key, value in functions_of(model).items():
        if first.get(key, value) is value:
            continue
        if value is None or getattr(value, "__module__", "") == "renom_like.keras.activations":
            found[key] = value and value.__name__
        elif type(value).__module__ == "renom_like.keras.regularizers":
            found[key] = {"class_name": type(value).__name__, "config": value.get_config()}
    return found


def put_back(model: Layer, functions: dict[tuple[str, str], Any]) -> None:
    layers, present = dict(model.get_models("root")), functions_of(model)
    for place, name in functions.keys() & present.keys():
        setattr(layers[place], name, functions[place, name])


def write(model: Layer, path: Path, run: dict[str, Any]) -> None:
    changes = {
        place: {
            name: value
            for name, value in _attributes.changes_of(layer).items()
            if _attributes.is_data(value) and _attributes.is_settable(layer, name)
        }
        for place, layer in _with_functions(model)
    }
    for place, layer in model.get_models("root"):
        changes[place]["_trainable"] = layer._trainable  # a stopped run may have frozen it since
        changes[place] |= {
            name: v for name, v in own_attributes(layer).items() if is_permutation(v)
        }
    states = _optimizers.states_of(model)
    _write(path, *_described(model, changes=changes, optimizers=states, run=run))


def _decoder(file: Any) -> Decoder:
    decoder = Decoder(*_container.read(file))
    if "run" not in decoder.description:
        raise FileFormatError("It is a saved model, and not the backup of a run.")
    return decoder


def state_in(path: Path) -> dict[str, Any]:
    """The state of the run."""
    with _reading(path) as file:
        return _decoder(file).part("run")


def restore(model: Layer, path: Path) -> dict[str, Any]:
    """The model takes its part, or after an error nothing. Returns the state of the run."""
    with _reading(path) as file:
        decoder = _decoder(file)
        changes, records, run = decoder.part("changes"), decoder.records, decoder.part("run")
        for place, layer in _with_functions(model):
            if not all(_attributes.is_settable(layer, name) for name in changes.get(place, ())):
                raise FileFormatError(f"It sets what is no plain attribute of {place}.")
        with Placement(with_losses(model, records), records, exactly=True) as placement:
            _optimizers.restore(model, decoder.part("optimizers"), placement.placed)
    for place, layer in _with_functions(model):
        own = changes.get(place, {})
        if own.get("_trainable") is getattr(layer, "_trainable", None):
            own.pop("_trainable", None)
        _attributes.set_attributes(layer, own)
        _changes.note(layer)
        _changes.note_edit(layer)
    for each in model.iter_models():
        each._hold_frozen()
    return run
