"""Softmax cross entropy from the scores to the loss of a batch, as one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from renom_like import _dtypes, _layout, cpu
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core import _arrays
from renom_like.core._arrays import Array, channels_last
from renom_like.core._op import ArrayOp, Gradients, Op, Saved
from renom_like.cuda._kernel import FULL_GRID, index_type, load_kernel, pack_width, share_rows
from renom_like.layers._activation import gated
from renom_like.layers._labels import check_labels

if TYPE_CHECKING:
    from renom_like.core._grads import Grads

# The places of the total and of the number of labels that count, after the loss in memory.
TOTAL, COUNT = 1, 2
# Up to this many blocks' work is done by one, which saves the launch that joins their sums.
_BLOCKS_IN_TURN = 2


class FusedCrossEntropy(Op):
    """The weighted sum of the cross entropies of softmax(x) over axis 1, divided by `divisor`.

    The target is one-hot or holds labels. Neither it nor the weights, which may be None and have
    the labels' leading axes, gets a gradient. x is not empty. A divisor of None is the number of
    labels that count.
    """

    _uncast = (1, 2)

    def __new__(cls, x: Any, target: Any, weights: Any, divisor: float | None) -> Self:
        return cls._apply(x, target, weights, divisor=divisor)

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return operands[0]._data.dtype

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        return _dtypes.computed_in(common)

    @staticmethod
    def _shape(*shapes: Shape | None, **_: Any) -> Shape:
        return ()

    @classmethod
    def _oper_cpu(
        cls, x: Array, target: Array, weights: Array, divisor: float | None
    ) -> tuple[Array, Array]:
        if target.ndim == x.ndim:
            terms, gradient, count = _one_hot_terms(x, target)
        else:
            try:
                terms, gradient, count = cpu.softmax_cross_entropy(x, target)
            except IndexError:
                check_labels(target, x.shape[1])
                raise
        if weights is not None:
            weights = _arrays.cast(weights, x.dtype).reshape(-1).repeat(terms.size // weights.size)
            weights = weights.reshape(terms.shape)
            with np.errstate(all="ignore"):
                terms *= weights
                gradient *= weights[:, None]
        total = float(np.add.reduce(terms, None, np.float64))
        divisor = count if divisor is None else divisor
        results = np.array((total / divisor if divisor > 0 else 0, total, count), x.dtype)
        return results[0, ...], gradient

    def _backward_cpu(
        self, context: Grads, dy: Array, saved: Saved, divisor: float | None
    ) -> Gradients:
        divisor = saved.output.base.item(COUNT) if divisor is None else divisor
        dx = saved.extra * (dy.item() / divisor if divisor > 0 else 0)
        return dx, None, None

    @classmethod
    def _oper_gpu(
        cls, x: Array, target: Array, weights: Array, divisor: float | None
    ) -> tuple[Array, Array]:
        rows = _Rows(x, target, weights, divisor)
        blocks = min(rows.blocks, FULL_GRID) if rows.blocks > _BLOCKS_IN_TURN else 1
        kept, results = x._empty((rows.count, 3), rows.real), x._empty((3,), rows.real)
        parts = x._empty((blocks if blocks > 1 else 0, 2), rows.real)
        rows.launch("cross_entropy", blocks, kept, results, parts)
        if blocks > 1:
            rows.kernel("cross_entropy_total")(1, parts, blocks, rows.divisor, results)
        return results._view((), ()), kept

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved, **settings: Any) -> Gradients:
        rows = _Rows(*saved.inputs, **settings)
        dx = rows.x._empty(order=_layout.channels_last(rows.x.ndim))
        results = saved.output._view((3,), (1,))
        rows.launch("cross_entropy_gradient", rows.blocks, saved.extra, results, dy, dx)
        return dx, None, None


class Beside(ArrayOp):
    """The TOTAL or the COUNT of a fused loss, for reading only. It costs no launch."""

    _differentiable = False

    def __new__(cls, loss: FusedCrossEntropy, at: int) -> Self:
        return cls._apply(loss, at=at)

    @classmethod
    def _apply(cls, *given: Any, **settings: Any) -> Self:
        if mode.trace:
            return super()._apply(*given, **settings)
        return cls._of(cls._forward(given[0]._data, settings["at"]))

    @staticmethod
    def _shape(loss: Shape, at: int) -> Shape:
        return ()

    @staticmethod
    def _forward(loss: Array, at: int) -> Array:
        return loss.base[at, ...] if type(loss) is np.ndarray else loss._view((), (), at)  # type: ignore[index]


def _one_hot_terms(x: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """`cpu.softmax_cross_entropy` for one-hot or soft targets."""
    log_p = cpu.softmax(x, 1, logarithm=True)
    with np.errstate(all="ignore"):
        target = target.astype(x.dtype)
        gradient = np.exp(log_p) * target.sum(1, keepdims=True) - target
        return -gated(log_p, target).sum(1), gradient, x.size // x.shape[1]


class _Rows:
    """Launches the kernels of cross_entropy.cu."""

    def __init__(self, x: Array, target: Array, weights: Array, divisor: float | None) -> None:
        self.x = x = channels_last(x)
        self.real, classes = _dtypes.computed_in(x.dtype), x.shape[1]
        self.count = x.size // classes
        self.divisor = -1 if divisor is None else max(divisor, 0)
        one_hot = target.ndim == x.ndim
        target = channels_last(target) if one_hot else target._dense()
        width = pack_width(classes, x, target) if one_hot else pack_width(classes, x)
        lanes, self.blocks = share_rows(self.count, classes // width)
        weights = x._empty((0,), self.real) if weights is None else weights._as(self.real)._dense()
        each = self.count // max(weights.size, 1)
        self._first = x, target, weights, each, self.divisor
        self._last = self.count, classes, lanes
        self._definitions = {"T": x.dtype, "Target": target.dtype, "Real": self.real}
        self._definitions |= {"Index": index_type(x.size), "WIDTH": width, "ONE_HOT": int(one_hot)}

    def kernel(self, name: str) -> Any:
        return load_kernel(__package__, "cross_entropy.cu", name, **self._definitions)

    def launch(self, name: str, blocks: int, *arguments: Any) -> None:
        self.kernel(name)(blocks, *self._first, *arguments, *self._last)
