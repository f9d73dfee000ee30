"""Outside `train()`, a layer that is given a live Node has the gradients that it has within."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.keras import layers


class Scaled(rm.Model):
    def __init__(self):
        self.params = {"w": rm.Variable(np.full(4, 0.5))}

    def forward(self, x):
        return x * rm.exp(self.params.w)


CASES = {
    "WeightNormalize": (lambda: rm.WeightNormalize(3), (2, 4)),
    "L2Norm": (rm.L2Norm, (2, 4)),
    "own": (Scaled, (2, 4)),
    "Conv1D": (lambda: layers.Conv1D(2, 2), (2, 4, 3)),
    "GRU": (lambda: layers.GRU(2), (2, 2, 3)),
    "LSTM": (lambda: layers.LSTM(2), (2, 2, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_every_weight_gets_its_gradient(name, device):
    make, shape = CASES[name]
    layer, values = make(), np.random.default_rng(0).normal(size=shape)
    outside = rm.sum(layer(rm.Variable(values)) ** 2).grad()
    with layer.train():
        within = rm.sum(layer(values) ** 2).grad()
    for weight in layer.params.values():
        np.testing.assert_allclose(outside.get(weight), within.get(weight), rtol=1e-5, atol=1e-6)
    assert not layer(values)._recorded
