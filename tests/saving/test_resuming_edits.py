"""A resumed run has what its callbacks had replaced, written or counted."""

import numpy as np
import pytest

from renom_like import keras

X = np.random.default_rng(0).standard_normal((8, 4))


class Editor(keras.callbacks.Callback):
    def __init__(self, weights):
        self.weights = weights

    def on_epoch_end(self, epoch, logs=None):
        self.weights[:4] *= 2
        if epoch == 0:
            self.model.layers[0].activation = keras.activations.tanh
            self.model.layers[0].kernel_regularizer = keras.regularizers.L2(1)


def losses(folder, stop_at=None):
    def rate(epoch):
        nonlocal calls
        calls += 1
        return 0.1 / calls

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    model.compile("sgd", "mse")
    weights, calls = np.ones(8), 0
    callbacks = [
        Editor(weights),
        keras.callbacks.LearningRateScheduler(rate),
        keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch != stop_at)),
        keras.callbacks.BackupAndRestore(folder),
    ]
    return model.fit(X, X, 4, 4, 0, callbacks, sample_weight=weights).history["loss"]


def test_functions_arrays_and_counters_are_put_back(tmp_path):
    unbroken = losses(tmp_path)
    with pytest.raises(ZeroDivisionError):
        losses(tmp_path, stop_at=2)
    assert losses(tmp_path) == unbroken
