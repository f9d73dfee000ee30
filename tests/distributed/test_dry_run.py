"""The step that sizes a model's layers for its replicas leaves nothing else behind."""

import types

import numpy as np

from renom_like import keras


class Counting(keras.Model):
    def __init__(self):
        super().__init__()
        self.norm = keras.layers.BatchNormalization(momentum=0.5)
        self.steps = self.add_weight((), "zeros", trainable=False)
        self.hp, self.log, self.space = {"t": 0}, [], types.SimpleNamespace(t=0)
        self.array, self.number = np.zeros(1), 0

    def call(self, x):
        self.steps.assign_add(1.0)
        self.hp["t"] += 1
        self.log.append(1)
        self.space.t += 1
        self.array += 1
        self.number += 1
        return self.norm(x)


def test_counters_and_statistics_move_once_for_each_step(two_gpus):
    model, x = Counting(), np.arange(16.0).reshape(8, 2)
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(x, x, 8, epochs=2, verbose=0, devices=[0, 1])
    counts = float(model.steps), model.hp["t"], len(model.log), model.space.t, model.array[0]
    assert (*counts, model.number) == (2,) * 6
    np.testing.assert_allclose(model.norm.moving_mean, 0.75 * x.mean(axis=0))
