"""One weight in two layers, and a layer whose weights no longer fit, in files and clones."""

import numpy as np
import pytest

from renom_like import keras
from renom_like.keras import layers
from tests.support import assert_close

IDS = np.array([[0, 2, 1]])


class Decoder(layers.Layer):
    def __init__(self, table, **kwargs):
        super().__init__(**kwargs)
        self.table = table

    def call(self, x):
        return x @ self.table.T


def by_assignment(embedding):
    dense = layers.Dense(3)
    dense.build((None, 3))
    dense.kernel = embedding.embeddings
    return dense


@pytest.mark.parametrize("tied", [by_assignment, lambda embedding: Decoder(embedding.embeddings)])
def test_a_tied_weight_is_one_after_loading(tied, device, tmp_path):
    model = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(3, 3, "normal")])
    model.add(tied(model.layers[0]))
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras", {"Decoder": Decoder})
    clone = keras.models.clone_model(model)
    assert np.abs(np.asarray(clone(IDS))).max() > 0
    assert not set(map(id, clone.weights)) & set(map(id, model.weights))
    clone.set_weights(model.get_weights())
    for other in (loaded, clone):
        assert_close(other(IDS) * 1000, model(IDS) * 1000)


def test_a_clone_has_an_edited_size():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2), layers.Dense(1)])
    model.layers[0].units = 5
    clone = keras.models.clone_model(model)
    assert [each.shape for each in clone.weights] == [(3, 5), (5,), (5, 1), (1,)]
