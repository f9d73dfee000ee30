"""Integers in Keras's models, and tensors in the place of sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers, ops
from tests.export.support import Of


def through(function, dtype, x):
    """A functional model's output, which `predict` and a direct call agree on."""
    inputs = keras.Input(x.shape[1:], dtype=dtype)
    model = keras.Model(inputs, function(inputs))
    direct = model(x).numpy()
    assert_array_equal(model.predict(x, verbose=0), direct, strict=True)
    return direct


def test_an_input_has_its_type(device):
    x = np.array([[1.7, -1.7]])
    assert_array_equal(through(lambda x: x + 0, "int32", x), np.int32([[1, -1]]), strict=True)
    assert_array_equal(through(lambda x: x + 0, "int8", x), [[1, -1]])
    assert through(lambda x: x + 0, "float16", x).dtype == np.float16
    large = np.int32([[100_000]])
    assert_array_equal(through(lambda x: x * x, None, large), np.float32([[1e10]]), strict=True)
    assert through(lambda x: x * x, "int64", large) == 10**10
    assert through(lambda x: x % 10, "int32", np.int64([[2**40 + 1]])) == (2**40 + 1) % 10


@pytest.mark.parametrize("dtype", [None, "uint8"])
def test_pixels_do_not_wrap_around(dtype):
    black = np.zeros((2, 1), np.uint8)
    assert_array_equal(through(lambda x: (x - 128) / 128, dtype, black), -1)
    assert_array_equal(layers.Lambda(lambda x: (x - 128) / 128)(black), -1)
    assert_array_equal(Of(lambda x: (x - 128) / 128).predict(black, verbose=0), -1)


def test_an_embedding_gets_the_integers_of_an_input_with_no_dtype():
    seen = []

    class Spy(layers.Embedding):
        def call(self, inputs):
            seen.append(inputs.dtype)
            return super().call(inputs)

    keras.Sequential([keras.Input((2,)), Spy(5, 3)]).predict(np.int64([[1, 4]]), verbose=0)
    assert seen[-1] == np.int64


@pytest.mark.parametrize("eagerly", [False, True])
def test_a_model_trains_on_the_last_step_of_each_sequence(device, eagerly):
    class Last(keras.Model):
        def __init__(self):
            super().__init__()
            self.scale = self.add_weight(shape=(), initializer="zeros")

        def call(self, inputs):
            h, times = inputs
            lengths = (times[:, 1] - times[:, 0]) // 60
            return (h * self.scale)[ops.arange(h.shape[0]), lengths - 1]

    h, lengths = np.arange(12.0).reshape(4, 3, 1) / 8, np.array([1, 3, 2, 1])
    times = np.int32([[1_700_000_000, 1_700_000_001 + 60 * n] for n in lengths])
    last, model = h[range(4), lengths - 1], Last()
    model.compile(keras.optimizers.SGD(0.25), "mse", run_eagerly=eagerly)
    losses = model.fit([h, times], last, epochs=4, verbose=0).history["loss"]
    square = np.mean(last**2)
    np.testing.assert_allclose(losses, square * (1 - square / 2) ** np.arange(0, 8, 2), 1e-5)


X = np.arange(6.0).reshape(2, 3)
SIZED = {
    "tile": lambda m, t: m.tile(X, t([2, 1])),
    "tile, mixed": lambda m, t: m.tile(X, [t(2), 1]),
    "reshape": lambda m, t: m.reshape(X, t([3, -1])),
    "reshape, computed": lambda m, t: m.reshape(X, (m.prod(t([2, 3])) // 2, 2)),
    "split": lambda m, t: m.split(X, t(3), axis=1)[1],
    "split, cuts": lambda m, t: m.split(X, m.cumsum(t([1, 1])), axis=1)[1],
    "broadcast_to": lambda m, t: m.broadcast_to(X, t([2, 2, 3])),
    "repeat": lambda m, t: m.repeat(X, t(2), 0),
    "repeat, each": lambda m, t: m.repeat(X, repeats=t([2, 1]), axis=0),
    "zeros": lambda m, t: m.zeros(t([2, 1])),
    "full": lambda m, t: m.full(t(3), t(2.5)),
    "pad": lambda m, t: m.pad(X, t([[1, 0], [0, 2]]), constant_values=t(7.0)),
    "roll": lambda m, t: m.roll(X, t(1), 1),
    "arange": lambda m, t: m.arange(t(1), t(7), t(2)),
    "linspace": lambda m, t: m.linspace(t(0.0), t(1.0), t(3)),
    "eye": lambda m, t: m.eye(t(2), t(3), t(1)),
    "tril": lambda m, t: m.tril(X, t(-1)),
}


@pytest.mark.filterwarnings("ignore::renom_like.CaptureWarning")
@pytest.mark.parametrize("function", SIZED.values(), ids=SIZED)
def test_a_tensor_stands_for_sizes(function):
    wanted = function(np, np.array)
    assert_array_equal(function(ops, ops.array), wanted)
    traced = Of(lambda x: x + function(ops, ops.array)[None]).predict_on_batch(np.zeros((1, 1)))
    assert_array_equal(traced[0], wanted)


@pytest.mark.filterwarnings("ignore::renom_like.CaptureWarning")
def test_sizes_that_follow_the_data_are_read_for_each_batch(device):
    def total(x):
        return ops.sum(ops.tile(x, ops.stack([1, ops.max(x)])), axis=1)

    x = np.int32([[1], [2], [2], [3], [1]])
    assert_array_equal(Of(total).predict(x, batch_size=1, verbose=0), x[:, 0] ** 2)


def test_sizes_as_tensors_elsewhere(tmp_path):
    sizes = ops.array([3, 2])
    assert rm.Node(X).reshape(sizes).shape == keras.random.normal(sizes).shape == (3, 2)
    assert ops.one_hot([1], sizes[0]).shape == (1, 3)
    assert_array_equal(ops.slice(X, ops.array([0, 1]), sizes - 1), X[:2, 1:2])
    inputs = keras.Input((3,))
    keras.Model(inputs, ops.tile(inputs, sizes - [2, 0])).save(tmp_path / "model.keras")
    assert_array_equal(keras.models.load_model(tmp_path / "model.keras")(X), np.tile(X, (1, 2)))
    with pytest.raises(TypeError, match="must be a number"):
        ops.linspace(0, rm.Variable(np.array(1.0)), 3)
