"""Keras's losses, metrics, layers and models under the library's own `Model` and `Trainer`."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers
from renom_like.utility.trainer import Trainer

X = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)
Y = X[:, :1] + 5


def test_keras_functions_keep_their_order_of_arguments():
    model = rm.Sequential([rm.Dense(1)])
    model.compile("sgd", keras.losses.mean_absolute_percentage_error)
    expected = 100 * np.abs(model.predict(X, verbose=0) / Y - 1).mean()
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(expected)

    model = rm.Sequential([rm.Sigmoid()])
    model.compile("sgd", "mse", metrics=[keras.metrics.binary_accuracy])
    assert model.evaluate(X, X > 0, verbose=0)[1] == 1


def test_a_trainer_trains_a_keras_model_in_training_mode():
    model = keras.Sequential([keras.Input((4,)), layers.BatchNormalization(momentum=0.5)])
    Trainer(model, 1, rm.mse, 8, rm.Sgd()).train(rm.NdarrayDistributor(X, X))
    np.testing.assert_allclose(model.get_weights()[2], X.mean(axis=0) / 2, 1e-5)
