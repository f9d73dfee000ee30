"""Each metric, called by hand and in `fit`. And the initialisers and utilities."""

import functools

import numpy as np

from tests.keras.cases.losses import PROBABILITIES, SCORES, TARGETS, WEIGHTS, X, net
from tests.keras.harness import case, integers, normal, trained


def metric_case(keras, name, targets, settings):
    kind, y = getattr(keras.metrics, name), TARGETS[targets]
    metric, output = kind(**settings), SCORES if "from_logits" in settings else PROBABILITIES
    results = {"first": metric(y[:5], output[:5])}
    metric.update_state(y[5:], output[5:], sample_weight=WEIGHTS[5:])
    results["both"] = metric.result()
    metric.reset_state()
    results["again"] = metric(y[3:], output[3:])
    loss = "sparse_categorical_crossentropy" if targets == "labels" else "mse"
    metrics = [kind(**settings)]
    logs = trained(net(keras, "softmax"), X, y, keras.optimizers.SGD(0.5), loss, metrics=metrics)
    return results | {"in fit": logs[metrics[0].name]}


for at, (name, targets, settings) in enumerate([
    ("SparseCategoricalAccuracy", "labels", {}),
    ("CategoricalAccuracy", "one_hot", {}),
    ("MeanSquaredError", "real", {}),
    ("MeanAbsoluteError", "real", {}),
    ("BinaryAccuracy", "binary", {"threshold": 0.3}),
    ("TopKCategoricalAccuracy", "one_hot", {"k": 2}),
    ("SparseTopKCategoricalAccuracy", "labels", {"k": 2}),
    ("RootMeanSquaredError", "real", {}),
    ("MeanAbsolutePercentageError", "positive", {}),
    ("MeanSquaredLogarithmicError", "positive", {}),
    ("LogCoshError", "real", {}),
    ("CosineSimilarity", "real", {}),
    ("Hinge", "binary", {}),
    ("SquaredHinge", "signs", {}),
    ("CategoricalHinge", "one_hot", {}),
    ("KLDivergence", "one_hot", {}),
    ("Poisson", "positive", {}),
    ("BinaryCrossentropy", "binary", {"label_smoothing": 0.1}),
    ("CategoricalCrossentropy", "one_hot", {"from_logits": True}),
    ("SparseCategoricalCrossentropy", "labels", {}),
    ("Precision", "binary", {"thresholds": 0.3}),
    ("Precision", "binary", {"class_id": 1}),
    ("Recall", "binary", {}),
    ("AUC", "binary", {}),
    ("AUC", "binary", {"num_thresholds": 20, "curve": "PR", "from_logits": True}),
    *((f"{a}{b}", "binary", {}) for a in ("True", "False") for b in ("Positives", "Negatives")),
]):  # fmt: skip
    row = functools.partial(metric_case, name=name, targets=targets, settings=settings)
    case(row, "-".join([name, *settings]), full=at > 3)


@functools.partial(case, full=True)
def plain_values(keras):
    metrics, labels = keras.metrics, TARGETS["labels"]
    return {
        "mean": metrics.Mean()(SCORES, WEIGHTS),
        "list": metrics.Mean()([1, 2, 6]),
        "sum": metrics.Sum()(SCORES, WEIGHTS),
        "accuracy": metrics.Accuracy()(labels, integers(3, 8, seed=1)),
        "wrapped": metrics.MeanMetricWrapper(keras.losses.huber, delta=0.2)(SCORES, PROBABILITIES),
        "binary": metrics.binary_accuracy(TARGETS["binary"], PROBABILITIES, 0.3),
        "categorical": metrics.categorical_accuracy(TARGETS["one_hot"], SCORES),
        "sparse": metrics.sparse_categorical_accuracy(labels, SCORES),
        "top": metrics.top_k_categorical_accuracy(TARGETS["one_hot"], SCORES, 2),
        "sparse top": metrics.sparse_top_k_categorical_accuracy(labels, SCORES, k=2),
    }


@functools.partial(case, full=True)
def names_functions_and_subclasses(keras):
    class Above(keras.metrics.Metric):
        def __init__(self, name="above", **kwargs):
            super().__init__(name=name, **kwargs)
            self.total = self.add_variable((), "zeros", name="total")
            self.rows = self.add_weight(name="rows", initializer="zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.total.assign_add(keras.ops.sum(keras.ops.cast(y_pred > 0.4, self.dtype)))
            self.rows.assign(self.rows + keras.ops.shape(y_true)[0])

        def result(self):
            return self.total / self.rows

    def worst(y_true, y_pred):
        return keras.ops.max(keras.ops.abs(y_true - y_pred), axis=-1)

    functions = [worst, keras.losses.log_cosh, keras.metrics.categorical_accuracy]
    metrics = ["acc", "MSE", "mae", "AUC", "recall", "hinge", *functions, Above()]
    model, y = net(keras, "softmax"), TARGETS["one_hot"]
    return trained(model, X, y, "sgd", "categorical_crossentropy", metrics=metrics)


@functools.partial(case, full=True)
def binary_accuracy_by_name(keras):
    """With from_logits, Keras would compare the raw scores with 0.5."""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    loss = keras.losses.BinaryCrossentropy()
    return trained(model, X, integers(2, 8), keras.optimizers.SGD(0.5), loss, metrics=["accuracy"])


@case
def fixed_initializers(keras):
    made, initializers = {}, keras.initializers
    for shape in [(6, 4), (4, 6), (2, 3, 4)]:
        matrix = np.asarray(initializers.Orthogonal(2.0)(shape)).reshape(-1, shape[-1])
        made[f"orthogonal {shape}"] = min(matrix @ matrix.T, matrix.T @ matrix, key=len)
    return made | {
        "zeros": initializers.get("zeros")((2,)),
        "ones": initializers.get("ones")((2,)),
        "constant": initializers.Constant(0.3)((2, 1)),
        "identity": initializers.Identity(2.0)((2, 3)),
    }


@case
def utilities(keras):
    utils, rows = keras.utils, [[1, 2, 3, 4], [5], [], [6, 7]]
    return {
        "vector": utils.to_categorical([0, 2, 1]),
        "column": utils.to_categorical([[1], [0]], 4),
        "matrix": utils.to_categorical(np.array([[1.0, 0.0]])),
        "number": utils.to_categorical(1, 3),
        "pre": utils.pad_sequences(rows),
        "cut": utils.pad_sequences(rows, 3, value=9),
        "post": utils.pad_sequences(rows, 3, "float32", "post", "post", -0.5),
        "features": utils.pad_sequences([normal(2, 2), normal(1, 2)], dtype="float32"),
        "normalized": utils.normalize(np.array([[3.0, 4.0], [0.0, 0.0]])),
        "by columns": utils.normalize(X, 0, 1),
    }
