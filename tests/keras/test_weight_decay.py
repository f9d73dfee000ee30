"""`exclude_from_weight_decay` spares the very weights that it is given."""

import copy

import numpy as np
import pytest

from renom_like import keras


def saved(model, path):
    model.save(path / "model.keras")
    return keras.models.load_model(path / "model.keras")


def reset(model, path):
    model.optimizer.reset()
    return model


def renamed(model, path):
    model.layers[0].layers[0].name = "other"
    return model


@pytest.mark.parametrize(
    "then", [lambda m, _: m, lambda m, _: copy.deepcopy(m), saved, reset, renamed]
)
def test_a_layer_of_the_same_name_still_decays(then, device, tmp_path):
    blocks = [keras.Sequential([keras.layers.Dense(2, name="dense")]) for _ in range(2)]
    model = keras.Sequential([keras.Input((2,)), *blocks])
    optimizer = keras.optimizers.SGD(0.5, weight_decay=1.0)
    optimizer.exclude_from_weight_decay(var_list=[blocks[0].layers[0].kernel])
    model.compile(optimizer, "mse")
    before, model = model.get_weights(), then(model, tmp_path)
    model.fit(np.zeros((3, 2)), np.zeros((3, 2)), batch_size=1, verbose=0)  # no gradient
    np.testing.assert_array_equal(model.get_weights()[0], before[0])
    np.testing.assert_allclose(model.get_weights()[2], before[2] / 8)


def test_names_are_not_weights():
    with pytest.raises(TypeError, match="list of weights"):
        keras.optimizers.AdamW().exclude_from_weight_decay(["bias"])
