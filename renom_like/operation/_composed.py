"""Reductions, scans and paddings that are made of other ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from renom_like import _dtypes, _layout, config
from renom_like._dtypes import FLOAT64
from renom_like.core._mixed import wide_type
from renom_like.core._node import Node
from renom_like.core._operators import Add, Detached, Mul
from renom_like.errors import ShapeError
from renom_like.operation._functions import exp, log, where
from renom_like.operation._joining import concat
from renom_like.operation._numeric import Maximum, Round, cast, widened
from renom_like.operation._reductions import (
    BestClass,
    Length,
    Spread,
    amax,
    amin,
    mean,
    sum,
)
from renom_like.operation._sources import filled


def part(x: Node, axis: int, *bounds: int | None) -> Node:
    """x[start:stop:step] along an axis."""
    return x[(*[slice(None)] * axis, slice(*bounds))]


def _as_result(y: Node, x: Node) -> Node:
    """`y`, which was computed in a wider type, in the float type that a sum of `x` has."""
    return cast(y, wide_type(_dtypes.common_float([x.dtype], config.precision)))


def logarithm(x: Node, base: int) -> Node:
    """Rounding from float64 makes that of a power of `base` a whole number."""
    return _as_result(log(cast(x, FLOAT64)) / math.log(base), x)


def rounded(x: Node, decimals: int = 0) -> Node:
    """Halves go to the even neighbour."""
    scale = 10 ** abs(decimals)
    if _dtypes.is_exact(x.dtype):
        if decimals >= 0:
            return x
        below, rest = x // scale, x % scale
        is_up = (rest > scale // 2) | ((rest == scale // 2) & (below % 2 == 1))
        return cast((below + is_up) * scale, x.dtype)
    if not decimals:
        return Round(x)
    scaled = widened(x) * scale if decimals > 0 else widened(x) / scale
    y = Round(scaled) / scale if decimals > 0 else Round(scaled) * scale
    return cast(where(abs(scaled) < math.inf, y, Round(x)), x.dtype)


def _spread(x: Node, axis: Any, keepdims: bool, squared: bool) -> Node:
    if not x.size:
        return _as_result(mean(x, axis, keepdims), x)
    values = cast(x, FLOAT64) if x.dtype.kind in "iu" else x
    return _as_result(Spread(values, axis, keepdims, squared), x)


def variance(x: Node, axis: Any, keepdims: bool) -> Node:
    return _spread(x, axis, keepdims, squared=True)


def deviation(x: Node, axis: Any, keepdims: bool) -> Node:
    """The standard deviation."""
    return _spread(x, axis, keepdims, squared=False)


def norm(x: Node, order: float, axis: Any, keepdims: bool) -> Node:
    """sum(abs(x) ** order) ** (1 / order), or its limit at an infinite order."""
    if order == 2:
        return _as_result(Length(x, axis, keepdims), x)
    sizes = abs(widened(x))
    if order == 1 or math.isinf(order):
        reduce = sum if order == 1 else amax if order > 0 else amin
        return _as_result(reduce(sizes, axis, keepdims), x)
    unit = _finite_or(1, (amax if order > 0 else amin)(sizes, axis, True))
    total = sum((sizes / unit) ** order, axis, True)
    # The total is 1 or more unless x is all zeros, where the root has no slope.
    result = where(total == 0, 0, Maximum(total, 0.5) ** (1 / order)) * unit
    return _as_result(_reduced(result, x, axis, keepdims), x)


def normalized(x: Node, order: float, axis: Any, least: float) -> Node:
    """x over its norm along `axis`, which counts as `least` if it is smaller."""
    return _as_result(x / Maximum(norm(widened(x), order, axis, True), least), x)


def over_norm(x: Node, axis: Any, margin: float = 0.0) -> Node:
    """x / (its Euclidean norm + margin), in the float type of x."""
    dtype = _dtypes.common_float([x.dtype], config.precision)
    length = Length(x, axis, True)
    return cast(x / (length + margin if margin else length), dtype)


def _finite_or(neutral: int, x: Node) -> Node:
    """`x` with no gradient, and `neutral` where it is 0 or not finite."""
    x = Detached(x, _dtypes.computed_in(_dtypes.common_float([x.dtype], config.precision)))
    is_usable = abs(x) < math.inf
    return where(is_usable & (x != 0) if neutral else is_usable, x, neutral)


def _reduced(kept: Node, x: Node, axis: Any, keepdims: bool) -> Node:
    return kept.reshape(_layout.reduced(x.shape, _layout.axes_of(x.shape, axis), keepdims))


def log_sum_exp(x: Node, axis: Any, keepdims: bool) -> Node:
    top = _finite_or(0, amax(x, axis, True))
    # The largest term is 1, beside which float32 would lose the small ones.
    result = log(sum._in_float64(exp(x - top), axis, True)) + top
    return _as_result(_reduced(result, x, axis, keepdims), x)


def first_largest(x: Node, axis: int | None, keepdims: bool) -> Node:
    """Its position along `axis`, or in C order."""
    axes = _layout.axes_of(x.shape, axis)
    if not all(x.shape[each] for each in axes):
        raise ShapeError(f"x has shape {x.shape}, so there is nothing to search along {axis}.")
    if x.dtype.kind in "iu":  # the search is among floats, which would round them
        x = x == amax(x, axis, True)
    if axis is None:
        positions = BestClass(x.reshape(1, x.size))
    else:
        others = [each for each in range(x.ndim) if each not in axes]
        positions = BestClass(x.transpose(*axes, *others)[None])
    return _reduced(positions, x, axis, keepdims)


def first_smallest(x: Node, axis: int | None, keepdims: bool) -> Node:
    return first_largest(x == amin(x, axis, True) if x.dtype.kind in "iu" else -x, axis, keepdims)


def scanned(x: Node, axis: int, combine: Callable[[Node, Node], Node]) -> Node:
    """Running results along an axis, in steps that double the reach."""
    reach = 1
    while reach < x.shape[axis]:
        later = combine(part(x, axis, None, -reach), part(x, axis, reach, None))
        x, reach = concat(part(x, axis, None, reach), later, axis=axis), reach * 2
    return x


def _counted(x: Node) -> Node:
    return cast(x, _dtypes.INT32) if x.dtype == _dtypes.BOOL else x


def running_sum(x: Node, axis: int) -> Node:
    if _dtypes.is_exact(x.dtype):
        return scanned(_counted(x), axis, Add)
    return _as_result(scanned(widened(x), axis, Add), x)


# Products are taken of runs of neighbours. Each is the ratio of two running products, so it fits
# float64 whenever those fit float32.


def running_product(x: Node, axis: int) -> Node:
    if _dtypes.is_exact(x.dtype):
        return scanned(_counted(x), axis, Mul)
    return _as_result(scanned(cast(x, FLOAT64), axis, Mul), x)


def product(x: Node, axis: Any, keepdims: bool) -> Node:
    """Pairs are multiplied, which gives the right gradient beside a 0 too."""
    axes, is_exact = _layout.axes_of(x.shape, axis), _dtypes.is_exact(x.dtype)
    shape = _layout.reduced(x.shape, axes, keepdims)
    dtype = _dtypes.summed_in(x.dtype) if is_exact else FLOAT64
    y = cast(x, dtype) if x.size else filled(shape, 1, dtype)
    for each in sorted(axes, reverse=True) if x.size else ():
        while (size := y.shape[each]) > 1:
            pairs = part(y, each, None, -1, 2) * part(y, each, 1, None, 2)
            y = concat(pairs, part(y, each, -1, None), axis=each) if size % 2 else pairs
    return y.reshape(shape) if is_exact else _as_result(y.reshape(shape), x)


def padded(x: Node, axis: int, before: int, after: int, mode: str, value: float) -> Node:
    """`mode` is "constant", "reflect" or "symmetric", as in NumPy."""
    size, skip = x.shape[axis], mode == "reflect"
    if mode == "constant":
        shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after))
        head, tail = (filled(shape, value, x.dtype) for shape in shapes)
    elif max(before, after) > size - skip:
        raise NotImplementedError(f"A {mode} padding wider than the array is not supported.")
    else:
        backwards = part(x, axis, None, None, -1)
        head = part(backwards, axis, size - skip - before, size - skip)
        tail = part(backwards, axis, int(skip), skip + after)
    return concat([head] * bool(before) + [x] + [tail] * bool(after), axis=axis)
