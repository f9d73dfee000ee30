"""A layer is what its attributes say now."""

import copy
import pickle

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers
from tests.keras.harness import leaves, normal, with_fixed_weights
from tests.support import assert_close

# A layer, its arguments, and a new value for some of its settings.
EDITS = [
    ("Dense", {"units": 2}, {"activation": "tanh", "kernel_regularizer": "l1"}),
    ("Dense", {"units": 2, "bias_regularizer": "l1"}, {"bias_regularizer": None}),
    ("Dense", {"units": 2}, {"activity_regularizer": "l2"}),
    ("Conv1D", {"filters": 2, "kernel_size": 2}, {"strides": 2, "padding": "same"}),
    ("Conv1D", {"filters": 2, "kernel_size": 2}, {"data_format": "channels_first"}),
    ("Conv1DTranspose", {"filters": 2, "kernel_size": 2, "strides": 2}, {"output_padding": 1}),
    ("SeparableConv1D", {"filters": 2, "kernel_size": 2}, {"pointwise_regularizer": "l2"}),
    ("MaxPooling1D", {"strides": 2}, {"pool_size": 3}),
    ("GlobalAveragePooling1D", {}, {"keepdims": True}),
    ("ZeroPadding1D", {}, {"padding": (2, 0)}),
    ("Cropping1D", {}, {"cropping": (0, 1)}),
    ("UpSampling1D", {}, {"size": 3}),
    ("Reshape", {"target_shape": (16,)}, {"target_shape": [2, 8]}),
    ("Dropout", {"rate": 0.0}, {"rate": 0.5, "seed": 3}),
    ("BatchNormalization", {}, {"momentum": 0.5, "epsilon": 1.0, "gamma_regularizer": "l2"}),
    ("GroupNormalization", {"groups": 1}, {"groups": 2}),
    ("LeakyReLU", {}, {"negative_slope": 0.7}),
    ("ReLU", {}, {"max_value": 0.5}),
    ("Softmax", {}, {"axis": 1}),
    ("Rescaling", {"scale": 2}, {"scale": 3, "offset": 1}),
    ("GRU", {"units": 2}, {"return_sequences": True, "recurrent_regularizer": "l1"}),
    ("LSTM", {"units": 2}, {"go_backwards": True, "recurrent_activation": "hard_sigmoid"}),
]
X = normal(3, 4, 4)


def model_of(layer):
    return with_fixed_weights(keras.Sequential([keras.Input((4, 4)), layer]))


def behaviour(model):
    """The outputs, the penalties, and the weights after a call in training."""
    outputs = leaves(model(X, training=True))
    return [*map(np.asarray, outputs), sum(map(float, model.losses)), *model.get_weights()]


def assert_alike(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b)


@pytest.mark.parametrize(("name", "arguments", "edits"), EDITS)
def test_an_edit_gives_the_layer_that_is_made_so(name, arguments, edits, tmp_path):
    kind = getattr(layers, name)
    expected = behaviour(model_of(kind(**arguments | edits)))
    model = model_of(kind(**arguments))
    for setting, value in edits.items():
        setattr(model.layers[0], setting, value)
    model.save(tmp_path / "m.keras")
    others = [
        keras.models.load_model(tmp_path / "m.keras"),
        pickle.loads(pickle.dumps(model)),
        with_fixed_weights(keras.models.clone_model(model)),
        model_of(kind.from_config(model.layers[0].get_config())),
    ]
    for each in (model, *others):
        assert_alike(behaviour(each), expected)


def test_an_edit_between_batches_takes_effect(device):
    def losses(eagerly):
        model = model_of(layers.BatchNormalization())
        model.add(layers.Dense(4, kernel_initializer="ones"))

        def edit(batch, logs):
            if batch == 3:
                norm, dense = model.layers
                norm.momentum, dense.activation, dense.kernel_regularizer = 0.1, "tanh", "l1"

        model.compile("sgd", "mse", run_eagerly=eagerly)
        callback, x = keras.callbacks.LambdaCallback(on_train_batch_end=edit), normal(12, 4, 4)
        history = model.fit(x, x, 2, shuffle=False, verbose=0, callbacks=[callback]).history
        return [history["loss"], *model.get_weights()]

    found = losses(False)
    rm.set_cuda_active(False)
    assert_alike(found, losses(True))


def test_the_config_shows_edits():
    layer = layers.Conv1D(2, 3, activation="relu", kernel_regularizer="l2")
    layer.activation, layer.kernel_regularizer.l2 = keras.activations.linear, 1
    config = layer.get_config()
    assert (config["activation"], config["kernel_regularizer"].l2) == ("linear", 1)
    assert (config["kernel_size"], config["kernel_initializer"]) == ((3,), "glorot_uniform")
    assert layers.GroupNormalization(2, -1, 0.5).get_config()["epsilon"] == 0.5


def test_the_config_of_ones_own_layer_shows_the_arguments_that_it_kept():
    class Own(layers.Layer):
        def __init__(self, factor, rate, **kwargs):
            super().__init__(**kwargs)
            self.factor, self.rate = factor, layers.Dropout(rate)

    layer = Own(2, 0.5, name="own")
    layer.factor = 3
    assert layer.get_config() == {"factor": 3, "rate": 0.5, "name": "own", "trainable": True}


def test_both_halves_of_a_bidirectional_layer_follow_it():
    layer = layers.Bidirectional(layers.GRU(2))
    layer.return_sequences, layer.backward_layer.activation = True, "relu"
    again = layers.Bidirectional.from_config(layer.get_config())
    found, expected = (behaviour(model_of(each)) for each in (again, layer))
    assert_alike(found, expected)
    assert found[0].shape == (3, 4, 4)
    assert again.forward_layer.name == layer.forward_layer.name


def test_a_bad_edit_is_refused():
    with pytest.raises(ValueError, match="rate must be"):
        layers.Dropout(0.5).rate = 1
    for setting, value in (("filters", 3), ("use_bias", False)):
        layer = model_of(layers.Conv1D(2, 1)).layers[0]
        before = getattr(layer, setting)
        setattr(layer, setting, value)
        with pytest.raises(rm.ShapeError, match=f"since {setting} was set to {value}"):
            layer(X)
        setattr(layer, setting, before)
        assert layer(X).shape == (3, 4, 2)


class Counting(layers.Layer):
    def build(self, input_shape):
        self.count = self.add_weight(initializer="zeros", trainable=False, name="count")
        self.gain = self.add_weight(initializer="ones", name="gain")

    def call(self, x):
        return x * self.gain


def test_the_order_of_weights_never_depends_on_trainable(device, tmp_path):
    inner = rm.Sequential([rm.Dense(4, 4), layers.BatchNormalization(), Counting()])
    inner(X[0])
    model = keras.Sequential([keras.Input((4,)), inner])
    assert [each.name for each in model.weights[-2:]] == ["gain", "count"]
    for each in (inner, model):
        weights = with_fixed_weights(model) and each.get_weights()
        inner.l1.gamma.trainable, inner.l2.count.trainable = False, True
        inner.l0.trainable = False
        assert_alike(each.get_weights(), weights)
        inner.trainable = True
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras", {"Counting": Counting})
    for other in (loaded, copy.deepcopy(model)):
        assert_alike(other.get_weights(), model.get_weights())


def test_a_deep_functional_model_is_pickled_and_copied():
    x = first = keras.Input((2,))
    for _ in range(150):
        x = layers.Add()([x, layers.Dense(2, "tanh")(x) * 0.1])
    model = keras.Model(first, x)
    model.features = x
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_close(other(X[0, :, :2]), model(X[0, :, :2]), 0)
        assert other.output_shape == (None, 2)
        assert other.inputs[0] is not first


class Scattered(keras.Model):
    """Keras has its weights in the order of their sizes."""

    def __init__(self):
        super().__init__()
        self.last, self.odd, self.even = None, [], []
        self.first = keras.Variable(np.ones(1))
        self.second = self.add_weight(shape=(2,))
        for units in (3, 5):
            self.odd.append(layers.Dense(units, use_bias=False))
            self.even.append(layers.Dense(units + 1, use_bias=False))
        later, sooner = (layers.Dense(units, use_bias=False) for units in (8, 7))
        self.pair = {"z": sooner, "a": later}

    def build(self, input_shape):
        self.last = layers.Dense(10, use_bias=False)

    def call(self, x):
        return [each(x) for each in (self.last, *self.odd, *self.even, *self.pair.values())]


def test_weights_come_in_the_order_in_which_a_layer_got_them(tmp_path):
    model = Scattered()
    model.odd.append(layers.Dense(9, use_bias=False))
    model(X)
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras", {"Scattered": Scattered})
    for each in (model, loaded, copy.deepcopy(model), keras.models.clone_model(model)):
        assert [weight.shape[-1] for weight in each.weights] == list(range(1, 11))
        assert [layer.units for layer in each.layers] == list(range(3, 11))


def test_a_functional_model_refuses_a_layer_that_gives_more_than_it_did():
    x, recurrent = keras.Input((4, 4)), layers.GRU(2)
    model = keras.Model(x, layers.Dense(1)(layers.Dense(2)(recurrent(x))))
    recurrent.return_state = True
    with pytest.raises(ValueError, match="gives 2 tensors, but gave 1"):
        model(X)
