"""Cross entropy of raw scores, through softmax or sigmoid, and of probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from renom_like import _dtypes, _layout
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core._arrays import Array, channels_last
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Op, Saved, constant
from renom_like.cuda._kernel import Kernel, blocks_for, load_kernel, pack_width, share_rows
from renom_like.layers._activation import clipped, gated, sigmoid, softplus
from renom_like.layers._labels import IGNORED, as_target, check_labels, count_labels
from renom_like.layers._loss import (
    ElementwiseTerms,
    Loss,
    Terms,
    loss_of,
    paired,
    with_terms,
)
from renom_like.layers._marked_targets import guarded
from renom_like.layers._ranges import BINARY_TARGETS
from renom_like.layers._softmax import wide_log_softmax

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


# ReNom adds it to a probability, so that 0 has a logarithm.
_TINY = 1e-8
# Keras keeps probabilities this far from 0 and 1.
EPSILON = 1e-7


class ClippedLog(ElementwiseTerms):
    value = lambda p: np.log(clipped(p, EPSILON, 1 - EPSILON))
    gradients = (lambda p, dy: np.where((p < EPSILON) | (p > 1 - EPSILON), 0, dy / p),)


class OneHotTerms(ElementwiseTerms):
    """A class with a target of 0 adds nothing, even if its probability is 0."""

    value = lambda log_p, target: gated(-log_p, target)
    gradients = (lambda target, dy: -target * dy, lambda log_p, dy: -log_p * dy)


class LabelTerms(Op):
    """Minus the log-probability of each label; 0 for one that is ignored."""

    _uncast = (1,)

    def __new__(cls, log_probabilities: Node, labels: Node) -> Self:
        return cls._apply(log_probabilities, labels)

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return operands[0].dtype

    @staticmethod
    def _shape(log_probabilities: Shape, labels: Shape) -> Shape:
        return labels

    @classmethod
    def _oper_cpu(cls, log_probabilities: Array, labels: Array) -> Array:
        check_labels(labels, log_probabilities.shape[1])  # they may have come from a GPU
        picked = np.take_along_axis(log_probabilities, labels.astype(np.intp)[:, None], axis=1)
        return np.where(labels.astype(np.intp) == IGNORED, 0, -picked[:, 0])

    @classmethod
    def _oper_gpu(cls, log_probabilities: Array, labels: Array) -> Array:
        terms = log_probabilities._empty(labels.shape)
        arguments = channels_last(log_probabilities), labels._dense(), terms, labels.size
        kernel = _kernel("label_terms", terms, labels)
        kernel(blocks_for(terms.size), *arguments, log_probabilities.shape[1])
        return terms

    def _backward_cpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        dx, labels = np.zeros_like(saved.inputs[0]), saved.inputs[1].astype(np.intp)
        np.put_along_axis(dx, labels[:, None], np.where(labels == IGNORED, 0, -dy)[:, None], axis=1)
        return dx, None

    def _backward_gpu(self, context: Grads, dy: Array, saved: Saved) -> Gradients:
        shape = saved.inputs[0].shape
        dx = dy._empty(shape, order=_layout.channels_last(len(shape)))
        labels, width = saved.inputs[1], pack_width(shape[1], dx)
        lanes, blocks = share_rows(labels.size, shape[1] // width)
        kernel = _kernel("label_terms_backward", dx, labels, width)
        kernel(blocks, dy._dense(), labels._dense(), dx, labels.size, shape[1], lanes)
        return dx, None


def _kernel(name: str, result: Array, labels: Array, width: int = 1) -> Kernel:
    types = {"T": result.dtype, "Real": _dtypes.computed_in(result.dtype), "Label": labels.dtype}
    return load_kernel(__package__, "labels.cu", name, Index=_dtypes.INT64, WIDTH=width, **types)


def _sigmoid_minus(x: Any, target: Any) -> Any:
    """sigmoid(x) - target, with its digits also where both are near 1."""
    smaller = sigmoid.value(-abs(x))
    return np.where(x > 0, 1 - target - smaller, smaller - target)


class SigmoidTerms(ElementwiseTerms):
    """softplus(x) - x * target, arranged so that no two large numbers are subtracted."""

    value = lambda x, target: (
        softplus.value(-abs(x)) + gated(x, np.where(x > 0, 1 - target, -target))
    )
    gradients = (lambda x, target, dy: _sigmoid_minus(x, target) * dy, lambda x, dy: -x * dy)


class ProbabilityTerms(ElementwiseTerms):
    value = lambda p, target: -target * np.log(p + _TINY)
    gradients = (
        lambda p, target, dy: -target / (p + _TINY) * dy,
        lambda p, dy: -np.log(p + _TINY) * dy,
    )


def cross_entropy_terms(x: Any, y: Any) -> tuple[Node, Node | float]:
    """The terms of `softmax_cross_entropy`, and what their sum is divided by."""
    x = constant(x)
    target, is_labels = as_target(x, y)
    if is_labels:
        return LabelTerms(wide_log_softmax(x), target), count_labels(target)
    return OneHotTerms(wide_log_softmax(x), target), float(x.shape[0])


@with_terms(cross_entropy_terms)
def softmax_cross_entropy(x: Any, y: Any, reduce_sum: bool = True) -> Node:
    """The cross entropy of softmax(x) and y, for raw scores x (N, classes, ...).

    If y has x's shape it is one-hot or soft, and the sum of the terms is divided by N. If it
    lacks the class axis it holds integer labels: -1 is ignored, and the sum is divided by the
    number of labels that count. Without `reduce_sum`, the result is the divided terms.
    The result is in float32 for 16-bit scores.
    """
    terms, divisor = cross_entropy_terms(x, y)
    if mode.shard is not None:
        terms, divisor = mode.shard.exact(terms, divisor, y)
    return loss_of(terms, divisor, reduce_sum)


def _sigmoid_terms(x: Any, y: Any) -> Terms:
    x, y = paired(x, y)
    return SigmoidTerms(x, y), float(len(x))


@with_terms(_sigmoid_terms)
def sigmoid_cross_entropy(x: Any, y: Any, reduce_sum: bool = True) -> Node:
    """The binary cross entropy of sigmoid(x) and y, for raw scores x (N, ...) and y of x's shape.

    The sum of the terms is divided by N. Without `reduce_sum`, the result is the divided terms.

    x and y are (N, ...), of one shape apart from a trailing 1. y is from 0 to 1.
    """
    if not reduce_sum:
        return guarded(BINARY_TARGETS, loss_of(*_sigmoid_terms(x, y), False), y)
    BINARY_TARGETS.check(y)
    return loss_of(*_sigmoid_terms(x, y), True)


def _probability_terms(x: Any, y: Any) -> Terms:
    return ProbabilityTerms(*paired(x, y)), None


@with_terms(_probability_terms)
def cross_entropy(x: Any, y: Any, reduce_sum: bool = True) -> Node:
    """The sum of -y * log(x + 1e-8), for probabilities x (N, ...) and y of x's shape.

    As in ReNom, it is not divided by N. Without `reduce_sum`, the result is the terms.

    x and y are (N, ...), of one shape apart from a trailing 1.
    """
    return loss_of(*_probability_terms(x, y), reduce_sum)


smce = softmax_cross_entropy
sgce = sigmoid_cross_entropy


class SoftmaxCrossEntropy(Loss):
    """`softmax_cross_entropy` as an object."""

    _function = softmax_cross_entropy


class SigmoidCrossEntropy(Loss):
    """`sigmoid_cross_entropy` as an object."""

    _function = sigmoid_cross_entropy


class CrossEntropy(Loss):
    """`cross_entropy` as an object."""

    _function = cross_entropy
