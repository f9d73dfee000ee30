"""`build`, shapes, configs, nested inputs and `training`, as Keras 3.16 has them."""

import collections
import threading

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers, ops
from tests.keras.harness import normal

ONE, ZERO = np.ones((1, 1), "float32"), np.zeros((1, 1), "float32")


def shapes(layer):
    return [each.shape for each in layer.weights]


def dense_model(units=2):
    x = keras.Input((3,))
    return keras.Model(x, layers.Dense(units)(x))


class Flag(layers.Layer):
    def call(self, x, training=None):
        return x * 0 + [None, False, True].index(training)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Bidirectional(layers.LSTM(2)),
        lambda: layers.TimeDistributed(layers.Dense(2)),
        lambda: layers.TimeDistributed(keras.Sequential([layers.Dense(2), layers.PReLU()])),
        lambda: keras.Sequential([layers.GRU(2)]),
        lambda: layers.SimpleRNN(2),
        lambda: layers.SeparableConv1D(2, 2),
        layers.BatchNormalization,
        layers.Flatten,
    ],
)
def test_build_makes_the_weights_that_a_call_does(make):
    built, called = make(), make()
    built.build((None, 3, 4))
    weights = built.weights
    assert built.built
    assert built(normal(2, 3, 4)).shape == called(normal(2, 3, 4)).shape
    assert shapes(built) == shapes(called)
    assert list(map(id, built.weights)) == list(map(id, weights))


def test_the_forms_of_build():
    class Plain(layers.Layer):
        def build(self):
            self.w = self.add_weight(initializer="ones")

        def call(self, x):
            return x * self.w

    class Seeing(layers.Layer):
        def build(self, input_shape):
            self.seen = input_shape

        def call(self, a, b):
            return a

    class Recurrent(layers.GRU):
        def build(self, sequences_shape, initial_state_shape=None):
            super().build(sequences_shape, initial_state_shape)

    plain, seeing, model = Plain(), Seeing(), keras.Sequential([layers.Dense(2)])
    plain(ONE)
    with pytest.raises(ValueError, match="already built"):
        plain.build()
    assert [plain.w] == plain.weights
    seeing(b=normal(1, 3), a=normal(1, 2))
    assert seeing.seen == (1, 2)
    assert Recurrent(2)(normal(1, 2, 3)).shape == (1, 2)
    model.build(input_shape=(None, 3))
    assert model.input_shape == (None, 3)
    with pytest.raises(rm.ShapeError, match="must be 3"):
        model.build((None, 4))


def test_build_warns_if_it_leaves_weights_to_make():
    block = layers.Layer()
    block.dense = layers.Dense(2)
    with pytest.warns(UserWarning, match="defines no build"):
        block.build((None, 3))


def test_a_sequential_that_starts_with_a_built_model():
    for first in (dense_model(), keras.Sequential([keras.Input((3,)), layers.Dense(2)])):
        model = keras.Sequential([first, layers.Dense(4)])
        assert (model.built, model.count_params()) == (True, 20)
        assert (model.input_shape, model.output_shape) == ((None, 3), (None, 4))
        assert shapes(keras.models.clone_model(model)) == shapes(model)


def test_a_layer_added_after_a_call_is_built():
    model = keras.Sequential([layers.Dense(2)])
    model(ONE)
    model.add(layers.Dense(4))
    assert shapes(model)[2:] == [(2, 4), (4,)]


def test_the_output_of_a_nested_sequential_is_in_the_outer_model():
    x, inner = keras.Input((3,)), keras.Sequential([layers.Dense(2)])
    layers.Dense(1)(inner(x))
    assert shapes(keras.Model(x, inner.output)) == [(3, 2), (2,)]


def test_output_shapes():
    class Stating(layers.Layer):
        def call(self, x):
            return ops.reshape(x, (-1, 7, 11))

        def compute_output_shape(self, input_shape):
            return None, 7, 11

    attention = layers.MultiHeadAttention(2, 2)
    assert attention.compute_output_shape((None, 3, 4), value_shape=(None, 5, 2)) == (None, 3, 4)
    assert layers.Dense(2).compute_output_shape(input_shape=(None, 4)) == (None, 2)
    assert Stating()(keras.Input((None,))).shape == (None, 7, 11)
    assert layers.MaxPooling1D(2000)(keras.Input((None, 1))).shape == (None, None, 1)


def test_a_config_under_other_names():
    class Own(layers.Layer):
        def __init__(self, n, **kwargs):
            super().__init__(**kwargs)
            self.n = n

        def get_config(self):
            return {**super().get_config(), "size": self.n}

        @classmethod
        def from_config(cls, config):
            return cls(config.pop("size"), **config)

    assert Own.from_config(Own(3).get_config()).n == 3


def difference(keys):
    inputs = {key: keras.Input((1,)) for key in keys}
    return keras.Model(inputs, inputs["a"] - inputs["b"])


def test_a_list_for_a_dict_of_inputs(device):
    for run in (lambda m: m([ONE, ZERO]), lambda m: m.predict([ONE, ZERO], verbose=0)):
        with pytest.raises(ValueError, match=r"keys \['b', 'a'\], but was given a list"):
            run(difference("ba"))
        with pytest.warns(UserWarning, match="structure of `inputs` doesn't match"):
            assert np.asarray(run(difference("ab"))).item() == 1


def test_nested_inputs_go_by_their_keys():
    p, q, pair = keras.Input((1,)), keras.Input((1,)), collections.namedtuple("Pair", "u v")
    model = keras.Model([{"q": q, "p": p}], pair(p - q, q))
    assert np.asarray(model([{"a": ONE * 5, "p": ONE, "q": ZERO}]).u).item() == 1
    with pytest.raises(ValueError, match=r"lack \['p'\]"):
        model([{"r": ONE, "q": ZERO}])
    named = keras.Sequential([keras.Input((1,), name="x"), layers.Identity()])
    assert np.asarray(named({"a": ZERO, "x": ONE})).item() == 1


def test_a_layer_takes_what_numpy_takes():
    class Table:
        def __array__(self, dtype=None, copy=None):
            return np.ones((2, 3))

    assert dense_model()(Table()).shape == (2, 2)


def test_training_after_any_number_of_tensors():
    class Sum(layers.Layer):
        def call(self, *tensors, training=None):
            return tensors[0] + tensors[1] + bool(training)

    assert [np.asarray(Sum()(ONE, ONE, training=flag)).item() for flag in (False, True)] == [2, 3]


def test_a_default_of_training_is_the_layers_own():
    class Outer(layers.Layer):
        def call(self, x, training=True):
            return Flag()(x) + 10 * training

    assert [np.asarray(Outer()(ONE, **k)).item() for k in ({}, {"training": True})] == [10, 12]


def test_attention_penalises_the_activity_of_each_projection():
    layer = layers.MultiHeadAttention(1, 1, kernel_initializer="ones", activity_regularizer="l1")
    layer(np.ones((2, 5, 2)), np.ones((2, 5, 2)))
    assert sum(map(float, layer.losses)) == pytest.approx(0.5)


def test_another_threads_call_leaves_the_added_losses():
    layer = layers.Identity(activity_regularizer="l1")
    layer(ONE)
    thread = threading.Thread(target=layer, args=(ONE * 5,))
    thread.start()
    thread.join()
    assert list(map(float, layer.losses)) == [pytest.approx(0.01)]


@pytest.mark.parametrize(
    ("name", "value"),
    [("forward", layers.Dense(1)), ("params", {"units": 3}), ("inference", True)],
)
def test_an_attribute_that_the_library_uses_is_refused(name, value):
    class Own(layers.Identity):
        def __init__(self):
            super().__init__()
            setattr(self, name, value)

    with pytest.raises(AttributeError, match=f"attribute called {name}.*Rename it"):
        Own()(ONE)


def test_a_model_may_have_methods_called_train_and_inference(tmp_path):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1, kernel_initializer="zeros")

        def call(self, x):
            return self.dense(x)

        def train(self, x, y):
            self.compile("sgd", "mse")
            self.fit(x, y, verbose=0)

        def inference(self, x):
            return self.predict(x, verbose=0)

    model = Own()
    model.train(ONE, ONE)
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras", {"Own": Own})
    assert loaded.inference(ONE).item() == model.inference(ONE).item() == pytest.approx(0.04)
