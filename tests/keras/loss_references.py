"""Keras's losses and metrics in NumPy and float64, from their definitions.

Each gives one value for each position of (N, T, classes) outputs, or for each element.
"""

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

EPSILON = 1e-7


def binary_entropy(y, scores):
    return -y * special.log_expit(scores) - (1 - y) * special.log_expit(-scores)


def binary_focal(y, scores, gamma=2.0):
    missed = y * special.expit(-scores) + (1 - y) * special.expit(scores)
    return missed**gamma * binary_entropy(y, scores)


def entropy(y, scores):
    return -(y * special.log_softmax(scores, -1)).sum(-1)


def focal(y, scores, gamma=2.0):
    log_p = special.log_softmax(scores, -1)
    return -(0.25 * (-np.expm1(log_p)) ** gamma * y * log_p).sum(-1)


def hinge(y, x):
    return np.maximum(1 - np.where(y > 0, x, -x), 0)


def log_cosh(y, x):
    size = np.abs(x - y)
    near = np.log1p(2 * np.sinh(np.minimum(size, 1) / 2) ** 2)
    return np.where(size < 1, near, np.logaddexp(size, -size) - np.log(2))


def cosine(y, x):
    lengths = (np.maximum(np.linalg.norm(each, axis=-1), EPSILON) for each in (y, x))
    return (y * x).sum(-1) / np.prod(list(lengths), axis=0)


def divergence(y, scores):
    y, p = np.clip(y, EPSILON, 1), np.clip(special.softmax(scores, -1), EPSILON, 1)
    return (y * np.log(y / p)).sum(-1)


def squared_log(y, x):
    return (np.log1p(np.maximum(x, EPSILON)) - np.log1p(np.maximum(y, EPSILON))) ** 2


# By class: the targets, the model's last activation, and the values from targets and scores.
LOSSES = {
    "MeanSquaredError": ("real", None, lambda y, x: (y - x) ** 2),
    "MeanAbsoluteError": ("real", None, lambda y, x: abs(y - x)),
    "MeanAbsolutePercentageError": ("real", None, lambda y, x: 100 * abs((y - x) / y)),
    "MeanSquaredLogarithmicError": ("real", None, squared_log),
    "Huber": ("real", None, lambda y, x: special.huber(1, y - x)),
    "LogCosh": ("real", None, log_cosh),
    "Poisson": ("real", "exponential", lambda y, x: np.exp(x) - y * np.log(np.exp(x) + EPSILON)),
    "CosineSimilarity": ("real", None, lambda y, x: -cosine(y, x)),
    "Hinge": ("signs", None, hinge),
    "SquaredHinge": ("signs", None, lambda y, x: hinge(y, x) ** 2),
    "CategoricalHinge": (
        "one-hot",
        None,
        lambda y, x: np.maximum(((1 - y) * x).max(-1) - (y * x).sum(-1) + 1, 0),
    ),
    "KLDivergence": ("one-hot", "softmax", divergence),
    "BinaryCrossentropy": ("binary", "sigmoid", binary_entropy),
    "BinaryFocalCrossentropy": ("binary", "sigmoid", binary_focal),
    "CategoricalCrossentropy": ("one-hot", "softmax", entropy),
    "CategoricalFocalCrossentropy": ("one-hot", "softmax", focal),
    "SparseCategoricalCrossentropy": ("labels", "softmax", entropy),
}


def spread(weights, values):
    """Weights with the values' leading axes, at each of the values."""
    return np.broadcast_to(weights.T, values.T.shape).T


def mean_of(function):
    return lambda y, x, w: np.average(function(y, x), weights=spread(w, function(y, x)))


def count(is_called, is_positive):
    return lambda y, x, w: spread(w, x)[((x > 0) == is_called) & ((y > 0) == is_positive)].sum()


def share(other):
    hits = count(True, True)
    return lambda *data: hits(*data) / (hits(*data) + other(*data))


def area(y, x, w):
    """Probabilities between two of the 200 thresholds are tied."""
    bins = np.ceil(special.expit(x) * 199)
    return roc_auc_score(y.ravel() > 0, bins.ravel(), sample_weight=spread(w, x).ravel())


def among_best(k):
    return mean_of(lambda y, x: (x > (x * y).sum(-1, keepdims=True)).sum(-1) < k)


# By the kind of targets and by class: the result from the targets, the scores and the weights.
DECISIONS = {
    "BinaryAccuracy": mean_of(lambda y, x: (x > 0) == (y > 0)),
    "TruePositives": count(True, True),
    "FalsePositives": count(True, False),
    "TrueNegatives": count(False, False),
    "FalseNegatives": count(False, True),
    "Precision": share(count(True, False)),
    "Recall": share(count(False, True)),
    "AUC": area,
}
METRICS = {
    "real": {
        **{name: mean_of(LOSSES[name][2]) for name in list(LOSSES)[:4]},
        "LogCoshError": mean_of(log_cosh),
        "CosineSimilarity": mean_of(cosine),
        "RootMeanSquaredError": lambda *data: np.sqrt(METRICS["real"]["MeanSquaredError"](*data)),
        "Accuracy": mean_of(np.equal),
    },
    "signs": DECISIONS | {name: mean_of(LOSSES[name][2]) for name in ("Hinge", "SquaredHinge")},
    "binary": DECISIONS | {"BinaryCrossentropy": mean_of(binary_entropy)},
    "one-hot": {
        "CategoricalAccuracy": among_best(1),
        "TopKCategoricalAccuracy": among_best(5),
        "CategoricalCrossentropy": mean_of(entropy),
        "KLDivergence": mean_of(divergence),
    },
    "labels": {
        "SparseCategoricalAccuracy": among_best(1),
        "SparseTopKCategoricalAccuracy": among_best(5),
        "SparseCategoricalCrossentropy": mean_of(entropy),
    },
}
OWN_METRICS = {name: {name: mean_of(LOSSES[name][2])} for name in ("Poisson", "CategoricalHinge")}
