"""What Keras's layers and models do beside giving the numbers that test_recorded.py checks."""

import re

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers
from tests.keras.harness import normal
from tests.support import assert_close

ONES = np.ones((8, 6, 5), "float32")


@pytest.fixture(autouse=True)
def fresh_names():
    keras.backend.clear_session(free_memory=False)


def dropped(y):
    return bool((y == 0).any())


class Wrapper(layers.Layer):
    """Its `call` knows nothing of `training`."""

    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, x):
        return self.inner(x)


# Symbolic tensors


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (layers.Conv2D(3, 3, 2), (None, 9, 2), (None, 4, 3)),
        (layers.Conv1DTranspose(2, 3, 2), (None, 4), (None, 2)),
        (layers.GlobalAveragePooling2D(), (None, None, 3), (3,)),
        (layers.Flatten(), (None, 3), (None,)),
        (layers.Reshape((-1, 11)), (None, 2), (None, 11)),
        (layers.Reshape((-1, 2)), (4, 3), (6, 2)),
        (layers.LSTM(3, return_sequences=True), (None, 2), (None, 3)),
        (layers.SimpleRNN(3, "elu"), (None, 2), (3,)),
        (layers.GRU(3, "elu", return_sequences=True), (None, 2), (None, 3)),
        (layers.Lambda(lambda x: x + np.ones((1, 2))), (None, 2), (None, 2)),
        (layers.Lambda(lambda x: np.asarray(x).sum(axis=-1)), (None, 2), (None,)),
    ],
)
def test_unknown_sizes(layer, shape, expected):
    assert layer(keras.Input(shape)).shape == (None, *expected)
    assert layer.compute_output_shape((5, *shape)) == (5, *expected)


def test_an_unknown_size_may_meet_a_known_one():
    assert (keras.Input((None, 2)) + keras.Input((7, 2))).shape == (None, 7, 2)


def test_a_symbolic_tensor_has_no_values():
    x = keras.Input((2,), batch_size=3, dtype="int32")
    assert (x.shape, x.dtype, (x * 2).dtype, (x > 1).dtype) == ((3, 2), "int32", "int32", "bool")
    for read in (np.asarray, float, bool, list, rm.relu):
        with pytest.raises(TypeError, match=r"KerasTensor is symbolic.*keras\.ops"):
            read(x)


def test_build_gets_the_shapes_that_it_names():
    class Two(layers.Layer):
        def build(self, b_shape, a_shape):
            self.seen = a_shape, b_shape

        def call(self, a, b):
            return a + b

    layer = Two()
    layer(keras.Input((None, 1)), b=keras.Input((None, 4)))
    assert layer.seen == ((None, None, 1), (None, None, 4))


# Training flags and masks


def test_training_reaches_inner_layers_unless_a_call_has_fixed_it():
    x = keras.Input((6, 5))
    outputs = [Wrapper(layers.Dropout(0.5))(x, training=flag) for flag in (None, True, False)]
    model = keras.Model(x, outputs)
    assert list(map(dropped, model(ONES))) == [False, True, False]
    assert list(map(dropped, model.predict(ONES, verbose=0))) == [False, True, False]
    assert list(map(dropped, model(ONES, training=True))) == [True, True, False]


def test_fit_trains_a_model_whose_call_has_no_training_and_a_top_level_one():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm = layers.BatchNormalization(momentum=0)

        def call(self, x):
            return self.norm(x)

    for model in (Net(), rm.Sequential([layers.BatchNormalization(momentum=0)])):
        model.compile("sgd", "mse")
        model.fit(3 * ONES, ONES, verbose=0)
        model.evaluate(ONES, ONES, verbose=0)
        assert model.get_weights()[2].tolist() == [3] * 5


def test_a_train_step_of_ones_own():
    class Own(keras.Model):
        def train_step(self, data):
            x, y = data
            assert not dropped(self(x))
            y_pred = self(x, training=True)
            assert dropped(y_pred)
            self.minimize(self.compute_loss(y=y, y_pred=y_pred))
            return self.compute_metrics(x, y, y_pred)

    x = keras.Input((6, 5))
    model = Own(x, layers.Dropout(0.1)(layers.Dense(5)(x)))
    model.compile(keras.optimizers.SGD(0.2), "mse", metrics=["mae"])
    history = model.fit(ONES, ONES, epochs=8, verbose=0).history
    assert history["mae"][-1] < history["mae"][0] / 2


@pytest.mark.parametrize(
    ("layer", "shared"),
    [
        (layers.Dropout(0.25), ()),
        (layers.Dropout(0.25, seed=1), ()),
        (layers.Dropout(0.25, (None, 1, 4, None)), (1,)),
        (layers.SpatialDropout2D(0.25), (1, 2)),
        (layers.SpatialDropout2D(0.25, "channels_first", seed=2), (2, 3)),
    ],
)
def test_dropout(layer, shared):
    first, second = (np.asarray(layer(np.ones((40, 20, 4, 20)), training=True)) for _ in range(2))
    assert_close(np.unique(first), [0, 4 / 3])
    assert abs((first == 0).mean() - 0.25) < 0.05
    assert [axis for axis in range(4) if not np.ptp(first, axis).any()] == list(shared)
    assert (first != second).any()


def test_a_seed_gives_its_masks_whatever_was_drawn_before():
    first, second = (layers.Dropout(0.5, seed=4)(ONES, training=True) for _ in range(2))
    assert_close(first, second, 0)


def test_recurrent_dropout_keeps_one_mask_for_all_steps():
    options = {"use_bias": False, "return_sequences": True, "kernel_initializer": "identity"}
    on_input = layers.SimpleRNN(5, None, dropout=0.5, recurrent_initializer="zeros", **options)
    on_state = layers.SimpleRNN(
        5, None, recurrent_dropout=0.5, recurrent_initializer="identity", **options
    )
    rows = [
        np.asarray(each(ONES[:, :3], training=True)).mT.reshape(-1, 3)
        for each in (on_input, on_state)
    ]
    assert np.unique(rows[0], axis=0).tolist() == [[0, 0, 0], [2, 2, 2]]
    assert np.unique(rows[1], axis=0).tolist() == [[1, 1, 1], [1, 3, 7]]
    assert np.asarray(on_state(ONES[:, :3]))[0, :, 0].tolist() == [1, 2, 3]


def test_attention_drops_its_weights_in_training_alone():
    layer, x = layers.MultiHeadAttention(2, 2, dropout=0.5), normal(2, 3, 4)
    assert_close(layer(x, x), layer(x, x), 0)
    assert np.abs(layer(x, x, training=True) - layer(x, x)).max() > 0.01


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
@pytest.mark.parametrize("unroll", [False, True])
def test_padding_changes_nothing_through_a_stack(kind, unroll):
    first = layers.Bidirectional(kind(3, return_sequences=True, unroll=unroll))
    stack = [layers.Embedding(4, 3, "normal", mask_zero=True), first, layers.Dense(2), kind(2)]
    model = keras.Sequential(stack)
    padded = model.predict(np.array([[0, 0, 1, 2, 3], [1, 0, 2, 3, 0]]), verbose=0)
    assert_close(padded * 100, np.tile(model(np.array([[1, 2, 3]])), (2, 1)) * 100)


@pytest.mark.parametrize("embeds_inside", [False, True])
def test_padding_changes_nothing_in_sentences_of_words(embeds_inside):
    embedding = layers.Embedding(4, 3, "normal", mask_zero=True)
    first = layers.TimeDistributed(embedding) if embeds_inside else embedding
    model = keras.Sequential([first, layers.TimeDistributed(layers.GRU(2)), layers.GRU(2)])
    padded = model(np.array([[[0, 1, 2], [3, 1, 0], [0, 0, 0]]]))
    assert_close(padded * 100, model(np.array([[[1, 2], [3, 1]]])) * 100)


# Structure and weights


def test_sequential_grows_and_shrinks():
    model = keras.Sequential()
    model.add(layers.Dense(4, input_shape=(3,)))
    model.add(layers.Dense(2, name="last"))
    assert (model.input_shape, model.output_shape, model.count_params()) == (
        (None, 3),
        (None, 2),
        26,
    )
    assert model.pop() is not model.get_layer(index=-1)
    assert (model.output_shape, [each.name for each in model.layers]) == ((None, 4), ["dense"])
    later = keras.Sequential([layers.Dense(2)])
    later.build((None, 5))
    assert [(w.path, w.shape) for w in later.weights] == [
        ("dense_1/kernel", (5, 2)),
        ("dense_1/bias", (2,)),
    ]
    assert later.layers[0].output.shape == (None, 2)


def test_an_input_gains_or_loses_a_last_axis_of_one():
    model = keras.Sequential([keras.Input((2, 1)), layers.Flatten()])
    assert model(np.ones((3, 2))).shape == model(np.ones((3, 2, 1, 1))).shape == (3, 2)


def test_a_clone_shares_nothing_and_keeps_what_was_shared():
    x, twice = keras.Input((None, 2)), layers.Dense(2, name="twice")
    inner = keras.Sequential([twice, layers.Bidirectional(layers.GRU(1))])
    model = keras.Model(x, inner(Wrapper(twice)(x)) + 1)
    clone = keras.models.clone_model(model)
    assert [(w.path, w.shape) for w in clone.weights] == [(w.path, w.shape) for w in model.weights]
    assert not set(map(id, clone.iter_models())) & set(map(id, model.iter_models()))
    clone.set_weights(model.get_weights())
    assert_close(clone(normal(2, 3, 2)), model(normal(2, 3, 2)), 0)


def test_variables_and_losses():
    layer = layers.Dense(1, kernel_regularizer=keras.regularizers.L1(1), activity_regularizer="l2")
    layer.build((None, 2))
    layer.kernel.assign([[1], [-2]]).assign_sub(1)
    for _ in range(2):
        layer(np.ones((4, 2)))
    assert_close([float(each) for each in layer.losses], [0.09, 3])
    layer.kernel.trainable = False
    assert [w.name for w in layer.trainable_weights] == ["bias"]
    assert (len(layer.losses), layer.kernel.numpy().tolist()) == (1, [[0], [-3]])


def test_an_embedding_takes_its_table():
    table = normal(4, 2)
    for given in (table, [table]):
        assert_close(layers.Embedding(4, 2, weights=given)(np.array([[3]])), table[None, 3:], 0)


def test_summary():
    x = keras.Input((None, 3), name="x")
    inner = keras.Sequential([layers.BatchNormalization()], name="inner")
    lines = []
    keras.Model(x, inner(layers.LSTM(2)(x) + x[:, 0, :2])).summary(
        print_fn=lines.append, expand_nested=True, show_trainable=True
    )
    assert [re.split(" {2,}", line.strip()) for line in lines if "--" not in line] == [
        ['Model: "functional"'],
        ["Layer (type)", "Output Shape", "Param #", "Connected to", "Trainable"],
        ["x (InputLayer)", "(None, None, 3)", "0", "-", "-"],
        ["lstm (LSTM)", "(None, 2)", "48", "x", "Y"],
        ["inner (Sequential)", "(None, 2)", "8", "lstm, x", "Y"],
        ["batch_normalization (BatchNormalization)", "(None, 2)", "8", "input_layer", "Y"],
        ["Total params: 56 (224.00 B)"],
        ["Trainable params: 52 (208.00 B)"],
        ["Non-trainable params: 4 (16.00 B)"],
    ]


def test_summary_of_a_subclass(capsys):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, x):
            return self.dense(x)

    built, called = Net(), Net()
    built.summary()
    assert re.search(r"dense \(Dense\) +\? +0 \(unbuilt\)", capsys.readouterr().out)
    built.build((None, 3))
    called(normal(4, 3))
    for model in (built, called):
        model.summary()
        assert re.search(r"\(Dense\) +\(None, 2\) +8\n", capsys.readouterr().out)


# Errors


def disconnected():
    a, b = keras.Input((1,)), keras.Input((1,), name="other")
    return keras.Model(a, a + b)


def two_inputs():
    a, b = keras.Input((1,), name="a"), keras.Input((2,), name="b")
    return keras.Model([a, b], a + b)


def second_call(layer, first, second):
    layer(np.ones(first))
    return layer(np.ones(second))


class Forgetful(layers.Layer):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: layers.ConvLSTM2D, r"keras\.layers\.ConvLSTM2D is not supported"),
        (lambda: keras.constraints, r"keras\.constraints is not supported"),
        (lambda: layers.Dense(1, "sparsemax"), "'sparsemax' is not supported"),
        (lambda: layers.Dense(1, kernel_constraint="non_neg"), "not support kernel_constraint"),
        (lambda: layers.Dense(1, activaton=None), "not support an argument called activaton"),
        (lambda: layers.Dense(1, dtype="float16"), "not support dtype='float16'"),
        (lambda: layers.LSTM(1, stateful=True), "not support stateful=True"),
        (lambda: layers.BatchNormalization(synchronized=True), "not support synchronized"),
        (lambda: layers.Conv2D(1, 1, padding="causal"), "Use one of 'valid', 'same'"),
        (lambda: layers.UpSampling2D(interpolation="bicubic"), "not support interpolation"),
        (lambda: layers.MultiHeadAttention(1, 1, attention_axes=(1, 2)), "attention_axes"),
        (lambda: layers.Conv2DTranspose(1, 1, 2, output_padding=2), "less than strides"),
        (lambda: layers.Dropout(1), "rate must be"),
        (lambda: layers.Bidirectional(layers.GRU(1), backward_layer=layers.GRU(1)), "go_backwards"),
        (lambda: keras.Input((1,), sparse=True), "not support sparse"),
        (lambda: keras.Input(3), r"such as \(8,\)"),
        (lambda: two_inputs().compile(steps_per_execution=2), "steps_per_execution"),
        (lambda: two_inputs().summary(line_length=80), "not support line_length"),
        (lambda: two_inputs().get_layer("c"), r"no layer 'c'.*\['a', 'b'\]"),
        (lambda: two_inputs()(ONES), r"takes the arrays \['a', 'b'\], but was given 1"),
        (lambda: two_inputs()({"a": ONES}), r"lack \['b'\]"),
        (
            lambda: two_inputs()([ONES[:, 0, :1], ONES[0]]),
            r"b must have shape \(None, 2\), not \(6, 5\)",
        ),
        (disconnected, "name=other>, which is not among the inputs"),
        (lambda: keras.Model(keras.Input((1,)), ONES), "outputs must be symbolic"),
        (lambda: keras.Sequential([layers.Dense]), r"Write Dense\(...\)"),
        (lambda: keras.Sequential([layers.ReLU(name="a"), layers.ELU(name="a")]), "the name 'a'"),
        (lambda: keras.Sequential([layers.Dense(1)]).count_params(), "has not been built"),
        (lambda: layers.Dense(1).set_weights([ONES]), "has 0 weights.*not been built"),
        (lambda: layers.Dense(1)(keras.Input((None,))), "sizes the weights, so it cannot be None"),
        (lambda: layers.Dense(1)([ONES, ONES]), "takes one tensor"),
        (lambda: layers.Add()(ONES), "takes a list of tensors"),
        (lambda: layers.Conv2D(1, 1)(ONES), r"must be \(batch, height, width, channels\)"),
        (lambda: layers.MaxPooling1D(7)(ONES), r"size \(6,\), which is less than its window"),
        (lambda: second_call(layers.Conv1D(1, 1), (1, 2, 3), (1, 3, 2)), "is 2 but must be 3"),
        (lambda: second_call(layers.LayerNormalization(), (1, 3), (1, 1)), "is 1 but must be 3"),
        (lambda: layers.GroupNormalization(2)(ONES), "5 channels do not divide into 2 groups"),
        (lambda: layers.GRU(2)(ONES, mask=ONES[0]), r"mask must have the shape \(8, 6\)"),
        (lambda: layers.LSTM(5)(ONES, initial_state=ONES[:, 0]), "initial_state of lstm must"),
        (lambda: layers.MultiHeadAttention(1, 1)(ONES, ONES, attention_mask=ONES), r"\(8, 6, 6\)"),
        (lambda: layers.Embedding(3, 1)(np.array([[3]])), "from 0 to 2"),
        (lambda: layers.Lambda(abs, output_shape=(2,))(ONES), "output_shape says"),
        (lambda: type("Flow", (keras.Model,), {"forward": abs}), "Flow defines forward"),
        (lambda: Forgetful()(ONES), r"must call super\(\).__init__"),
    ],
)
def test_errors_say_what_is_wrong(action, words):
    kinds = AttributeError, IndexError, RuntimeError, TypeError, ValueError
    with pytest.raises(kinds, match=words):
        action()


def test_unsupported_arguments_may_be_given_at_their_defaults():
    norm = layers.BatchNormalization(renorm=False, renorm_momentum=0.99, gamma_constraint=None)
    assert norm(ONES).shape == ONES.shape
