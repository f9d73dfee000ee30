"""A weight learns from the ops in which it was trainable."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras

X = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
W = np.array([[0.5, -0.25], [0.75, 1.0]], np.float32)


class Twice(rm.Model):
    """`flags` are the layer's `trainable` at each use, and at the end."""

    def __init__(self, flags):
        self.flags, self.layer = flags, rm.Dense(2, (2,), ignore_bias=True)

    def forward(self, x):
        for flag in self.flags[:2]:
            self.layer.trainable = flag
            x = self.layer(x)
        self.layer.trainable = self.flags[2]
        return x


class KerasTwice(keras.Model):
    def __init__(self, flags):
        super().__init__()
        self.flags, self.w = flags, self.add_weight((2, 2))

    def call(self, x):
        for flag in self.flags[:2]:
            self.w.trainable = flag
            x = x @ self.w
        self.w.trainable = self.flags[2]
        return x


def descended(flags, steps):
    """On the mean square of X @ w @ w."""
    w = W
    for _ in range(steps):
        dy = X @ w @ w * 2 / X.size
        w = w - 0.1 * (flags[0] * X.T @ dy @ w.T + flags[1] * (X @ w).T @ dy)
    return w


FLAGS = [(True, False, False), (True, False, True), (False, True, True), (True, True, False)]


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("kind", [Twice, KerasTwice])
@pytest.mark.parametrize("accumulated", [1, 2])
def test_fit(flags, kind, accumulated, device):
    model = kind(flags)
    model.set_weights([W])
    optimizer = keras.optimizers.SGD(0.1, gradient_accumulation_steps=accumulated)
    model.compile(optimizer, keras.losses.MeanSquaredError())
    model.fit(X, 0 * X, epochs=3 * accumulated, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], descended(flags, 3), rtol=1e-5)


@pytest.mark.parametrize("flags", FLAGS)
def test_by_hand_and_on_two_gpus(flags, two_gpus):
    first, second = Twice(flags), Twice(flags)
    for model in (first, second):
        model.set_weights([W])
    for _ in range(2):
        with first.train():
            loss = rm.mean(first(X) ** 2)
        loss.grad().update(rm.Sgd(0.1, momentum=0))
    second.compile(keras.optimizers.SGD(0.1), keras.losses.MeanSquaredError())
    second.fit(X, 0 * X, epochs=2, verbose=0, devices=[0, 1])
    for model in (first, second):
        np.testing.assert_allclose(model.get_weights()[0], descended(flags, 2), rtol=1e-5)


def test_freezing_outside_forward_holds_the_next_update(device):
    layer = rm.Dense(2, (2,))
    before = layer.get_weights()
    with layer.train():
        loss = rm.sum(layer(X))
        layer.trainable = False
    loss.grad().update()
    np.testing.assert_array_equal(layer.get_weights()[0], before[0])


def test_thawing_after_forward_gives_no_gradient_for_it(device):
    model = rm.Sequential([rm.Dense(2, (2,)), rm.Dense(2, (2,))])
    before = model.get_weights()
    model[1].trainable = False
    with model.train():
        loss = rm.sum(model(X))
    model[1].trainable = True
    loss.grad().update()
    moved = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
    assert moved == [True, True, False, False]


def test_one_weight_of_a_frozen_keras_layer_is_made_trainable(device):
    norm = keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), norm])
    for layer in model.layers:
        layer.trainable = False
    norm.gamma.trainable = True
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(X, X + 1, batch_size=2, verbose=0)
    moved = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
    assert moved == [False, False, True, False, False, False]
    norm.trainable = False
    assert not model.trainable_weights
    norm.beta.trainable = False
    norm.trainable = True
    assert [each.name for each in model.trainable_weights] == ["gamma", "beta"]
