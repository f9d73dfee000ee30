"""Whole models through `export_onnx`, run by ONNX Runtime at other batch sizes."""

import numpy as np
import onnx
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers
from tests.export.support import Of, check_export, outputs_of
from tests.support import assert_close, normal


def like(*shape):
    return lambda n: normal(n, *shape)


def stirred(model, x):
    """Biases, gains and running statistics that are far from those at the start."""
    model.predict_on_batch(x)
    weights = model.get_weights()
    model.set_weights(
        [0.5 + np.abs(normal(*w.shape)) / 2 if w.size in w.shape else w for w in weights]
    )
    return model


def tokens(n):
    """Zeros, for a mask, at the start, in the middle, at the end, and all through."""
    x = np.random.randint(1, 9, (n, 5))
    for row, gap in zip(x[1:], (slice(3, 5), slice(2), slice(1, 3), slice(5)), strict=False):
        row[gap] = 0
    return x


def kinds_in(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def described(ports):
    return [(each.name, each.type, each.shape) for each in ports]


def test_a_dense_net_is_plain_onnx_with_no_dropout(device, tmp_path):
    model = rm.Sequential([rm.Flatten(), rm.Dense(5), rm.Relu(), rm.Dropout(0.5), rm.Dense(3)])
    session = check_export(stirred(model, normal(2, 2, 2)), like(2, 2), tmp_path)
    assert described(session.get_inputs()) == [("input", "tensor(float)", ["batch", 2, 2])]
    assert described(session.get_outputs()) == [("output", "tensor(float)", ["batch", 3])]
    assert kinds_in(tmp_path) == ["Reshape", "Gemm", "Relu", "Gemm", "Identity"]
    assert outputs_of(session, normal(0, 2, 2))[0].shape == (0, 3)
    assert not model.inference
    names = {each.name for each in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert {"l1.w", "l1.b", "l4.w", "l4.b"} < names


IMAGE = 4, 7, 6
STACKS = {
    "uneven": (IMAGE, lambda: [rm.Conv2d(3, (2, 3), [(0, 2), (1, 0)], (2, 1), (1, 2))]),
    "grouped": (IMAGE, lambda: [rm.GroupConv2d(6, 3, 1, groups=2), rm.GroupConv2d(6, groups=6)]),
    "transposed": (IMAGE, lambda: [rm.Deconv2d(4, (3, 2), [(2, 0), 1], 2, (1, 2), groups=2)]),
    "lines": ((3, 9), lambda: [rm.ConvNd(2, 3, 1, 2), rm.MaxPoolNd(2), rm.DeconvNd(3, 2, 0, 2)]),
    "volumes": ((2, 4, 5, 4), lambda: [rm.Conv3d(3, 2), rm.AveragePool3d(2, 1), rm.DeconvNd(2)]),
    "ceil_mode": (
        IMAGE,
        lambda: [rm.MaxPool2d(2, 0, 2, ceil_mode=True), rm.AveragePool2d(3, 1, 2, ceil_mode=True)],
    ),
    "batch_norm": (
        IMAGE,
        lambda: [rm.Conv2d(3), rm.BatchNormalize(mode="feature"), rm.BatchNormalize()],
    ),
    "others": (
        IMAGE,
        lambda: [
            rm.GroupNormalize(None, 0.1, None, 2),
            rm.Lrn(3),
            rm.L2Norm(),
            rm.LayerNormalize(),
        ],
    ),
    "vectors": (
        (4,),
        lambda: [rm.WeightNormalize(6), rm.BatchNormalize(), rm.Maxout(3), rm.Softmax()],
    ),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_of_layers(name, tmp_path):
    shape, stack = STACKS[name]
    model = stirred(rm.Sequential(stack()), normal(2, *shape))
    check_export(model, like(*shape), tmp_path, example=shape[0])


def test_unpooling(tmp_path):
    def there_and_back(x):
        largest, average = rm.max_pool2d(x, 3, 2, 1), rm.average_pool2d(x, 2, 2)
        return rm.MaxUnPool2d()(largest * 2, largest), rm.AverageUnPool2d()(average, average)

    check_export(Of(there_and_back), like(*IMAGE), tmp_path)


@pytest.mark.parametrize("name", ["ResNet18", pytest.param("ResNet50", marks=pytest.mark.full)])
def test_a_resnet(name, tmp_path):
    check_export(getattr(rm.models, name)(5), like(3, 32, 32), tmp_path, 3, sizes=[2])
    plain = {"Conv", "BatchNormalization", "Relu", "Add", "MaxPool", "ReduceMean", "Gemm"}
    assert set(kinds_in(tmp_path)) == {*plain, "Identity"}


class Recurrent(rm.Model):
    def __init__(self):
        self.embedding = rm.Embedding(3, 9)
        self.lstm, self.gru = rm.Lstm(4, input_size=3), rm.Gru(2, input_size=4)

    def forward(self, words, lengths):
        x, outputs = self.embedding(words), {}
        for name, reverse in ("forwards", False), ("backwards", True):
            settings = {"lengths": lengths, "reverse": reverse}
            h = rm.lstm_sequence(x, *self.lstm.params.values(), return_sequences=True, **settings)
            outputs[name] = rm.gru_sequence(h, *self.gru.params.values(), **settings)
        return outputs | {"words": h}


@pytest.mark.parametrize("as_dict", [False, True])
def test_sequences_with_lengths_in_both_directions(as_dict, tmp_path):
    def inputs(n):
        x = {"words": tokens(n).astype(np.int32), "lengths": np.array([4, 0, 5, 1, 2, 3][:n])}
        return x if as_dict else list(x.values())

    session = check_export(Recurrent(), inputs, tmp_path, example=5)
    assert described(session.get_inputs()) == [
        ("words", "tensor(int32)", ["batch", 5]),
        ("lengths", "tensor(int64)", ["batch"]),
    ]
    assert [each.name for each in session.get_outputs()] == ["forwards", "backwards", "words_1"]


@pytest.mark.parametrize("kind", [rm.Lstm, rm.PeepholeLstm, rm.Gru])
def test_a_loop_over_steps_holds_its_weights_once(kind, tmp_path):
    model = Of(lambda cell, x: [cell(x[:, t]) for t in range(4)][-1], kind(5))
    check_export(model, like(4, 3), tmp_path, example=4)
    held = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert sum(len(each.dims) == 2 for each in held) == len(model.get_weights())


def attention(projection, x):
    batch, steps, width = x.shape
    heads = projection(x.reshape(batch * steps, width)).reshape(batch, steps, 3, 2, 2)
    q, k, v = heads.transpose(2, 0, 3, 1, 4).reshape(3, batch * 2, steps, 2)
    scores = rm.where(np.tri(steps, dtype=bool), q @ k.transpose(0, 2, 1) / 2**0.5, -np.inf)
    y = (rm.softmax(scores, -1) @ v).reshape(batch, 2, steps, 2)
    return x + y.transpose(0, 2, 1, 3).reshape(batch, steps, width)


@pytest.mark.parametrize("example", [1, 2, 3, 4])
def test_attention_with_an_example_as_long_as_another_axis(example, tmp_path):
    check_export(Of(attention, rm.Dense(12)), like(3, 4), tmp_path, example)


USES_OF_THE_BATCH_SIZE = {
    "zeros": lambda x: rm.concat(x, np.ones((len(x), 2)) * [1, 2]),
    "positions": lambda x: x[np.arange(len(x)), np.ones(len(x), int)],
    "factors": lambda x: x / len(x) + x * len(x) ** -0.5 + (len(x) - 1),
    "slices": lambda x: rm.concat(x, 2 * x, axis=0)[len(x) :] + x[len(x) - 1] + x[::-1],
    "pairs": lambda x: (x[:, None] - x[None]).reshape(len(x) ** 2, 3).reshape(len(x), -1) + 1,
    "statistics": lambda x: x + rm.mean(x, axis=0) * rm.amax(x),
    "halves": lambda x: rm.split(rm.concat(x, x * x, axis=0), 2)[1],
}


@pytest.mark.parametrize("name", USES_OF_THE_BATCH_SIZE)
def test_what_follows_the_batch_size_is_not_frozen(name, tmp_path):
    check_export(Of(USES_OF_THE_BATCH_SIZE[name]), like(3), tmp_path, 3, sizes=(1, 2, 3, 40))


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float64"])
def test_the_file_computes_in_float32(precision, tmp_path):
    rm.config.precision = precision
    model = rm.Sequential([rm.Conv2d(2), rm.BatchNormalize(), rm.Flatten(), rm.Dense(3)])
    tolerance = 1e-5 if precision == "float64" else 3e-2
    check_export(stirred(model, normal(2, *IMAGE)), like(*IMAGE), tmp_path, tolerance=tolerance)


def test_bytes_stay_bytes_and_large_integers_stay_exact(tmp_path):
    pixels = lambda n: np.random.randint(1, 256, (n, 3), np.uint8)
    check_export(Of(lambda x: x / 255), pixels, tmp_path)
    large = lambda n: np.tile([2**40, 2**40 + 1], (n, 1))
    session = check_export(Of(lambda x: x == 2**40), large, tmp_path)
    assert outputs_of(session, large(1))[0].tolist() == [[True, False]]


def test_small_values_keep_their_digits(tmp_path):
    x = np.float32([[-1e-9, 1e-7, -1e-4, 0.049, -0.051]])
    session = check_export(
        Of(lambda x: [keras.ops.expm1(x), keras.ops.log1p(x)]), like(5), tmp_path, sizes=()
    )
    np.testing.assert_allclose(outputs_of(session, x), [np.expm1(x), np.log1p(x)], rtol=1e-5)


def test_a_keras_residual_net(tmp_path):
    image = keras.Input((6, 6, 3), name="image")
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(image))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D()(x - 9))
    x = layers.Add()([x, layers.SeparableConv2D(4, 2, padding="same", activation="gelu")(x)])
    x = layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x))
    heads = [layers.Dense(2, "softmax", name="kind")(x), layers.Dense(1, name="size")(x)]
    model = stirred(keras.Model(image, heads), normal(2, 6, 6, 3))
    session = check_export(model, like(6, 6, 3), tmp_path, example=3)
    names = [each.name for each in session.get_inputs() + session.get_outputs()]
    assert names == ["image", "kind", "size"]


def test_zeros_that_pad_an_image_can_win_a_pooling(tmp_path):
    first = {"data_format": "channels_first"}
    model = keras.Sequential([layers.ZeroPadding2D(**first), layers.MaxPooling2D(2, **first)])
    check_export(model, like(*IMAGE), tmp_path)


def test_keras_masks_reach_recurrent_layers_and_attention(tmp_path):
    words = keras.Input((5,), dtype="int64")
    x = layers.Embedding(9, 4, mask_zero=True)(words)
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
    x = layers.GRU(4, return_sequences=True, go_backwards=True)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    model = keras.Model(words, {"steps": x, "last": layers.SimpleRNN(3)(x)})
    check_export(stirred(model, tokens(2)), tokens, tmp_path, example=5, tolerance=1e-4)


def test_an_overridden_predict_step_is_what_is_exported(tmp_path):
    class Doubling(rm.Sequential):
        def predict_step(self, data):
            return 2 * super().predict_step(data)

    model, x = Doubling([rm.Dense(2)]), normal(2, 3)
    assert_close(outputs_of(check_export(model, like(3), tmp_path), x)[0], 2 * model(x))


def test_nested_outputs_are_named_by_their_paths(tmp_path):
    model = Of(lambda x: {"b": [x + 1, x[:, :2]], "a": {"c": x * 3}, "d": x})
    session = check_export(model, like(3), tmp_path)
    assert [each.name for each in session.get_outputs()] == ["b/0", "b/1", "a/c", "d"]
