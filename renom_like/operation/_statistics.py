"""The sums that variances and normalisations need, over any axes, in float32 at least.

Each function gives two arrays stacked in one, with x's rank. A GPU reads x once, where it lies.
"""

import math

import numpy as np

from renom_like import _dtypes, _layout, cpu
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.cuda._kernel import shipped_source
from renom_like.cuda._reduction import Reduction
from renom_like.cuda.gpuvalue import GPUValue

_PREAMBLE = shipped_source("renom_like.cuda", "statistics.cuh")
# Below it, squares in float32 have lost digits.
_LEAST_VARIANCE = 1e-30
_FINISH = """
template <int ALONG, int N>
__device__ Pair mean_and_deviation(Moments<Real> total, const T* x, int64 size, Real least,
                                   const Axes<N>& shape, const Axes<N>& strides) {
    const Real mean = Real(x[0]) + total.mean;
    if (total.squares == 0 || !total.is_lost(least)) {
        return {mean, sqrt(total.squares / Real(size))};
    }
    const auto value = [&](int64 i) { return x[offset_of(i / ALONG, shape, strides) + i % ALONG]; };
    return {mean, Real(sqrt(wide_variance(size, mean, value)))};
}
"""
_MOMENTS = Reduction(
    "moments",
    "Moments<Real>::of(Real(x) - Real(pivots[start_]), least * Real(1e-7))",
    "a + b",
    "Moments<Real>{}",
    parameters="const T* x, Real* pair, const T* pivots, int64 size, Real least",
    total="Moments<Real>",
    finish="mean_and_deviation<ALONG_>(total_, x + start_, size, least, shape_, strides_)"
    ".store(pair + output_, outputs_)",
    walked=("x",),
    preamble=_PREAMBLE + _FINISH,
)
_GRADIENT_SUMS = Reduction(
    "gradient_sums",
    "(Pair{Real(dy), Real(dy) * (Real(x) - mean[output_])})",
    "a + b",
    "Pair{}",
    parameters="const T* x, Real* pair, const T* dy, const Real* mean",
    total="Pair",
    finish="total_.store(pair + output_, outputs_)",
    walked=("x", "dy"),
    preamble=_PREAMBLE,
)


def count_of(shape: Shape, axes: Shape) -> int:
    """How many values go into each sum."""
    return math.prod(shape[axis] for axis in axes)


def halves(pair: Array) -> list[Array]:
    """Views of the two arrays in a pair."""
    if isinstance(pair, GPUValue):
        step, *strides = pair._strides
        return [pair._view(pair.shape[1:], tuple(strides), offset) for offset in (0, step)]
    return list(pair)


def least_variance(dtype: np.dtype, epsilon: float) -> float:
    """Under it a variance is computed again in float64, unless adding `epsilon` hides it."""
    return 0.0 if epsilon or dtype == _dtypes.FLOAT64 else _LEAST_VARIANCE


def is_lost(variance: np.ndarray, epsilon: float) -> bool:
    """Whether the CPU's squares overflowed, or were too small to trust."""
    least = least_variance(variance.dtype, epsilon)
    return not variance.max() < math.inf or bool(least and variance.min() < least)


def moments(x: Array, axes: Shape, epsilon: float = 0.0) -> Array:
    """The mean and the standard deviation, which unlike the variance fits the type of the values.

    Both are 0 where there are no values. `epsilon` is what the caller will add.
    """
    if not x.size:
        return _zeros(x, axes)
    if isinstance(x, GPUValue):
        least = least_variance(x.dtype, epsilon)
        return _reduced(_MOMENTS, x, axes, x, count_of(x.shape, axes), least)
    pair = cpu.moments(x, axes)
    if is_lost(pair[1], epsilon):
        pair = cpu.moments(x.astype(_dtypes.FLOAT64), axes)
    np.sqrt(pair[1:], out=pair[1:])
    return pair.astype(x.dtype, copy=False)


def gradient_sums(dy: Array, x: Array, mean: Array, axes: Shape) -> Array:
    """The sums of dy and of dy * (x - mean)."""
    if not x.size:
        return _zeros(x, axes)
    if isinstance(x, GPUValue):
        order = x._order
        x, dy = x._dense(order), dy._as(x.dtype)._dense(order)
        mean = mean._as(_dtypes.computed_in(x.dtype))._dense(order)
        return _reduced(_GRADIENT_SUMS, x, axes, dy, mean)
    return cpu.gradient_sums(_arrays.cast(dy, x.dtype), x, _arrays.cast(mean, x.dtype), axes)


def _zeros(x: Array, axes: Shape) -> Array:
    shape = _layout.reduced(x.shape, axes, keepdims=True)
    return _arrays.zeros_like(x, _dtypes.computed_in(x.dtype), (2, *shape))


def _reduced(reduction: Reduction, x: GPUValue, axes: Shape, *others: Array) -> GPUValue:
    """The results lie in x's order, so that neighbouring threads read neighbouring values."""
    order, real = x._order, _dtypes.computed_in(x.dtype)
    shape = _layout.reduced(x.shape, axes, keepdims=True)
    pair = x._empty((2, *shape), real, (0, *(axis + 1 for axis in order)))
    moved = tuple(order.index(axis) for axis in axes)
    reduction(x.transpose(order), moved, True, real, (x, pair, *others))
    return pair
