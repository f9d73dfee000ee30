"""Clipping by the joint norm of all gradients. On a GPU it never waits."""

import math
from typing import Any

import numpy as np

from renom_like import _dtypes, config
from renom_like._settings import checked, number, positive
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._grads import Grads
from renom_like.core._node import Node, array_of
from renom_like.cuda._formula import Formula
from renom_like.cuda._reduction import Reduction
from renom_like.cuda.gpuvalue import GPUValue

# The totals are float64, since the squares of exploding gradients would overflow float32.
_POWERS = Reduction(
    "power_sum",
    "power == 2 ? Real(x[i]) * Real(x[i]) : pow(fabs(Real(x[i])), power)",
    "a + b",
    "0",
    parameters="const T* x, const Real* earlier, Real power",
    finish="combined_(total_, *earlier)",
)
_LARGEST = _POWERS._replace(
    name="largest_magnitude", map="fabs(Real(x[i]))", combine="beats(b, a) ? b : a"
)


def _norm_and_factor(total: Any, root: Any, threshold: Any) -> Any:
    norm = total**root
    return norm, np.where(norm > threshold, threshold / (norm + 1e-6), 1)


_limited = Formula(_norm_and_factor, "clipping_factor")
_scaled = Formula(lambda gradient, factor: gradient * factor, "clipped")


class GradientClipping:
    """Called with a `Grads`, it scales all its gradients if their joint norm is over `threshold`.

    The norm is the p-norm, for p = `norm`, of the gradients that `update` would apply; infinity
    takes the largest magnitude. It is returned as a 0-d Node, as it was before the scaling.
    """

    def __init__(self, threshold: float = 0.5, norm: float = 2) -> None:
        self.threshold = checked("threshold", threshold)
        self.norm = math.inf if number("norm", norm) == math.inf else positive("norm", norm)

    def __call__(self, grads: Grads) -> Node:
        if not isinstance(grads, Grads):
            raise TypeError(f"GradientClipping takes what grad() gave, not {type(grads).__name__}.")
        counted = [array_of(grads._find(variable)) for variable in grads._auto_updates]
        device, power = _arrays.device_for(counted), float(self.norm)
        total: Array = np.zeros(())
        if device is not None:
            total = GPUValue._allocate(device, (), total.dtype)._clear()
        for gradient in counted:
            total = powers_added(total, _arrays.moved(gradient, device), power)
        common = _dtypes.common_float((each.dtype for each in counted), config.precision)
        norm, factor = (_arrays.zeros_like(total, _dtypes.computed_in(common)) for _ in range(2))
        root = 1.0 if power == math.inf else 1 / power
        _limited(total, root, float(self.threshold), out=(norm, factor))
        if device is not None or factor != 1:
            for reference, kept in list(grads._gradients.values()):
                if (node := reference()) is not None:
                    gradient = _arrays.moved(array_of(kept), device)
                    grads._put(node, _scaled(gradient, factor, dtype=gradient.dtype))
        return Node._of(norm)


def powers_added(total: Array, gradient: Array, power: float) -> Array:
    """The total with the gradient's powers added, or with its largest magnitude taken in."""
    if not gradient.size:
        return total
    if isinstance(gradient, GPUValue):
        reduction = _LARGEST if power == math.inf else _POWERS
        return reduction(gradient, gradient._axes, False, total.dtype, (gradient, total, power))
    with np.errstate(all="ignore"):
        sizes = np.abs(gradient.astype(np.float64))
        if power == math.inf:
            return np.asarray(np.maximum(total, sizes.max()))
        return np.asarray(total + (sizes**power).sum())
