import numpy as np
from scipy import special

from renom_like._window import Window
from renom_like.core._op import constant
from renom_like.layers._fused_batch_norm import FusedBatchNorm, Norm
from renom_like.layers._fused_cross_entropy import COUNT, TOTAL, Beside, FusedCrossEntropy
from tests.ops.case import OpCase, normal, positive
from tests.ops.table.normalizations import batch_norm


def batch_norm_and_more(x, w, b, addend, second_w, second_b, relu, pool):
    axes = tuple(axis for axis, size in enumerate(w.shape) if size == 1)
    if second_w is not None:
        addend = batch_norm(addend, second_w, second_b, axes, 0.2)
    y = batch_norm(x, w, b, axes, 0.1) + (0 if addend is None else addend)
    y = np.maximum(y, 0) if relu else y
    return y.max(2, keepdims=True) if pool else y


def fused_batch_norm(*arguments):
    *operands, relu, pool = arguments
    norms = (Norm(0.1),) if operands[4] is None else (Norm(0.1), Norm(0.2))
    return FusedBatchNorm(
        operands, norms, relu, Window.for_pooling(2, (2, 1), 1, 0) if pool else None
    )


def cross_entropy(x, target, weights, divisor):
    log_p = np.moveaxis(special.log_softmax(x, axis=1), 1, -1)
    if target.shape == x.shape:
        terms = -(log_p * np.moveaxis(target, 1, -1)).sum(-1)
    else:
        terms = -(log_p * (target[..., None] == np.arange(x.shape[1]))).sum(-1)
    terms = terms if weights is None else terms * weights
    return terms.sum() / (divisor or np.count_nonzero(target != -1))


def loss(x, target, weights, *settings):
    weights = weights if weights is None else constant(weights)
    return FusedCrossEntropy(x, constant(target), weights, *settings)


IMAGES, CHANNELS = normal(3, 4, 2, 3), (1, 4, 1, 1)
W, B = normal(*CHANNELS), normal(*CHANNELS, seed=1)
OTHERS = normal(3, 4, 2, 3, seed=1)
LABELS = np.array([2, -1, 0, 2])
CASES = [
    OpCase(
        "fused_batch_norm",
        fused_batch_norm,
        batch_norm_and_more,
        [
            (IMAGES, W, B, OTHERS, None, None, True, False),
            (IMAGES, normal(1, 4, 2, 3), None, None, None, None, True, False),
            (IMAGES, W, B, OTHERS, B, W, False, False),
            (IMAGES, W, B, None, None, None, True, True),
            (normal(5, 4), normal(1, 4), None, normal(5, 4, seed=1), None, None, False, False),
        ],
        within_a_step=True,
    ),
    OpCase(
        "fused_cross_entropy",
        loss,
        cross_entropy,
        [
            (normal(4, 3), LABELS, None, None),
            (
                IMAGES,
                np.arange(18).reshape(3, 2, 3) % 5 - 1,
                positive(3, 1, 1).astype("f4"),
                7,
            ),
            (IMAGES, positive(3, 4, 2, 3).astype("f4"), positive(3, 2, 3).astype("f4"), 3.0),
        ],
        within_a_step=True,
    ),
    OpCase(
        "beside_a_fused_loss",
        lambda x, labels, at: Beside(loss(x, labels, None, None), at),
        lambda x, labels, at: 3 * (at == COUNT or cross_entropy(x, labels, None, None)),
        [(normal(4, 3), LABELS, TOTAL), (normal(4, 3), LABELS, COUNT)],
        differentiable=False,
    ),
]
