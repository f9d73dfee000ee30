"""Tries a cuDNN route once against our own kernels, where NVIDIA promises too little of it."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from renom_like._layout import Shape
from renom_like.cuda._routes import declined
from renom_like.cuda.gpuvalue import GPUValue

_MOST_TRIALS = 4096
_differences: dict[Hashable, float] = {}


def sample(
    like: GPUValue, shape: Shape, dtype: np.dtype, low: float = 0, high: float = 1
) -> GPUValue:
    """Scattered numbers. From 0 to 1 in float32, no two of 2**24 in a row are equal."""
    scattered = np.arange(1, math.prod(shape) + 1, dtype=np.uint32) * np.uint32(0x9E3779) % 2**24
    values = low + scattered.astype(np.float32) / 2**24 * (high - low)
    return like._put(values.astype(dtype).reshape(shape))


def difference(actual: Iterable[Any], expected: Iterable[Any]) -> float:
    """The largest difference in any pair of arrays, over the pair's largest expected value."""
    pairs = (
        [np.asarray(each).astype(np.float64) for each in pair]
        for pair in zip(actual, expected, strict=True)
    )
    # np.max passes a NaN on, and no tolerance admits one.
    return float(np.max([np.abs(a - e).max() / (np.abs(e).max() or 1) for a, e in pairs]))


def read(array: GPUValue | np.ndarray) -> np.ndarray:
    """A copy on the host. An earlier bad index is left for the user's own read to report."""
    if isinstance(array, np.ndarray):
        return array
    values, dense = np.empty(array.shape, array.dtype), array._dense()
    array._device.stream.download(values.reshape(-1).view(np.uint8), dense._ptr)
    return values


def require_agreement(
    what: str, key: Hashable, results: Callable[[bool], Iterable[Any]], tolerance: float
) -> None:
    """Decline the work unless `results(True)`, by cuDNN, is close to `results(False)`, by us.

    They are computed at the first call with a key, which waits for the device.
    """
    if key not in _differences:
        if len(_differences) >= _MOST_TRIALS:
            _differences.clear()
        both = (list(map(read, results(by_cudnn))) for by_cudnn in (True, False))
        _differences[key] = difference(*both)
    if not (found := _differences[key]) <= tolerance:
        raise declined(f"differs from our kernels by {found:.1e} in a trial of {what} on this GPU")
