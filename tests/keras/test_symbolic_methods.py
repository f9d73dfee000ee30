"""A KerasTensor has the NumPy methods of a Node."""

import numpy as np
import pytest

from renom_like import keras
from tests.support import assert_close

X = np.random.default_rng(0).standard_normal((4, 2, 1, 3)).astype(np.float32) * 3
CALLS = [
    lambda x: x.reshape(-1, 6),
    lambda x: x.reshape((-1, 3, 2)).mT,
    lambda x: x.squeeze(2).transpose(0, 2, 1).copy(),
    lambda x: x.T.swapaxes(0, 3),
    lambda x: x.mean(axis=1, keepdims=True).sum(-1),
    lambda x: x.clip(-1, 1).std(axis=(1, 3), ddof=1),
    lambda x: x.astype("int32").max(axis=3).repeat(2, axis=1),
    lambda x: x.argmax(axis=-1),
    lambda x: (x > 0).any(axis=1),
    lambda x: x.cumsum(1).take([2, 0], axis=3),
]


def test_they_give_numpys_values_in_a_model_and_in_its_file(tmp_path):
    inputs = keras.Input(X.shape[1:])
    outputs = [call(inputs) for call in CALLS]
    assert [each.shape for each in outputs] == [(None, *call(X).shape[1:]) for call in CALLS]
    model = keras.Model(inputs, outputs)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for found in model(X), loaded.predict(X, verbose=0):
        for each, call in zip(found, CALLS, strict=True):
            assert_close(np.asarray(each, float), call(X).astype(float))


def test_they_keep_the_gradient():
    inputs = keras.Input((3,), dtype="int32")
    model = keras.Model(inputs, keras.layers.Embedding(3, 1, "zeros")(inputs).squeeze(-1).sum(1))
    model.compile(keras.optimizers.SGD(1.0), "mae")
    model.train_on_batch(np.array([[0, 0, 2]]), np.ones(1))
    assert_close(model.get_weights()[0][:, 0], [2, 0, 1])
    with pytest.raises(AttributeError):
        inputs.nonzero()
