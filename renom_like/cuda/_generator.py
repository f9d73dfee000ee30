"""Random numbers on a GPU: cuRAND gives the stream's words, and kernels shape them."""

import math

import numpy as np

from renom_like import _dtypes, _random
from renom_like._layout import Shape
from renom_like._settings import checked, number
from renom_like.cuda._device import Device
from renom_like.cuda._elementwise import ElementwiseKernel
from renom_like.cuda._replay import capturing
from renom_like.cuda._switches import current_device
from renom_like.cuda.gpuvalue import GPUValue

# cuRAND's mapping of a word into (0, 1].
_UNIT = "({0} * Real(0x1p-32) + Real(0x1p-33))"
_UNIFORM = ElementwiseKernel("uniform", ["word"], ["y"], f"y = {_UNIT.format('word')};")
_NORMAL = ElementwiseKernel(
    "normal",
    ["radius", "angle", "mean", "deviation"],
    ["y"],
    f"y = mean + deviation * sqrt(-2 * log{_UNIT.format('radius')})"
    f" * sin(Real({math.tau}) * {_UNIT.format('angle')});",
)
_BERNOULLI = ElementwiseKernel("bernoulli", ["word", "threshold"], ["y"], "y = word >= threshold;")


def draw_words(device: Device, shape: Shape) -> GPUValue:
    """The next words of the stream, dealt to an array of `shape`."""
    words = GPUValue._allocate(device, shape, _dtypes.UINT32, _random.word_order(len(shape)))
    if words.size:
        seed, offset = _random.reserve(words.size)
        # cuRAND keeps its offset on the host, so a graph would repeat its words.
        if counters := capturing.counters:
            counters.draw_words(words, offset)
            return words
        # cuRAND's manual says that its words are the same on a device as on the host.
        with device.lock:
            # The generator allocates its state at the first draw.
            device.pool.retrying(
                lambda: device.curand.generate(seed, offset, words._ptr, words.size)
            )
    return words


def draw_mask(device: Device, shape: Shape, chance: float) -> GPUValue:
    """Bools from the next words of the stream, each false with that chance."""
    mask = GPUValue._allocate(device, shape, _dtypes.BOOL, _random.word_order(len(shape)))
    if mask.size and (counters := capturing.counters):
        counters.draw_mask(mask, _random.reserve(mask.size)[1], _random.threshold(chance))
    else:
        CuRandGen().rand_bernoulli(mask, chance)
    return mask


class CuRandGen:
    """Fills GPUValues from the library's one random stream, which dropout draws from too."""

    def set_seed(self, seed: int) -> None:
        """Start the stream of `seed` from its beginning."""
        _random.restart(seed)

    def rand_uniform(self, out: GPUValue) -> None:
        """Fill `out` with floats in (0, 1], each made from 32 random bits."""
        real = _real_for(out)
        _UNIFORM((draw_words(out._device, out.shape),), (out,), real)

    def rand_normal(self, out: GPUValue, mean: float = 0.0, std: float = 1.0) -> None:
        """Fill `out` with normally distributed floats."""
        real = _real_for(out)
        mean, std = number("mean", mean), checked("std", std)
        words = [draw_words(out._device, out.shape) for _ in range(2)]
        _NORMAL((*words, mean, std), (out,), real)

    def rand_bernoulli(self, out: GPUValue, prob: float = 0.5) -> None:
        """Fill `out` with 0 and 1. As in ReNom, `prob` is the chance of 0."""
        _require_gpu_value(out)
        if not 0 <= prob <= 1:
            raise ValueError(f"prob is a chance from 0 to 1, not {prob}.")
        words = draw_words(out._device, out.shape)
        _BERNOULLI((words, _random.threshold(prob)), (out,), _dtypes.INT64)


def _require_gpu_value(out: object) -> None:
    if not isinstance(out, GPUValue):
        raise TypeError(f"out must be a GPUValue, not {type(out).__name__}.")


def _real_for(out: GPUValue) -> np.dtype:
    _require_gpu_value(out)
    if out.dtype not in _dtypes.FLOATS:
        raise TypeError(f"out must hold floats, not {out.dtype}.")
    return _dtypes.computed_in(out.dtype)


def curand_generator(seed: int | None = None) -> CuRandGen:
    """The generator of random GPUValues. With a `seed`, the stream starts again from it."""
    current_device()  # says why, if there is no GPU to draw on
    if seed is not None:
        _random.restart(seed)
    return CuRandGen()


def curand_set_seed(seed: int) -> None:
    """Start the random stream of `seed` from its beginning."""
    _random.restart(seed)
