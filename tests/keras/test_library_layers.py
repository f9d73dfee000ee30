"""The library's own layers and models among Keras's."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers
from tests.keras.harness import normal
from tests.support import assert_close

X = normal(8, 4) + 3


class Holder(keras.Model):
    def __init__(self, inner, **arguments):
        super().__init__()
        self.inner, self.arguments = inner, arguments

    def call(self, x):
        return self.inner(x, **self.arguments)


def functional(inner, shape=(4,), **arguments):
    x = keras.Input(shape)
    return keras.Model(x, inner(x, **arguments))


FORMS = [Holder, functional, lambda inner: keras.Sequential([inner])]


def dropped(y):
    return bool((np.asarray(y) == 0).any())


@pytest.mark.parametrize("form", FORMS)
def test_they_follow_training(form, device):
    inner = rm.Sequential([rm.BatchNormalize(), rm.Dropout(0.5)])
    model = form(inner)
    expected = model.predict(X, verbose=0)
    for flags in ({}, {"training": False}):
        assert_close(model(X, **flags), expected)
    assert not dropped(expected)
    assert dropped(model(X, training=True))
    assert np.asarray(inner.l0._mov_mean).min() > 1
    assert not inner.inference
    assert not inner.l1.inference


@pytest.mark.parametrize("form", FORMS[:2])
def test_they_take_training_as_an_argument(form):
    assert not dropped(form(rm.Dropout(0.5), training=False)(X, training=True))
    assert dropped(form(rm.Dropout(0.5), training=True).predict(X, verbose=0))
    mixed = rm.Sequential([layers.Dropout(0.5)])
    assert not dropped(form(mixed, training=False)(X, training=True))


def test_a_forward_that_has_training_is_given_it():
    class Own(rm.Model):
        def forward(self, a, b, training=None):
            return a + b if training else a - b

    a, b = keras.Input((4,)), keras.Input((4,))
    model = keras.Model([a, b], Own()(a, b=b))
    assert_close(model([X, X], training=True), 2 * X)
    assert_close(model([X, X]), 0 * X)


def test_a_resnet_gives_what_it_predicts():
    base, images = rm.models.ResNet18(classes=3), normal(2, 3, 8, 8)
    expected = base.predict(images, verbose=0)
    for model in (Holder(base), functional(base, (3, None, None))):
        assert_close(model(images, training=False), expected, 1e-4)
    assert model.output_shape == (None, 3)


def test_they_are_trained_listed_saved_and_cloned(device, tmp_path):
    x, shared = keras.Input((4,)), rm.Dense(4)
    model = keras.Model(x, layers.Dense(1)(shared(rm.Tanh()(shared(x)))))
    assert [each.shape for each in model.weights] == [(4, 4), (1, 4), (4, 1), (1,)]
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(X, X[:, :1], verbose=0)
    assert all((a != b).any() for a, b in zip(before, model.get_weights(), strict=True))
    model.save(tmp_path / "m.keras")
    loaded, clone = keras.models.load_model(tmp_path / "m.keras"), keras.models.clone_model(model)
    assert not set(map(id, clone.weights)) & set(map(id, model.weights))
    clone.set_weights(model.get_weights())
    for other in (loaded, clone):
        assert_close(other(X), model(X))
    lines = []
    loaded.summary(print_fn=lines.append)
    assert any("(Tanh)" in line for line in lines)


def test_one_in_time_distributed():
    layer = layers.TimeDistributed(rm.Dense(2))
    assert layer(keras.Input((5, 4))).shape == (None, 5, 2)
    assert_close(layer(X.reshape(2, 4, 4)), np.asarray(layer.layer.layer(X)).reshape(2, 4, 2))


def test_one_as_a_function_or_an_activation():
    for layer in (layers.Lambda(rm.Dropout(0.5)), layers.Activation(rm.Dropout(0.5))):
        assert [dropped(layer(X, training=flag)) for flag in (False, True)] == [False, True]


def test_from_config_makes_them_anew():
    model = functional(rm.Dense(2))
    again = keras.Model.from_config(model.get_config())
    assert [each.shape for each in again.weights] == [(4, 2), (1, 2)]
    assert not set(map(id, again.weights)) & set(map(id, model.weights))
