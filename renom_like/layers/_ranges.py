"""Checks that targets and probabilities are within range. None makes the host wait for a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, errors
from renom_like._mode import mode
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._deferred import DeferredTrace, Effect, check_on_host
from renom_like.core._node import Node
from renom_like.core._op import as_operand, constant
from renom_like.cuda._kernel import blocks_for, load_kernel
from renom_like.errors import LabelError


class Range(NamedTuple):
    """Values from `low` to `high`, and `but`. A NaN passes, since it shows in any result."""

    low: float
    high: float
    code: int
    but: float = math.inf

    @property
    def takes_gpu_arrays(self) -> bool:
        return True

    def __call__(self, values: Array, name: str = "y", weights: Array | None = None) -> None:
        """Raise at a value that counts and is out of range. A GPU raises at its next read."""
        if not values.size:
            return
        if not isinstance(values, np.ndarray):
            self._launch(values, weights)
            return
        if self.low <= values.min() and values.max() <= self.high:
            return
        is_bad = ((values < self.low) | (values > self.high)) & (values != self.but)
        if weights is not None:
            is_bad &= (weights != 0).repeat(values.size // weights.size).reshape(values.shape)
        if is_bad.any():
            place = np.unravel_index(is_bad.argmax(), values.shape)
            where = f" at {name}[{', '.join(map(str, place))}]" if name and place else ""
            raise errors._BY_CODE[self.code](float(values[place]), where)

    def _launch(self, values: Any, weights: Any) -> None:
        values = values._dense(values._order) if weights is None else values._dense()
        weights = values._empty((0,), _dtypes.FLOAT32) if weights is None else weights._dense()
        types = {"T": values.dtype, "Weight": weights.dtype}
        kernel = load_kernel(__package__, "ranges.cu", "check_range", **types)
        sizes = values.size, values.size // max(weights.size, 1)
        limits = map(float, (self.low, self.high, self.but))
        kernel(blocks_for(values.size), values, weights, *sizes, *limits, self.code)

    def check(self, values: Any, weights: Sequence[Node] = (), name: str = "y") -> None:
        """Check them now, or whenever a traced step runs. A value that has a weight of 0 is spared.

        `weights` have the leading axes of the values. Where the values are an array of the batch
        and have no weights, they are checked before the step, which so has nothing more to do.
        """
        trace, values = mode.trace, as_operand(values, name)
        if not weights and not isinstance(values, Node):
            self(values, name)
        elif not weights and isinstance(trace, DeferredTrace) and _is_input(trace, values):
            check_on_host(values, self, name)  # type: ignore[arg-type]
        else:
            values = constant(values)
            with mode.unrecorded():
                both = _product(weights, values)
            Effect._apply(values, both, function=_check_nodes, arguments=(self, name))


def _is_input(trace: DeferredTrace, node: Node) -> bool:
    return not trace.computes and trace.position_of(node) is not None


def _product(weights: Sequence[Node], values: Node) -> Node | None:
    """One array that is 0 where any of them is. One of another shape is for the loss to refuse."""
    fitting = [each for each in weights if _leads(each, values)]
    if len(fitting) < 2:
        return next(iter(fitting), None)
    rank = max(each.ndim for each in fitting)
    first, second = (each.reshape(*each.shape, *(1,) * (rank - each.ndim)) for each in fitting)
    return first * second


def rank_of(weights: Any) -> int:
    """The number of their axes, less those of size 1 at the end."""
    return max((axis + 1 for axis, size in enumerate(weights.shape) if size != 1), default=0)


def _leads(weights: Node, values: Node) -> bool:
    rank = rank_of(weights)
    return weights.shape[:rank] == values.shape[:rank]


def _check_nodes(values: Node, weights: Node | None, allowed: Range, name: str) -> None:
    nodes = [values] if weights is None else [values, weights]
    arrays = [each._data for each in nodes]
    if any(each._gpu is not None for each in nodes):
        device = _arrays.device_for(arrays)
        arrays = [each._on(device) for each in nodes]
    allowed(arrays[0], name, *arrays[1:])


def _range(low: float, high: float, error: type[Exception], noun: str, why: str) -> Range:
    code = errors._coded(lambda value, place: error(f"The {noun} {value:g}{place} {why}"))
    return Range(low, high, code)


# GANs are trained with noisy labels of up to 1.2, and resampled images overshoot by less.
_NOISE = 0.2001
# A sum of probabilities in 16 bits may be off by 2 ** -7.
_ROUNDING = 0.01
_SPARING = "To leave a target out, give it a sample_weight of 0."
_SCORES = (
    "End the model in a sigmoid or a softmax, or use a loss of raw scores: sigmoid_cross_entropy, "
    "softmax_cross_entropy, or one of keras's with from_logits=True."
)

BINARY_TARGETS = _range(
    -_NOISE, 1 + _NOISE, LabelError, "target",
    "is not from 0 to 1, as binary cross entropy needs. Number two classes 0 and 1, and scale "
    f"masks and images, as with y / 255. {_SPARING}",
)  # fmt: skip
TWO_CLASSES = _range(
    -1 - _NOISE, 1 + _NOISE, LabelError, "target",
    "is neither 1, for the positive class, nor 0 or -1, for the negative one. Relabel the classes, "
    "as with y == positive.",
)  # fmt: skip
NOT_NEGATIVE = _range(
    0, math.inf, LabelError, "label",
    "is not a class. Number the classes from 0, as with (y + 1) // 2 for labels of -1 and 1. If it "
    "should not count, compile with it as the ignore_class of SparseCategoricalCrossentropy.",
)  # fmt: skip
PROBABILITIES = _range(
    -_ROUNDING, 1 + _ROUNDING, ValueError, "output",
    f"is not from 0 to 1, but the loss takes probabilities. {_SCORES}",
)  # fmt: skip
RANKED = _range(
    -_ROUNDING, 1 + _ROUNDING, ValueError, "output",
    "is not from 0 to 1, but AUC takes probabilities. For raw scores, use AUC(from_logits=True).",
)  # fmt: skip
