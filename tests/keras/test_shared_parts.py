"""Layers and metrics that are shared, edited, or held by a model that is not Keras's."""

import gc
import weakref

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers

X = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)


def test_the_penalties_of_keras_layers_count():
    dense = layers.Dense(4, use_bias=False, kernel_regularizer="l2", activity_regularizer="l1")
    model = rm.Sequential([dense, dense])
    model.compile("sgd", lambda output, target: rm.mean(output * 0))
    model.predict(X, verbose=0)
    (w,) = dense.get_weights()
    expected = 0.01 * ((w * w).sum() + (np.abs(X @ w).sum() + np.abs(X @ w @ w).sum()) / 8)
    assert model.evaluate(X, X, verbose=0) == pytest.approx(expected, 1e-5)
    dense.activity_regularizer = None
    model.fit(X, X, verbose=0)
    np.testing.assert_allclose(dense.get_weights()[0], w * (1 - 0.01 * 0.02), 1e-6)


def test_a_file_has_the_threshold_and_the_loss_weights_that_the_model_uses(tmp_path):
    recall, weights = keras.metrics.Recall(), [1.0]
    model = keras.Sequential([keras.Input((4,)), layers.Activation("sigmoid")])
    model.compile("sgd", "mse", weights, [recall])
    loss, _ = model.evaluate(X, np.ones_like(X), verbose=0)
    recall.thresholds, weights[0] = [0.0], 5.0
    model.save(tmp_path / "model.keras")
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        assert each.evaluate(X, np.ones_like(X), verbose=0) == [loss, 1]


def test_a_shared_layer_does_not_keep_later_models_alive():
    shared = layers.Dense(1)
    shared(keras.Input((4,)))
    before = weakref.ref(keras.Sequential([keras.Input((4,)), layers.Dense(4), shared]).layers[0])
    gc.collect()
    assert before() is None
