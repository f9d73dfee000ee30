"""Whether a log is to rise or to fall is said by its metric, and not by a part of its name."""

import numpy as np

import renom_like as rm
from renom_like import keras

X, Y = np.zeros((4, 2)), np.array([[0.0], [1], [1], [0]])


def jaccard_distance(first, second):
    return rm.mean(abs(first - second), axis=1)


def directions(model, y=Y):
    logs = model.evaluate(X, y, verbose=0, return_dict=True)
    found = {name: model._direction_of(name) for name in logs}
    assert found == {name: model._direction_of(f"val_{name}") for name in logs}
    return found


def test_names_objects_and_losses_say_their_direction():
    model = rm.Sequential([rm.Dense(1), rm.Sigmoid()])
    metrics = ["acc", "auc", "recall", "mse", rm.smoothed_l1, jaccard_distance]
    model.compile("sgd", "mse", metrics=[*metrics, rm.metrics.MeanAbsoluteError("accel_mae")])
    assert directions(model) == {
        **dict.fromkeys(["acc", "auc", "recall"], "up"),
        **dict.fromkeys(["loss", "mse", "smoothed_l1", "accel_mae"], "down"),
        "jaccard_distance": None,
    }
    assert model._direction_of("accuracy_of_nothing") is None


def test_those_of_keras_do_for_each_output():
    x = keras.Input((2,))
    model = keras.Model(x, [keras.layers.Dense(1, "sigmoid", name=name)(x) for name in "ab"])
    first = ["accuracy", "hinge", keras.losses.huber, keras.metrics.CosineSimilarity()]
    metrics = {"a": first, "b": [jaccard_distance, keras.losses.cosine_similarity]}
    model.compile("sgd", "mse", metrics=metrics, weighted_metrics={"b": ["precision"]})
    assert directions(model, [Y, Y]) == {
        **dict.fromkeys(["a_accuracy", "a_cosine_similarity", "b_precision"], "up"),
        **dict.fromkeys(["loss", "a_loss", "b_loss", "a_hinge", "a_huber"], "down"),
        "b_cosine_similarity": "down",
        "b_jaccard_distance": None,
    }
