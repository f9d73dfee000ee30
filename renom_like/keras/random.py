"""Keras's random arrays.

With no `seed` they come from the stream that `utils.set_random_seed` seeds. A whole number gives
the same values at each call, and a `SeedGenerator` new ones. None of them are Keras's values.
"""

from typing import Any

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._random import OwnStream
from renom_like._registry import Configurable
from renom_like._settings import checked, whole_number
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.errors import ShapeError
from renom_like.keras import _lookup
from renom_like.layers import _dropout
from renom_like.operation._functions import log
from renom_like.operation._noise import Draws
from renom_like.operation._numeric import Floor, Minimum, cast
from renom_like.operation._reductions import BestClass

__all__ = [
    "SeedGenerator",
    "categorical",
    "dropout",
    "normal",
    "randint",
    "truncated_normal",
    "uniform",
]


def _checked(seed: Any) -> int:
    return whole_number("seed", seed) % 2**64


@_lookup.lacking("next state")
class SeedGenerator(_lookup.Configured, Configurable, OwnStream):
    """A stream of its own. With no `seed`, it takes one from NumPy's generator."""

    _KEY_PREFIX = "keras.random."
    # The constructor may draw another.
    _ALWAYS_SAVED = ("_seed",)

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        self._seed = int(np.random.randint(2**31)) if seed is None else _checked(seed)
        self._count = Node(0, _dtypes.FLOAT64)
        self.name = name or "seed_generator"

    def _host_generator(self) -> np.random.Generator:
        """For an initialiser."""
        seed, draw = self.getstate()
        self.setstate((seed, draw + 1))
        return np.random.default_rng([seed, draw])

    def getstate(self) -> tuple[int, int]:
        """The seed, and the number of draws so far."""
        return self._seed, int(self._count.as_ndarray())

    def setstate(self, state: tuple[int, int]) -> None:
        self._seed = state[0]
        self._count.copy_from(np.array(float(state[1])))


def _draws(seed: Any) -> Draws:
    if isinstance(seed, SeedGenerator):
        return Draws(seed._seed, seed._count)
    return Draws(None if seed is None else _checked(seed))


def _floats(values: Node, dtype: Any) -> Node:
    if _lookup.as_dtype(dtype) not in _dtypes.FLOATS:
        raise ValueError(f"dtype must be a float type, not {dtype}. For integers, use randint.")
    return cast(values, _lookup.as_dtype(dtype))


def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Node:
    """Uniform between `minval` and `maxval`."""
    unit = _draws(seed).uniform(_layout.as_shape(shape))
    wanted = _lookup.as_dtype(dtype)
    if wanted in _dtypes.FLOATS and wanted.itemsize == 2:  # or the largest draws would round to 1
        steps = 2 ** (11 if wanted == _dtypes.FLOAT16 else 8)
        unit = Floor(unit * steps) / steps
    return _floats(unit * (maxval - minval) + minval, dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Node:
    """Normal, with the given mean and standard deviation."""
    return _floats(_draws(seed).normal(_layout.as_shape(shape)) * stddev + mean, dtype)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Node:
    """As `normal`, but no value is more than two deviations from the mean."""
    return _floats(_draws(seed).truncated_normal(_layout.as_shape(shape)) * stddev + mean, dtype)


def randint(shape: Any, minval: int, maxval: int, dtype: Any = "int32", seed: Any = None) -> Node:
    """Whole numbers from `minval` up to, and without, `maxval`."""
    minval, maxval = (np.asarray(each).tolist() for each in (minval, maxval))
    low, dtype = whole_number("minval", minval), _lookup.as_dtype(dtype)
    count = whole_number("maxval", maxval, low + 1) - low
    if dtype.kind not in "iu":
        raise ValueError(f"dtype must be an integer type, not {dtype}. For floats, use uniform.")
    draws, shape = _draws(seed), _layout.as_shape(shape)
    # One draw has 23 bits, which would leave out most numbers of a wide range.
    coarse, fine = (cast(draws.uniform(shape), _dtypes.FLOAT64) for _ in range(2))
    unit = coarse + (fine - 0.5) / 2**23
    return cast(Minimum(Floor(unit * count), count - 1) + low, dtype)


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Node:
    """(batch, num_samples) classes, drawn by the softmax of `logits` (batch, classes)."""
    logits = constant(logits)
    if logits.ndim != 2:
        raise ShapeError(f"logits has shape {logits.shape}, but must be (batch, classes).")
    unit = _draws(seed).uniform((*logits.shape, whole_number("num_samples", num_samples, 0)))
    noisy = logits.reshape(*logits.shape, 1) - log(-log(unit))  # Gumbel's trick
    return cast(BestClass(noisy), _lookup.as_dtype(dtype))


def dropout(inputs: Any, rate: float, noise_shape: Any = None, seed: Any = None) -> Node:
    """Zero each element by the chance `rate`, and scale the rest. The mask has `noise_shape`."""
    x, rate = constant(inputs), checked("rate", rate, below=1)
    if not rate or (noise_shape is None and seed is None):
        return _dropout.dropout(x, rate)
    sizes = x.shape if noise_shape is None else tuple(noise_shape)
    shape = tuple(x.shape[k - len(sizes)] if n is None else n for k, n in enumerate(sizes))
    if _layout.broadcast(shape, x.shape) != x.shape:
        raise ShapeError(f"noise_shape {noise_shape} does not broadcast to the shape {x.shape}.")
    return x * (_draws(seed).uniform(shape) >= rate) / (1 - rate)


__getattr__ = _lookup.unknown_names(__name__)
