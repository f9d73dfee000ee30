"""What a step's own code computes or assigns on replicas is what it does on one GPU."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras

X = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
Y = np.array([0, -1, -1, 1, 2, 1, -1, -1, 0, 2])


class Stepping(rm.Sequential):
    def train_step(self, data):
        loss = rm.softmax_cross_entropy(self(data[0]), data[1])
        self.minimize(loss)
        return {"loss": loss}


def outcome(model, loss, y, devices):
    model.compile("sgd", loss)
    history = model.fit(X, y, 5, verbose=0, shuffle=False, devices=devices).history
    return [history["loss"], *model.get_weights()]


@pytest.mark.parametrize("kind", [Stepping, rm.Sequential])
def test_a_direct_cross_entropy_counts_all_the_labels(kind, two_gpus):
    results = []
    for devices in ([0], [0, 1]):
        rm.set_renom_seed(0)
        results.append(outcome(kind([rm.Dense(3)]), lambda x, y: 2 * rm.smce(x, y), Y, devices))
    for pair in zip(*results, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


class Tracking(keras.layers.Layer):
    def __init__(self, mean="mean", total="sum"):
        super().__init__()
        self.mean = self.add_weight((3,), "zeros", trainable=False, aggregation=mean, name="m")
        self.total = self.add_weight((3,), "ones", trainable=False, aggregation=total)
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        y = x - self.mean
        self.mean.assign(0.5 * self.mean + 0.5 * keras.ops.mean(x, axis=0))
        self.total.assign_add(keras.ops.sum(x, axis=0))
        self.calls.assign_add(1)
        return y


def tracking(*rules):
    rm.set_renom_seed(0)
    return keras.Sequential([keras.Input((3,)), Tracking(*rules), keras.layers.Dense(3)])


def test_assigned_weights_are_combined(two_gpus):
    results = [outcome(tracking(), "mse", X, devices) for devices in ([0], [0, 1])]
    for pair in zip(*results, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_with_no_rule_they_must_agree(two_gpus):
    with pytest.raises(ValueError, match=r"assigns to tracking\w*/m.*aggregation"):
        outcome(tracking("none"), "mse", X, [0, 1])
