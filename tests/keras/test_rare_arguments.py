"""Forms of arguments, and members, that Keras has and few scripts use."""

import numpy as np
import pytest

from renom_like import keras
from renom_like.keras import ops

X = np.arange(6, dtype="float32").reshape(2, 3)
HALVES = X.astype("float16")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: ops.softmax(X, axis=None), np.exp(X) / np.exp(X).sum()),
        (lambda: ops.log_softmax(X, axis=None), X - np.log(np.exp(X).sum())),
        (lambda: ops.concatenate([X, X[0]], axis=None), np.concatenate([X, X[0]], axis=None)),
        (lambda: ops.max(X[:0], axis=0, initial=7), np.full(3, 7, "float32")),
        (lambda: ops.min(X, axis=1, initial=1), X.min(axis=1, initial=1)),
        (lambda: ops.arange(np.array(3)), np.arange(3, dtype="int32")),
        (lambda: ops.repeat(X, np.array(2)), X.repeat(2)),
        (lambda: ops.slice(X, [0, -2], [1, -1]), X[:1, -2:]),
        (lambda: ops.add(HALVES, 1), HALVES + 1),
        (lambda: keras.random.randint((2,), ops.array(4), ops.array(5)), np.full(2, 4, "int32")),
    ],
)
def test_an_op_has_numpys_values_and_type(make, expected):
    np.testing.assert_allclose(make().as_ndarray(), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.tensordot(X, X, [[0, 1], [0]]), "as many axes"),
        (lambda: ops.moveaxis(X, [0, 1], [1]), "equally long"),
        (lambda: ops.slice(X, [0], [1]), "takes 2 starts"),
        (lambda: ops.eye(2, k=1.5), "k must be a whole number"),
        (lambda: keras.optimizers.SGD().apply([X], []), "1 gradients for 0 variables"),
        (lambda: keras.optimizers.SGD().apply([None], [keras.Variable(X)]), "No gradients"),
        (lambda: keras.metrics.Mean().stateless_result, "not supported"),
    ],
)
def test_an_error_names_its_cause(make, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        make()


@pytest.mark.parametrize("read", [lambda v: v.value, ops.convert_to_tensor, ops.array])
def test_a_tensor_of_a_variable_keeps_its_values_and_its_gradient(read):
    variable = keras.Variable(X, aggregation="mean")
    np.testing.assert_array_equal(ops.sum(read(variable) * X).grad().get(variable), X)
    before = read(variable)
    variable.assign(-X)
    np.testing.assert_array_equal(before.as_ndarray(), X)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_uniform_draws_stay_below_1(dtype):
    values = keras.random.uniform((20000,), dtype=dtype, seed=1).as_ndarray().astype(float)
    assert 0.99 < values.max() < 1


def test_a_config_has_the_names_and_the_defaults():
    assert keras.metrics.Mean().get_config()["name"] == "mean"
    assert keras.losses.Hinge().get_config()["name"] == "hinge"
    config = keras.optimizers.SGD(clipvalue=2).get_config()
    assert (config["clipvalue"], config["clipnorm"], config["weight_decay"]) == (2, None, None)
    assert keras.optimizers.SGD.from_config(config).get_config() == config
    assert keras.initializers.Constant(3).clone()((1,)) == [3]


def test_a_rate_is_changed_in_place_and_an_update_is_counted():
    optimizer, variable = keras.optimizers.SGD(0.75), keras.Variable(X)
    optimizer.learning_rate.assign_sub(0.25)
    assert optimizer.apply([X], [variable]) == 1
    np.testing.assert_array_equal(variable.numpy(), X / 2)


def test_a_metrics_variable_is_read_as_it_is_now():
    state = keras.metrics.Mean().add_variable((), "ones", aggregation="sum")
    before = state.value, ops.convert_to_tensor(state)
    state.assign(3)
    assert [*map(float, before), float(state.value)] == [1, 1, 3]


def test_zero_padding_keeps_integers(device):
    padded = keras.layers.ZeroPadding1D(1)(ops.array([[[2**24 + 1]]]))
    expected = np.array([[[0], [2**24 + 1], [0]]], "int32")
    np.testing.assert_array_equal(padded.as_ndarray(), expected, strict=True)


@pytest.mark.parametrize(
    ("base", "hook", "args"),
    [
        (keras.layers.Conv2D, "convolution_op", (1, 1)),
        (keras.layers.LSTM, "get_initial_state", (1,)),
        (keras.layers.MultiHeadAttention, "_compute_attention", (1, 1)),
        (keras.layers.Add, "_merge_function", ()),
        (keras.optimizers.Adam, "update_step", ()),
        (keras.optimizers.SGD, "apply_gradients", ()),
    ],
)
def test_an_override_that_would_never_be_called_is_refused(base, hook, args):
    with pytest.raises(NotImplementedError, match="not supported"):
        type("Mine", (base,), {hook: lambda self, *args: None})(*args)


def test_a_layer_with_its_own_call_may_use_the_name_of_a_hook():
    class Doubling(keras.layers.Add):
        def _merge_function(self, inputs):
            return 2 * inputs[0]

        def call(self, inputs):
            return self._merge_function(inputs)

    np.testing.assert_array_equal(Doubling()([X]).as_ndarray(), 2 * X)


def test_logs_are_computed_from_other_logs_and_monitored():
    class Scored(keras.Sequential):
        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            logs = super().compute_metrics(x, y, y_pred, sample_weight)
            return logs | {"rmse": logs["mse"] ** 0.5, "gain": 1 - logs["mae"] / logs["mse"]}

    class ByGain(keras.callbacks.EarlyStopping):
        def get_monitor_value(self, logs):
            return -logs["gain"]

    model, stopping = Scored([keras.layers.Dense(3)]), ByGain()
    model.compile("sgd", "mse", metrics=["mse", "mae"])
    logs = model.fit(X, X, batch_size=1, verbose=0, callbacks=[stopping]).history
    assert logs["rmse"] == pytest.approx(np.sqrt(logs["mse"]))
    assert stopping.best == pytest.approx(logs["mae"][0] / logs["mse"][0] - 1)
