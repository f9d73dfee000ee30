"""Whose a mask is, and where it goes. cases/masks.py compares each built-in layer with Keras's."""

import numpy as np
import pytest

from renom_like import keras
from renom_like.keras import layers, ops
from tests.keras.cases.masks import COVERED
from tests.keras.harness import normal
from tests.support import assert_close

STEPS = np.array([[[1], [3], [8]]], "float32")


class Below(layers.Layer):
    """Gives its input, and masks the steps from `limit` on. With no limit it drops the mask."""

    def __init__(self, limit=None):
        super().__init__()
        self.limit = limit

    def call(self, x):
        return x

    def compute_mask(self, x, mask=None):
        return None if self.limit is None else x[..., 0] < self.limit


def mean(x):
    return layers.GlobalAveragePooling1D()(x)


def test_every_built_in_layer_has_a_case():
    kinds = {getattr(layers, name) for name in layers.__all__}
    names = {each.__name__ for each in kinds if isinstance(each, type)}
    assert names - COVERED == {"Layer", "InputLayer", "Embedding"}  # cases/layers.py has the last


def test_a_layer_that_returns_its_input_masks_its_own_output_alone(device):
    x = keras.Input((3, 1))
    first = Below(2)(x)
    second = Below(5)(first)
    model = keras.Model(x, [mean(each) for each in (x, first, second, Below()(second))])
    for outputs in (model(STEPS), model.predict(STEPS, verbose=0)):
        assert_close(np.concatenate([np.asarray(y) for y in outputs]).ravel(), [4, 1, 2, 4])


def test_one_tensor_returned_twice_takes_two_masks():
    class Twice(layers.Layer):
        def call(self, x):
            return [x * 1] * 2

        def compute_mask(self, x, mask=None):
            return x[..., 0] < 2, x[..., 0] > 2

    assert [float(mean(y)[0, 0]) for y in Twice()(STEPS)] == [1, 5.5]


def test_a_mask_given_to_a_model_does_not_stay_on_the_input():
    x, given = keras.Input((3, 1)), ops.convert_to_tensor(STEPS)
    for model in (keras.Model(x, mean(x)), keras.Sequential([layers.GlobalAveragePooling1D()])):
        assert float(model(given, mask=np.array([[True, True, False]]))[0, 0]) == 2
        assert float(model(given)[0, 0]) == 4


def test_a_list_has_a_list_of_masks():
    class Looking(layers.Layer):
        def call(self, inputs, mask=None):
            assert mask == [None, None]
            return inputs[0]

    Looking()([STEPS, STEPS])


def test_only_a_layer_that_loses_a_mask_warns():
    masked = layers.Masking(3.0)(STEPS)
    with pytest.warns(UserWarning, match=r"'cut' \(of type Conv1D\).*destroy the mask") as caught:
        keras.Sequential([layers.Conv1D(1, 1, name="cut"), layers.Flatten()])(masked)
    assert [each.filename for each in caught] == [__file__]
    inner = keras.Sequential([layers.Lambda(abs), layers.Dense(2)])
    keras.Sequential([layers.TimeDistributed(inner), layers.LSTM(2)])(masked)


def test_masked_steps_stay_out_of_the_statistics_inside_time_distributed(device):
    norm = layers.BatchNormalization(momentum=0)
    keras.Sequential([layers.Masking(8.0), layers.TimeDistributed(norm)])(STEPS, training=True)
    assert_close(norm.moving_mean, [2])


def test_an_infinite_mask_value_is_zeroed():
    x = np.array([[[1], [np.inf]]], "float32")
    assert np.asarray(layers.Masking(np.inf)(x)).ravel().tolist() == [1, 0]


def test_a_mask_of_a_symbolic_tensor():
    x = keras.Input((3, 1))
    model = keras.Model(x, layers.Masking(3.0).compute_mask(x))
    assert np.asarray(model(STEPS)).tolist() == [[True, False, True]]


@pytest.mark.parametrize("depth", [1, 2])
def test_an_activity_penalty_is_divided_by_the_samples_alone(depth, device):
    x = normal(4, 3, 5, 2)
    penalty = keras.regularizers.L1(1)
    layer = layers.Dense(1, kernel_initializer="ones", activity_regularizer=penalty)
    for _ in range(depth):
        layer = layers.TimeDistributed(layer)
    model = keras.Sequential([layer])
    model.compile("sgd", "mse")
    y = x.sum(axis=-1, keepdims=True)
    assert_close(model.evaluate(x, y, verbose=0), np.abs(y).sum() / 4)
