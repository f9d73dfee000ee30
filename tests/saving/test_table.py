"""Every built-in class and function that a model can hold is saved, and gives the same bits."""

import numpy as np
import pytest

import renom_like as rm
from renom_like._registry import BUILT_IN
from renom_like.saving._values import built_in_functions
from renom_like.utility import initializer
from tests.saving.support import reloaded, same_bits, same_weights, trains_alike
from tests.support import normal

FLAT, LINE, IMAGE, VOLUME = (4, 6), (4, 3, 5), (4, 4, 5, 5), (4, 2, 4, 4, 4)
ACTIVATIONS = "Relu Sigmoid Tanh Relu6 Hard_Tanh HardSigmoid Selu Softplus Softsign Mish"
FUNCTIONS_OF_1_1 = ["average_unpoolnd", "max_unpoolnd"]
UNPOOLINGS = ["MaxUnPool2d", "MaxUnPoolNd", "AverageUnPool2d", "AverageUnPoolNd"]

# A row is a class's name, arguments that differ from its defaults, and the shape of an input.
LAYERS = [
    *((name, (), FLAT) for name in ACTIVATIONS.split()),
    *((name, (0.3,), FLAT) for name in ("LeakyRelu", "Elu", "Swish", "Dropout")),
    *((name, (3,), FLAT) for name in ("Dense", "Lstm", "PeepholeLstm", "Gru", "Maxout")),
    *((name, (2, 1, 2), IMAGE) for name in ("MaxPool2d", "AveragePool2d")),
    *((name, (2, 1, 2), LINE) for name in ("MaxPoolNd", "AveragePoolNd")),
    *((name, (2, 1, 2), VOLUME) for name in ("MaxPool3d", "AveragePool3d")),
    *((name, (2,), LINE) for name in ("Softmax", "LogSoftmax", "ChainedLSTM")),
    *((name, (3, (2, 3), 1, 2), IMAGE) for name in ("Conv2d", "Deconv2d")),
    *((name, (3, 2, 1, 2), LINE) for name in ("ConvNd", "DeconvNd")),
    *((name, (), IMAGE) for name in [*UNPOOLINGS, "Flatten"]),
    ("Dense", (3, 6, True), FLAT),
    ("Conv3d", (3, 2), VOLUME),
    ("GroupConv2d", (6, 2, 0, 1, 2, 2), IMAGE),
    ("WeightNormalize", (3, 0.5), FLAT),
    ("LayerNormalize", (0.5, 2.0), IMAGE),
    ("GroupNormalize", (None, 0.1, None, 2), IMAGE),
    ("L2Norm", (3,), IMAGE),
    ("BatchNormalize", (None, 0.5, "feature", 0.1), IMAGE),
    ("BatchNormalize", (None, 0.5), IMAGE),
    ("SpatialDropout", (0.3,), IMAGE),
    ("Lrn", (3, 1, 0.5, 0.5), IMAGE),
    ("Embedding", (3, 7), (4, 2)),
    ("RoiPool2d", (2, 3, 0.5), IMAGE),
]
LOSSES = [
    *((name, ()) for name in ("SoftmaxCrossEntropy", "SigmoidCrossEntropy", "CrossEntropy")),
    ("MeanSquaredError", ()),
    ("ClippedMeanSquaredError", (0.1,)),
    ("SmoothedL1", (0.2,)),
]
METRICS = [
    *((name, ()) for name in ("MeanSquaredError", "MeanAbsoluteError", "CategoricalAccuracy")),
    *((name, (0.3,)) for name in ("Precision", "Recall")),
    *((f"{kind}TopKCategoricalAccuracy", (2,)) for kind in ("", "Sparse")),
    ("SparseCategoricalAccuracy", ()),
    ("BinaryAccuracy", ("mine",)),
    ("AUC", (7, "PR")),
]
INITIALIZERS = [
    *((name, (2.0,)) for name in ("GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform")),
    *((name, (0.5, 2.0, 3.0)) for name in ("Gaussian", "Uniform")),
    *((name, (0.5,)) for name in ("Constant", "Orthogonal")),
]
SCHEDULES = [
    *((name, (0.1, 2, 0.5)) for name in ("ExponentialDecay", "InverseTimeDecay", "CosineDecay")),
    ("PiecewiseConstantDecay", (np.array([1, 2]), (0.1, 0.05, 0.01))),
    ("PolynomialDecay", (0.1, 5, 0.01, 2.0)),
    ("CosineDecayRestarts", (0.1, 2)),
]
OPTIMIZERS = [
    *((name, (0.05, 0.7)) for name in ("Sgd", "ClampedSgd", "Adagrad", "Rmsprop", "Adamax")),
    *((name, (0.05, 0.7, 0.6)) for name in ("Adam", "AdamW")),
    ("Adadelta", (0.8, 0.01)),
]

# The names in files of version 1. None of them may ever go, or come to mean something else.
CLASSES_OF_VERSION_1 = """
    AveragePool2d AveragePool3d AveragePoolNd AverageUnPool2d AverageUnPoolNd BatchNormalize
    ChainedLSTM Conv2d Conv3d ConvNd Deconv2d DeconvNd Dense Dropout Elu Embedding Flatten
    GroupConv2d GroupNormalize Gru HardSigmoid Hard_Tanh L2Norm LayerNormalize LeakyRelu LogSoftmax
    Lrn Lstm MaxPool2d MaxPool3d MaxPoolNd MaxUnPool2d MaxUnPoolNd Maxout Mish PeepholeLstm Relu
    Relu6 RoiPool2d Selu Sigmoid Softmax Softplus Softsign SpatialDropout Swish Tanh WeightNormalize
    Model Sequential Parametrized ClippedMeanSquaredError CrossEntropy MeanSquaredError
    SigmoidCrossEntropy SmoothedL1 SoftmaxCrossEntropy Constant Gaussian GlorotNormal GlorotUniform
    HeNormal HeUniform Orthogonal Uniform CosineDecay CosineDecayRestarts ExponentialDecay
    InverseTimeDecay PiecewiseConstantDecay PolynomialDecay Adadelta Adagrad Adam AdamW Adamax
    ClampedSgd Rmsprop Sgd _KerasAdam _KerasRmsprop metrics.AUC metrics.AnyAccuracy
    metrics.BinaryAccuracy metrics.CategoricalAccuracy metrics.Mean metrics.MeanAbsoluteError
    metrics.MeanSquaredError metrics.Precision metrics.Recall metrics.SparseCategoricalAccuracy
    metrics.SparseTopKCategoricalAccuracy metrics.TopKCategoricalAccuracy
    ResNet18 ResNet34 ResNet50 resnet.BasicBlock resnet.Bottleneck resnet.Correlation2d
"""
FUNCTIONS_OF_VERSION_1 = """
    amax amin average_pool2d average_poolnd clipped_mean_squared_error concat conv2d cross_entropy
    deconv2d dot dropout elu embedding exp flatten group_normalize gru_sequence hard_sigmoid
    hard_tanh l2_norm leaky_relu log log_softmax lrn lstm_sequence matmul max_pool2d max_poolnd
    maxout mean mean_squared_error mish pool_base relu relu6 reshape roi_pool2d selu sigmoid
    sigmoid_cross_entropy smoothed_l1 softmax softmax_cross_entropy softplus softsign
    spatial_dropout split sqrt square sum swish tanh transpose where
"""


def rows(table):
    return pytest.mark.parametrize("row", table, ids=lambda row: row[0])


def test_the_names_that_files_may_hold_are_pinned():
    # A class that only serves as a base of others is in no file.
    bases = {base for kind in BUILT_IN.values() for base in kind.__mro__[1:]}
    pinned = set(CLASSES_OF_VERSION_1.split())
    assert pinned <= set(BUILT_IN)
    leaves = {key for key, kind in BUILT_IN.items() if kind not in bases}
    assert {key for key in leaves if not key.startswith("keras.")} <= pinned  # see tests/keras
    assert set(built_in_functions()) == {*FUNCTIONS_OF_VERSION_1.split(), *FUNCTIONS_OF_1_1}


def test_every_public_class_has_a_row():
    bases = {"Parametrized", "Metric", "Initializer", "LearningRateSchedule", "Optimizer"}
    for module, table in [
        (rm.layers, LAYERS + LOSSES),
        (rm.metrics, [*METRICS, ("Mean",)]),  # that one is in the test of a GAN
        (initializer, INITIALIZERS),
        (rm.schedules, SCHEDULES),
        (rm.optimizer, OPTIMIZERS),
    ]:
        public = {n for n in module.__all__ if n[0].isupper() and n[:6] != "BATCH_"}
        assert public - bases == {row[0] for row in table}


class Around(rm.Model):
    """Gives a layer the second argument that it needs."""

    def __init__(self, layer):
        self.layer = layer

    def forward(self, x):
        name = type(self.layer).__name__
        if name == "RoiPool2d":
            return self.layer(x, np.array([[0, 0, 0, 6, 8], [1, 2, 2, 8, 8]] * 2))
        pooled = (rm.max_pool2d if "Max" in name else rm.average_pool2d)(x, 2)
        return self.layer(pooled, pooled)


def around(name, arguments):
    layer = getattr(rm, name)(*arguments)
    layer = Around(layer) if name in (*UNPOOLINGS, "RoiPool2d") else layer
    return rm.Sequential([layer, rm.Flatten(), rm.Dense(2)])


@rows(LAYERS)
def test_a_layer(row, tmp_path):
    name, arguments, shape = row
    x = np.random.randint(7, size=shape) if name == "Embedding" else normal(*shape)
    model, y = around(name, arguments), normal(4, 2)
    model.compile(rm.Adam(), "mse")
    model.train_on_batch(x, y)
    expected = model.predict(x, verbose=0)
    for file in (tmp_path / "weights.h5", tmp_path / "weights.safetensors"):
        model.save_weights(file)
        fresh = around(name, arguments)
        fresh.load_weights(file)
        same_weights(fresh, model)
        same_bits([fresh.predict(x, verbose=0)], [expected])
    loaded = reloaded(model, tmp_path, Around)
    same_bits([loaded.predict(x, verbose=0)], [expected])
    trains_alike(model, loaded, x, y)


def test_every_function(tmp_path):
    functions = [getattr(rm, name) for name in FUNCTIONS_OF_VERSION_1.split()]
    model = rm.Sequential()
    model.functions = functions
    assert reloaded(model, tmp_path).functions == functions


def check_compiled(folder, optimizer="sgd", loss="mse", metrics=None, sparse=False):
    model = rm.Sequential([rm.Dense(3), rm.softmax, rm.square])
    x, labels = normal(8, 5), np.arange(8) % 3
    y = labels if sparse else np.eye(3)[labels]
    model.compile(optimizer, loss, metrics=metrics)
    for _ in range(2):
        model.train_on_batch(x, y)
    trains_alike(model, reloaded(model, folder), x, y)


@rows(LOSSES)
def test_a_loss(row, tmp_path):
    check_compiled(tmp_path, loss=getattr(rm, row[0])(*row[1]))


@pytest.mark.parametrize("loss", ["mae", "categorical_crossentropy", rm.mse, rm.smoothed_l1])
def test_a_loss_by_name_or_as_a_function(loss, tmp_path):
    check_compiled(tmp_path, loss=loss, metrics=["accuracy", loss])


@rows(METRICS)
def test_a_metric(row, tmp_path):
    metric = getattr(rm.metrics, row[0])(*row[1])
    check_compiled(tmp_path, "sgd", "categorical_crossentropy", [metric], "Sparse" in row[0])


@rows(INITIALIZERS)
def test_an_initializer(row, tmp_path):
    model = rm.Sequential([rm.Dense(3, initializer=getattr(initializer, row[0])(*row[1]))])
    loaded = reloaded(model, tmp_path)
    for each in (model, loaded):
        rm.set_renom_seed(1)
        each(normal(2, 4))
    same_weights(model, loaded)


@rows(SCHEDULES)
def test_a_schedule(row, tmp_path):
    check_compiled(tmp_path, rm.Adam(getattr(rm.schedules, row[0])(*row[1])))


@rows(OPTIMIZERS)
def test_an_optimizer(row, tmp_path, device):
    check_compiled(tmp_path, getattr(rm, row[0])(*row[1]))


@pytest.mark.parametrize("name", ["sgd", "adam", "rmsprop"])
def test_an_optimizer_by_name(name, tmp_path):
    check_compiled(tmp_path, name)


def test_the_optimizers_settings_and_slots_keep_their_names():
    """They are private in the code, but files hold them."""
    found, w = {}, rm.Variable(np.ones(1))
    for name, _ in OPTIMIZERS:
        optimizer = getattr(rm, name)()
        settings = set(optimizer._export([])[0])
        shared = {"iterations", "_accumulation_steps", "_batches", "schedule"}
        assert shared <= settings
        found[name] = " ".join([*sorted(settings - shared), *optimizer._slots_for(w)])
    assert found == {
        "Sgd": "_momentum _nesterov _rate velocity",
        "ClampedSgd": "_maximum _minimum _momentum _rate velocity",
        "Adagrad": "_epsilon _rate r",
        "Rmsprop": "_epsilon _g _rate r",
        "Adamax": "_beta1 _beta2 _epsilon _rate m u count",
        "Adam": "_b _epsilon _g _rate m v count",
        "AdamW": "_b _epsilon _g _rate _weight_decay m v count",
        "Adadelta": "_dr _epsilon _rate r s",
    }
