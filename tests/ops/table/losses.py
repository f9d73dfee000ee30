import numpy as np
from scipy import special

import renom_like as rm
from renom_like.core._op import constant
from renom_like.layers._distances import LogCosh
from renom_like.layers._loss import loss_of
from renom_like.layers._marked_targets import _CheckedByGradient
from renom_like.layers._ranges import NOT_NEGATIVE
from renom_like.metrics._confusion import Above
from renom_like.metrics._means import BinaryHits
from renom_like.models._terms import Focus
from tests.ops.case import OpCase, normal, positive


def case(name, terms, *settings, function=None, divided=True, output=normal, rejects=(), most=2):
    """`settings` come between y and `reduce_sum` in the loss's arguments. y is below `most`."""

    def reference(x, y, *rest):
        values = terms(x, y.reshape(x.shape), *rest[:-1]) / (max(len(x), 1) if divided else 1)
        return values.sum() if rest[-1] else values

    pairs = [
        (output(4, 3), positive(4, 3, seed=1), True),
        (output(2, 3, 2, 2), positive(2, 3, 2, 2, seed=1), False),
        (output(3, 1), positive(3), True),
        (output(3), positive(3, 1), False),
        (output(2, 2), np.array([[0, 1], [1, 0]], np.uint8), True),
        (output(0, 3), positive(0, 3), True),
    ]
    pairs = [(x, y * most / 2 if y.dtype == float else y, each) for x, y, each in pairs]
    mismatches = [
        ((output(3, 3), positive(*shape) / 2, *settings, True), rm.ShapeError, "never broadcasts")
        for shape in [(3,), (3, 1), (1, 3), (), (9,)]
    ]
    return OpCase(
        name,
        function or getattr(rm, name),
        reference,
        [(x, y, *settings, reduce_sum) for x, y, reduce_sum in pairs],
        [
            *mismatches,
            ((output(), positive() / 2, *settings, True), rm.ShapeError, "batch axis"),
            *rejects,
        ],
    )


def half_square(x, y, clip=None):
    return (x - y) ** 2 / 2


X = normal(2, 3)
CASES = [
    case("mean_squared_error", half_square),
    # A gradient that is clipped is not the slope, so these rows stay inside the bounds.
    case(
        "clipped_mean_squared_error",
        half_square,
        (-8, 9),
        rejects=[
            ((X, X, -1), ValueError, "0 or more"),
            ((X, X, (1, 0)), ValueError, "low <= high"),
            ((X, X, (1, 2, 3)), TypeError, "a pair"),
            ((X, X, None), TypeError, "clip must be a number"),
        ],
    ),
    case(
        "clipped_terms",
        half_square,
        9,
        function=lambda x, y, clip, reduce_sum: loss_of(*rm.cmse._terms(x, y, clip), reduce_sum),
    ),
    case(
        "smoothed_l1",
        lambda x, y, delta: special.huber(delta, x - y),
        0.7,
        rejects=[((X, X, 0), ValueError, "delta must be a finite number above 0")],
    ),
    case(
        "sigmoid_cross_entropy",
        lambda x, y: -y.astype(float) * special.log_expit(x) - (1 - y) * special.log_expit(-x),
        rejects=[((X, np.full((2, 3), 255, np.uint8)), rm.LabelError, "target 255 at y.0, 0.")],
        most=1,
    ),
    case("cross_entropy", lambda x, y: -special.xlogy(y, x + 1e-8), divided=False, output=positive),
    OpCase("log_cosh", LogCosh, lambda d: np.log(np.cosh(d)), [(normal(3, 4),)]),
    OpCase(
        "checked_by_gradient",
        lambda x, y: _CheckedByGradient._apply(x, constant(y), allowed=NOT_NEGATIVE),
        lambda x, y: x,
        [(normal(3, 4), np.ones((3, 4), np.int32))],
    ),
    OpCase("focus", Focus, np.power, [(positive(3, 4), 0.5), (positive(3), 2.0)]),
    OpCase(
        "above",
        Above,
        lambda x, threshold, weight: (x > threshold) * weight,
        [(normal(3, 1), normal(4, seed=1), positive(3, 1))],
        differentiable=False,
    ),
    OpCase(
        "binary_hits",
        BinaryHits,
        lambda x, y, threshold: (y == np.where(x > threshold, 1, np.minimum(y, 0))) * 1.0,
        [(normal(3, 4), np.resize(np.array([-1, 0, 1, 2, 1], np.int32), (3, 4)), 0.5)],
        differentiable=False,
    ),
]
