"""Calls outside `train()` hold no more memory as they go on."""

import gc

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from tests.support import assert_close, no_garbage_collector, normal

X = normal(2, 3)


class Scaled(rm.Model):
    def __init__(self, cell):
        self.gain, self.cell = rm.Variable(np.full(3, 0.5)), cell

    def forward(self, x):
        return self.cell(x * self.gain)


class ByHand(rm.Model):
    def __init__(self):
        self.u, self.state = rm.Variable(np.eye(3)), [np.zeros((2, 3))]

    def forward(self, x):
        self.state[0] = rm.tanh(x + self.state[0] @ self.u)
        return self.state[0].argmax(axis=1)


def count_nodes():
    return sum(isinstance(each, rm.Node) for each in gc.get_objects())


@pytest.mark.parametrize(
    ("make", "next_input"),
    [
        (lambda: Scaled(rm.Lstm(3)), lambda y: X),
        (lambda: Scaled(rm.Sequential([rm.Gru(3), rm.PeepholeLstm(3)])), lambda y: X),
        (ByHand, lambda y: X),
        (lambda: Scaled(rm.Dense(3)), lambda y: y * 0.5),
    ],
)
def test_inference_holds_one_calls_graph(device, make, next_input):
    model, counts = make(), []
    with model.train():
        y = model(X)  # its graph is never erased
    with no_garbage_collector():
        for _ in range(2):
            for _ in range(4):
                y = model(next_input(y))
            counts.append(count_nodes())
    assert counts[0] == counts[1]


@pytest.mark.parametrize("call", [lambda a, b: a.forward(X), lambda a, b: b(a(X))])
def test_inference_through_a_method_or_two_models(call):
    first, second, counts = Scaled(rm.Lstm(3)), rm.Lstm(3), []
    for _ in range(2):
        for _ in range(4):
            call(first, second)
        counts.append(count_nodes())
    assert counts[0] >= counts[1]


def gain_gradient(model, x, calls):
    model.truncate()
    return rm.sum([model(x) for _ in range(calls)][-1]).grad().get(model.gain)


def test_what_can_be_differentiated_outside_train(device):
    model = Scaled(rm.Lstm(3))
    with model.train():
        once, thrice = (gain_gradient(model, X, calls) for calls in (1, 3))
    assert_close(gain_gradient(model, X, 1), once)
    assert type(np.sinc(model(X))) is np.ndarray
    assert_close(gain_gradient(model, rm.Variable(X), 3), thrice)
    with pytest.raises(RuntimeError, match=r"model\.train\(\).*stop_gradient"):
        gain_gradient(model, X, 3)
    model.cell.set_auto_update(True)
    assert_close(gain_gradient(model, X, 3), thrice)


def test_training_goes_on_from_the_state_that_inference_left(device):
    model = Scaled(rm.Lstm(3))
    for _ in range(3):
        model(X)
    with model.train():
        loss = rm.sum(model(X))
    assert np.any(loss.grad().get(model.gain))


def test_calls_of_a_keras_layer_in_training_stay_chained(device):
    layer = keras.layers.Dense(3, use_bias=False, kernel_initializer="ones")
    y = layer(layer(np.ones((1, 3)), training=True), training=True)
    assert_close(rm.sum(y).grad().get(layer.kernel), np.full((3, 3), 6))
