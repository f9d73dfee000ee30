"""Files that commit b987b78 wrote with `write`. They are never made again."""

import pathlib
import types

import numpy as np

import renom_like as rm
from renom_like import keras

FOLDER = pathlib.Path(__file__).parent
X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2)


class Holder(rm.Model):
    def __init__(self):
        self.dense = rm.Dense(2, input_size=2)
        self.held = types.SimpleNamespace(again=self.dense, only=rm.Dense(2, input_size=2))

    def forward(self, x):
        return self.dense(x)


class Momentum(rm.Optimizer):
    def __init__(self):
        self.last, self.inner = {}, rm.Sgd(0.1, 0)

    def _get_cpu(self, dy, node):
        self.last[id(node)] = 0.9 * self.last.get(id(node), 0) + self.inner(dy, node)
        return self.last[id(node)]


def write():
    """It prints the weights that one more step gives the first model."""
    model = Holder()
    model.compile(Momentum(), "mse")
    model.train_on_batch(X, X)
    model.save(FOLDER / "holder.safetensors")
    model.save(FOLDER / "holder.h5")
    model.train_on_batch(X, X)
    print(model.dense.params.w.as_ndarray().tolist())
    dense = keras.layers.Dense(1, kernel_initializer="ones")
    dense.kernel_regularizer = keras.regularizers.L2(1)
    keras.Sequential([keras.Input((2,)), dense]).save(FOLDER / "penalised.keras")
