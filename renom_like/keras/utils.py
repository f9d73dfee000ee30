"""Keras's helpers for data and seeds."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._random import set_renom_seed
from renom_like._settings import whole_number
from renom_like.keras import _lookup
from renom_like.keras.saving import get_custom_objects, register_keras_serializable
from renom_like.models import _sources

__all__ = [
    "PyDataset",
    "Sequence",
    "get_custom_objects",
    "normalize",
    "pad_sequences",
    "register_keras_serializable",
    "set_random_seed",
    "to_categorical",
]


def set_random_seed(seed: int) -> None:
    """Seed Python's generator, NumPy's (weights and shuffling) and the stream of masks."""
    seed = whole_number("seed", seed, 0)
    set_renom_seed(seed)
    random.seed(seed)


def to_categorical(x: Any, num_classes: int | None = None) -> np.ndarray:
    """Integer labels as one-hot rows, on a new last axis. A trailing axis of 1 is replaced."""
    given = _dtypes.as_numbers(x, "x")
    given = given[..., 0] if given.ndim > 1 and given.shape[-1] == 1 else given
    with np.errstate(invalid="ignore"):
        labels = given.astype(np.int64)
    count = whole_number("num_classes", num_classes or labels.max(initial=0) + 1, 1)
    if (wrong := (labels != given) | (labels < 0) | (labels >= count)).any():
        raise ValueError(
            f"Labels are whole numbers from 0 to {count - 1}, but x holds {given[wrong][0]}."
        )
    rows = np.zeros((*labels.shape, count))
    np.put_along_axis(rows, labels[..., None], 1, axis=-1)
    return rows


def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> np.ndarray:
    """Sequences as (count, maxlen, ...), padded and cut at their start ("pre") or end ("post")."""
    for name, side in (("padding", padding), ("truncating", truncating)):
        if side not in ("pre", "post"):
            raise ValueError(f'{name} is "pre" or "post", not {side!r}.')
    rows = list(sequences)
    for position, row in enumerate(rows):
        if not hasattr(row, "__len__"):
            raise ValueError(f"sequences is a list of lists, but has {row!r} at {position}.")
    length = max(map(len, rows), default=0) if maxlen is None else whole_number("maxlen", maxlen, 0)
    if isinstance(value, str) and np.dtype(dtype).kind not in "OSU":
        raise ValueError(f"The value {value!r} is text, so dtype must be object, not {dtype}.")
    inner = next((np.shape(row[0]) for row in rows if len(row)), ())
    padded = np.full((len(rows), length, *inner), value, dtype)
    for position, row in enumerate(rows):
        size = min(len(row), length)
        if size:
            kept = np.asarray(row[-size:] if truncating == "pre" else row[:size], dtype)
            if kept.shape[1:] != inner:
                raise ValueError(
                    f"The steps of sequence {position} have shape {kept.shape[1:]}, not {inner}."
                )
            padded[position, slice(-size, None) if padding == "pre" else slice(size)] = kept
    return padded


def normalize(x: Any, axis: int = -1, order: float = 2) -> np.ndarray:
    """An array over its norm along `axis`. Zeros stay as they are."""
    array = _dtypes.as_numbers(x, "x")
    norm = np.linalg.norm(array, whole_number("order", order, 1), axis, keepdims=True)
    return array / np.where(norm == 0, 1, norm)


class PyDataset(_sources.PyDataset):
    """A source of batches. A subclass defines `__getitem__(index)` and `__len__` or `num_batches`.

    `fit` reads ahead on one thread of its own.
    """

    workers, use_multiprocessing, max_queue_size = 1, False, 10

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        _lookup.only_defaults(
            self,
            workers=(workers, 1),
            use_multiprocessing=(use_multiprocessing, False),
            max_queue_size=(max_queue_size, 10),
        )


Sequence = PyDataset

__getattr__ = _lookup.unknown_names(__name__)
