"""cuDNN's batch normalisation, under ReNom's arguments. Results overwrite the caller's arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._settings import checked
from renom_like.cuda import _cudnn_ops
from renom_like.cuda._constants import (
    CUDNN_BATCHNORM_PER_ACTIVATION,
    CUDNN_BATCHNORM_SPATIAL,
)
from renom_like.cuda._cudnn_call import call
from renom_like.cuda._formula import Formula
from renom_like.cuda._handler import device_of
from renom_like.cuda._reduction import reduce_sum
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError

# cuDNN trains on no more with parameters for each element (pytorch/pytorch#2917). With those for
# each channel, PyTorch stops at 880,801. Our kernels take both from the lesser on.
_LARGEST_BATCH = 131_070

_squared = Formula(lambda x, mean: (x - mean) * (x - mean), "squared_distance")
_inverse_root = Formula(lambda variance, eps: 1 / np.sqrt(variance + eps), "inverse_root")
_scaled = Formula(lambda x, mean, inverse, w, b: (x - mean) * inverse * w + b, "batch_norm")
_moved = Formula(lambda old, batch, keep, take: keep * old + take * batch, "running_statistic")
_gradient = Formula(
    lambda x, dy, mean, inverse, w, dw, db, count: (
        w * inverse * (dy - (db + (x - mean) * inverse * dw) / count)
    ),
    "batch_norm_gradient",
)


def cuBatchNormalizationForward(
    handle: Any,
    x: GPUValue,
    running_mean: GPUValue,
    running_var: GPUValue,
    w: GPUValue,
    b: GPUValue,
    y: GPUValue,
    saved_mean: GPUValue | None,
    saved_inv_std: GPUValue | None,
    momentum: float = 0.0,
    mode: int | None = None,
    inference: bool = False,
    eps: float = 1e-5,
) -> None:
    """y = w * (x - mean) / sqrt(variance + eps) + b, for x and y (N, C, ...) of 2 to 5 axes.

    The other arrays are (1, C, 1, ...) with `mode=1`, and else (1, *x.shape[1:]); they are float32
    if x has 16 bits. The batch's mean and 1 / sqrt(variance + eps) go to the `saved` arrays, which
    may both be None, and running = (1 - momentum) * running + momentum * batch, with the unbiased
    variance. With `inference`, the running statistics are used and only y is written.
    """
    small = {"w": w, "b": b, "running_mean": running_mean, "running_var": running_var}
    if not inference:
        small |= _saved(saved_mean, saved_inv_std)
    kind = _checked_mode(handle, mode, {"x": x, "y": y}, small, training=not inference)
    factor, eps = checked("momentum", momentum, most=1), checked("eps", eps)
    if inference:
        reads = [x, w, b, running_mean, running_var]
        _call(_cudnn_ops.batch_norm_inference, kind, eps, reads=reads, writes=[y])
        return
    writes = [y, running_mean, running_var, saved_mean, saved_inv_std]
    if len(x) <= _LARGEST_BATCH:
        _call(_cudnn_ops.batch_norm_training, kind, factor, eps, reads=[x, w, b], writes=writes)
        return
    (mean, variance), count = _moments(x, w), x.size // max(w.size, 1)
    inverse = _inverse_root(variance, eps)
    moved_mean = _moved(running_mean, mean, 1 - factor, factor)
    moved_variance = _moved(running_var, variance, 1 - factor, factor * count / (count - 1))
    _store(writes, [_scaled(x, mean, inverse, w, b), moved_mean, moved_variance, mean, inverse])


def cuBatchNormalizationBackward(
    handle: Any,
    x: GPUValue,
    w: GPUValue,
    dy: GPUValue,
    saved_mean: GPUValue | None,
    saved_inv_std: GPUValue | None,
    dx: GPUValue,
    dw: GPUValue,
    db: GPUValue,
    mode: int | None = None,
    eps: float = 1e-5,
) -> None:
    """The gradients of a `cuBatchNormalizationForward` without `inference`, given its mode and eps.

    If the `saved` arrays are both None, the statistics are worked out again.

    dy and dx have the shape of x (N, C, ...), and the others that of w.
    """
    small = {"w": w, "dw": dw, "db": db} | _saved(saved_mean, saved_inv_std)
    kind = _checked_mode(handle, mode, {"x": x, "dy": dy, "dx": dx}, small, training=True)
    reads, writes = [x, w, dy, saved_mean, saved_inv_std], [dx, dw, db]
    eps = checked("eps", eps)
    if len(x) <= _LARGEST_BATCH:
        _call(_cudnn_ops.batch_norm_backward, kind, eps, reads=reads, writes=writes)
        return
    mean, inverse = saved_mean, saved_inv_std
    if mean is None:
        mean, variance = _moments(x, w)
        inverse = _inverse_root(variance, eps)
    sums = _sum(_scaled(x, mean, inverse, dy, 0.0), w), _sum(dy, w)
    count = float(x.size // max(w.size, 1))
    _store(writes, [_gradient(x, dy, mean, inverse, w, *sums, count), *sums])


def _sum(terms: GPUValue, w: GPUValue, divisor: int = 1) -> GPUValue:
    """A sum for each element of w."""
    axes = tuple(axis for axis, size in enumerate(w.shape) if size == 1)
    return reduce_sum(terms, axes, True, w.dtype, divisor)


def _moments(x: GPUValue, w: GPUValue) -> tuple[GPUValue, GPUValue]:
    count = x.size // max(w.size, 1)
    mean = _sum(x, w, count)
    return mean, _sum(_squared(x, mean), w, count)


def _store(targets: Sequence[GPUValue | None], results: Sequence[GPUValue | None]) -> None:
    pairs = [(t, r) for t, r in zip(targets, results, strict=True) if t is not None and t is not r]
    for target, _ in pairs:
        target._require_writable()
    for target, result in pairs:
        target._assign(result)


def _saved(mean: Any, inverse_deviation: Any) -> dict[str, Any]:
    if mean is None and inverse_deviation is None:
        return {}
    return {"saved_mean": mean, "saved_inv_std": inverse_deviation}


def _checked_mode(
    handle: Any, mode: Any, large: dict[str, GPUValue], small: dict[str, GPUValue], training: bool
) -> int:
    """cuDNN's mode, if the arrays like x and those like w all fit it."""
    device_of(handle, **large)
    device_of(handle, **small)
    if mode not in (None, 0, 1, 2):
        raise ValueError(f"mode is 1 for each channel, or None for each element, not {mode!r}.")
    x, w = large["x"], small["w"]
    if w.dtype != (real := _dtypes.computed_in(x.dtype)):
        raise TypeError(
            f"x holds {x.dtype}, so {', '.join(small)} must hold {real}, not {w.dtype}."
        )
    if not 2 <= x.ndim <= 5:
        raise ShapeError(f"x has shape {x.shape}, but must be (batch, channels, ...): 2 to 5 axes.")
    shape = _layout.reduced(
        x.shape, _layout.all_but_channels(x.ndim) if mode == 1 else (0,), keepdims=True
    )
    for arrays, expected in ((large, x.shape), (small, shape)):
        for name, array in arrays.items():
            if array.shape != expected:
                raise ShapeError(
                    f"x has shape {x.shape} and mode is {mode}, so {name} must have shape "
                    f"{expected}, but it has {array.shape}."
                )
    if training and x.size < 2 * w.size:
        raise ShapeError(f"x has shape {x.shape}, but each variance needs two values or more.")
    return CUDNN_BATCHNORM_SPATIAL if mode == 1 else CUDNN_BATCHNORM_PER_ACTIVATION


def _call(
    function: Callable[..., None],
    kind: int,
    *settings: float,
    reads: Sequence[GPUValue | None],
    writes: Sequence[GPUValue | None],
) -> None:
    """cuDNN states no channels-last form of parameters for each element, so those go in C order."""

    def laid(array: Any) -> Any:
        return array if array is None or kind == CUDNN_BATCHNORM_SPATIAL else array._dense()

    outputs = [laid(array) for array in writes]
    call(function, kind, *settings, reads=[laid(array) for array in reads], writes=outputs)
    _store(writes, outputs)
