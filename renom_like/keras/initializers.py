"""Keras's initialisers. Shapes are Keras's: (..., inputs, outputs). Each gives an ndarray."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from renom_like import _draws, _initializers, _layout
from renom_like._layout import Shape
from renom_like._settings import checked, number, positive, whole_number
from renom_like.errors import ShapeError
from renom_like.keras import _lookup

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "deserialize",
    "get",
    "serialize",
]


class Initializer(_lookup.Configured, _initializers.Initializer):
    """A subclass of the user's defines `__call__(shape, dtype=None)`."""

    _KEY_PREFIX = "keras.initializers."

    def __init__(self) -> None:
        pass

    def __call__(self, shape: Any, dtype: Any = None) -> np.ndarray:
        return np.asarray(self._draw(_layout.as_shape(shape)), _lookup.as_dtype(dtype))

    def clone(self) -> Any:
        return self.from_config(self.get_config())


class Zeros(Initializer):
    """0 everywhere."""

    def _draw(self, shape: Shape) -> Any:
        return np.zeros(shape, np.float32)


class Ones(Initializer):
    """1 everywhere."""

    def _draw(self, shape: Shape) -> Any:
        return np.ones(shape, np.float32)


class Constant(Initializer):
    """A number everywhere, or an array that broadcasts to the shape."""

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def _draw(self, shape: Shape) -> Any:
        return np.array(np.broadcast_to(np.asarray(self.value), shape))


class Identity(Initializer):
    """A matrix with `gain` on its diagonal."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = number("gain", gain)

    def _draw(self, shape: Shape) -> Any:
        if len(shape) != 2:
            raise ShapeError(f"Identity makes matrices, but got the shape {shape}.")
        return np.eye(shape[0], shape[1]) * self.gain


class _Random(Initializer):
    """With a whole number as `seed`, each call gives the same values."""

    def __init__(self, seed: Any) -> None:
        is_plain = seed is not None and not hasattr(seed, "_host_generator")
        self.seed: Any = whole_number("seed", seed, 0) if is_plain else seed

    def _generator(self) -> Any:
        if isinstance(self.seed, int):
            return np.random.default_rng(self.seed)
        return np.random if self.seed is None else self.seed._host_generator()


class RandomNormal(_Random):
    """Normal, with the given mean and standard deviation."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Any = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = number("mean", mean), checked("stddev", stddev)

    def _draw(self, shape: Shape) -> Any:
        return self._generator().normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """As `RandomNormal`, but no value is more than two deviations from the mean."""

    def _draw(self, shape: Shape) -> Any:
        return _draws.truncated_normal(self._generator(), shape) * self.stddev + self.mean


class RandomUniform(_Random):
    """Uniform between `minval` and `maxval`."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Any = None) -> None:
        super().__init__(seed)
        self.minval, self.maxval = number("minval", minval), number("maxval", maxval)

    def _draw(self, shape: Shape) -> Any:
        return self._generator().uniform(self.minval, self.maxval, shape)


class Orthogonal(_Random):
    """Orthonormal rows or columns times `gain`, when seen as (the rest, shape[-1])."""

    def __init__(self, gain: float = 1.0, seed: Any = None) -> None:
        super().__init__(seed)
        self.gain = number("gain", gain)

    def _draw(self, shape: Shape) -> Any:
        if len(shape) < 2:
            raise ShapeError(f"Orthogonal needs two axes or more, but got the shape {shape}.")
        matrix = _draws.orthogonal(self._generator(), math.prod(shape[:-1]), shape[-1])
        return matrix.reshape(shape) * self.gain


_MODES = ("fan_in", "fan_out", "fan_avg")
_DISTRIBUTIONS = ("truncated_normal", "untruncated_normal", "uniform")
_Axes = Sequence[int] | None


class VarianceScaling(_Random):
    """Variance `scale` / n, where `mode` says if n counts a unit's inputs, outputs or their mean.

    These are the last two axes, unless `input_axes` and `output_axes` say otherwise.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Any = None,
        input_axes: _Axes = None,
        output_axes: _Axes = None,
    ) -> None:
        super().__init__(seed)
        distribution = "truncated_normal" if distribution == "normal" else distribution
        if mode not in _MODES:
            raise ValueError(f"mode is one of {_MODES}, not {mode!r}.")
        if distribution not in _DISTRIBUTIONS:
            raise ValueError(f"distribution is one of {_DISTRIBUTIONS}, not {distribution!r}.")
        if (input_axes is None) != (output_axes is None):
            raise ValueError("Give both input_axes and output_axes, or neither.")
        self.scale, self.mode, self.distribution = positive("scale", scale), mode, distribution
        self.input_axes, self.output_axes = input_axes, output_axes

    def _fans(self, shape: Shape) -> list[int]:
        if self.input_axes is not None and self.output_axes is not None:
            groups = self.input_axes, self.output_axes
            return [math.prod(shape[axis] for axis in axes) for axes in groups]
        if len(shape) < 2:
            return [math.prod(shape)] * 2
        return [math.prod(shape[:-2]) * size for size in shape[-2:]]

    def _draw(self, shape: Shape) -> Any:
        fans = self._fans(shape)
        units = (*fans, sum(fans) / 2)[_MODES.index(self.mode)]
        variance = self.scale / max(units, 1)
        return _draws.with_variance(self._generator(), shape, self.distribution, variance)


class _Preset(VarianceScaling):
    _scaling: ClassVar[tuple[float, str, str]]

    def __init__(
        self, seed: Any = None, input_axes: _Axes = None, output_axes: _Axes = None
    ) -> None:
        super().__init__(*self._scaling, seed, input_axes, output_axes)


class GlorotNormal(_Preset):
    """Truncated normal, with variance 2 / (fan in + fan out)."""

    _scaling = 1.0, "fan_avg", "truncated_normal"


class GlorotUniform(_Preset):
    """Uniform, with variance 2 / (fan in + fan out)."""

    _scaling = 1.0, "fan_avg", "uniform"


class HeNormal(_Preset):
    """Truncated normal, with variance 2 / fan in."""

    _scaling = 2.0, "fan_in", "truncated_normal"


class HeUniform(_Preset):
    """Uniform, with variance 2 / fan in."""

    _scaling = 2.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    """Truncated normal, with variance 1 / fan in."""

    _scaling = 1.0, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    """Uniform, with variance 1 / fan in."""

    _scaling = 1.0, "fan_in", "uniform"


_BY_NAME = {_lookup.snake_case(k): v for k, v in _lookup.exported(globals(), "Initializer").items()}
globals().update(_BY_NAME)  # Keras has `he_normal` beside `HeNormal`
_BY_NAME |= {"normal": RandomNormal, "uniform": RandomUniform, "zero": Zeros, "one": Ones}


def get(identifier: Any) -> Any:
    """The initialiser for a name, a class, a dict or a function of (shape, dtype); or None."""
    return None if identifier is None else _lookup.found("initializer", identifier, _BY_NAME)


def serialize(given: Any) -> Any:
    """A dict from which `deserialize` or `get` makes an equal one. A function is given back."""
    return _lookup.described(given)


deserialize = get

__getattr__ = _lookup.unknown_names(__name__)
