"""What the two kinds of file hold: weights alone, and a whole model."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from renom_like._paths import FilePath, local_path
from renom_like.core._node import Variable
from renom_like.errors import CudaError, FileFormatError, ShapeError
from renom_like.layers._base import Layer
from renom_like.saving import _container, _hdf5, _optimizers
from renom_like.saving._atomic import refuse_protected, replacing
from renom_like.saving._closures import refuse_hidden_weights
from renom_like.saving._decoder import TOO_DEEP, Decoder
from renom_like.saving._encoder import Encoder
from renom_like.saving._placement import Placement
from renom_like.saving._records import Record, every_path, is_in_model, records_of, with_losses
from renom_like.saving._sizing import is_unbuilt, making_blanks


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


def _described(model: Layer, /, **parts: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's description and its arrays."""
    layers = list(with_losses(model) if parts else every_path(model))
    refuse_hidden_weights(layers)
    encoder = Encoder(layers)
    return encoder.description(**parts), encoder.arrays


def _whole(model: Layer) -> dict[str, Any]:
    """The parts of a file that `load_model` can open."""
    compiled = {}
    layer: Any
    for path, layer in model.get_models("root"):
        if hasattr(layer, "_compile_settings") and vars(layer).keys() & {"optimizer", "_compiled"}:
            compiled[path] = {"optimizer": layer.optimizer, "settings": layer._compile_settings()}
    return {
        "model": model,
        "compile": compiled,
        "schedules": {p: each._schedule for p, each in _optimizers.optimizers_of(model).items()},
        "optimizers": _optimizers.states_of(model),
    }


def _write(path: Path, description: Any, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        _container.write(file, description, arrays)


def _refuse_unbuilt(model: Any, path: Path, whole: bool) -> None:
    """A model that was never called must not take the place of a trained one.

    Some layers are never used, so the file decides whether weights are missing.
    """
    count = len(model._parameters())
    was_called = getattr(model, "_inputs", None) is not None
    if was_called or (count and not any(map(is_unbuilt, model.iter_models()))):
        return
    advice = "Call it once first, or give it the size of its input."
    if not (whole or count) and hasattr(model, "built") and not model.built:  # as in Keras
        raise ValueError(f"Cannot save {path}: {model.name} has not been built. {advice}")
    try:
        with _reading(path) as file:
            records = _records_in(file)
    except (OSError, FileFormatError):
        return
    values = (value for record in records.values() for value in record["values"].values())
    if (held := len({id(each) for each in values if isinstance(each, Variable)})) > count:
        raise ValueError(
            f"Cannot save {path}: the file of that name has {held} weights, and the model has "
            f"made only {count}. {advice} To replace the file all the same, delete it."
        )


def save(model: Layer, filepath: FilePath, whole: bool) -> None:
    path = local_path(filepath)
    _refuse_unbuilt(model, path, whole)
    if _is_hdf5(path):
        refuse_hidden_weights(list(every_path(model)))
        with replacing(path) as file:
            _hdf5.write(file, records_of(every_path(model)))
    else:
        _write(path, *_described(model, **(_whole(model) if whole else {})))


def check_can_save(model: Layer, folder: Path, path: Path, whole: bool) -> None:
    """Raise now what saving would raise later. It makes `folder`, but writes no weights."""
    if _is_hdf5(path):
        refuse_hidden_weights(list(every_path(model)))
        _hdf5.check(records_of(every_path(model)))
    else:
        _container.header_for(*_described(model, **(_whole(model) if whole else {})))
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    refuse_protected(path)
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save {path}: it is a folder. Give a file's name.")


@contextlib.contextmanager
def _reading(path: FilePath) -> Iterator[BinaryIO]:
    """Whatever a file's contents cause is reported as a fault of that file."""
    with local_path(path).open("rb") as file:
        try:
            yield file
        except (FileFormatError, ShapeError) as error:
            raise type(error)(f"Cannot load {path}. {error}") from error.__cause__
        except RecursionError:
            raise FileFormatError(f"Cannot load {path}. {TOO_DEEP}") from None
        except (
            ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError,
            ValueError,
        ) as error:  # fmt: skip
            if isinstance(error, CudaError):
                raise
            raise FileFormatError(f"Cannot load {path}. It is damaged: {error!r}") from error


def _starts_as_hdf5(file: BinaryIO) -> bool:
    start = file.read(len(_hdf5.SIGNATURE))
    file.seek(0)
    return start == _hdf5.SIGNATURE


def _records_in(file: BinaryIO) -> dict[str, Record]:
    if _starts_as_hdf5(file):
        return _hdf5.read(file)
    records = Decoder(*_container.read(file)).records
    return {path: each for path, each in records.items() if is_in_model(path)}


def load_weights(model: Layer, filepath: FilePath) -> None:
    with _reading(filepath) as file:
        records = _records_in(file)
        with Placement(every_path(model, records), records, exactly=False):
            pass


def load_model(filepath: FilePath, custom_objects: Mapping[str, Any], compile: bool) -> Any:
    if not isinstance(custom_objects, Mapping):
        raise TypeError('custom_objects is a dict from names to objects: {"MyLayer": MyLayer}.')
    with _reading(filepath) as file:
        decoder = None if _starts_as_hdf5(file) else Decoder(*_container.read(file))
        if decoder is None or "model" not in decoder.description:
            raise FileFormatError(
                "It holds weights, but no architecture. Make the model, and call its load_weights."
            )
        decoder.custom_objects = custom_objects
        with making_blanks():
            model = decoder.part("model")
            if compile:
                _compile(model, decoder.part("compile"), decoder.part("schedules"))
        with placed_in(model, decoder) as placed:
            if compile:
                _optimizers.restore(model, decoder.part("optimizers"), placed)
    return model


@contextlib.contextmanager
def placed_in(model: Layer, decoder: Decoder) -> Iterator[dict[int, Any]]:
    """Completes the model that `decoder` has made. It gives `Placement.placed`."""
    outside = {path: each for path, each in decoder.layers.items() if not is_in_model(path)}
    records = {p: r for p, r in decoder.records.items() if is_in_model(p) or p in outside}
    layers = itertools.chain(every_path(model, records), outside.items())
    with Placement(layers, records, exactly=True) as placement:
        yield placement.placed
    decoder.set_regularizers()
    for layer in model.iter_models():
        layer._hold_frozen()


def _compile(model: Layer, compiled: dict[str, Any], schedules: dict[str, Any]) -> None:
    layers: dict[str, Any] = dict(model.get_models("root"))
    for path, given in compiled.items():
        layers[path].optimizer = given["optimizer"]
        if given["settings"] is not None:
            layers[path]._set_compile_settings(given["settings"])
    for place, optimizer in _optimizers.optimizers_of(model).items():
        optimizer._schedule = schedules.get(place)
