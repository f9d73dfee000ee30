import functools

import numpy as np
import pytest

import renom_like as rm

HOLDERS = [
    lambda layer: lambda x: layer(x),
    lambda layer: lambda x, layer=layer: layer(x),
    lambda layer: functools.partial(layer),
    lambda layer: layer.forward,
]


class Hiding(rm.Model):
    def __init__(self, holder, also_as_attribute=False):
        inner = rm.Dense(2, input_size=3)
        self.apply = HOLDERS[holder](inner)
        self.inner = inner if also_as_attribute else None

    def forward(self, x):
        return self.apply(x)


def test_weights_that_only_a_method_holds_are_refused_not_lost(tmp_path):
    for name in ("model.safetensors", "model.h5"):
        with pytest.raises(ValueError, match=r"root\.apply.*Dense whose weights would be lost"):
            Hiding(3).save(tmp_path / name)


@pytest.mark.parametrize("holder", range(len(HOLDERS)))
def test_a_function_may_share_an_attributes_layer(tmp_path, holder):
    model, x = Hiding(holder, also_as_attribute=True), np.ones((1, 3))
    model.save(tmp_path / "model.safetensors")
    loaded = rm.load_model(tmp_path / "model.safetensors", {"Hiding": Hiding})
    np.testing.assert_array_equal(loaded(x), model(x))
