"""What `compile` takes: stability, exactness over shards, errors, traces and files."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.core._arrays import Placeholder
from renom_like.core._trace import Trace
from renom_like.keras import losses, metrics, optimizers
from renom_like.layers._fused_cross_entropy import FusedCrossEntropy
from tests.keras.cases.losses import LABELS, PROBABILITIES, SCORES, TARGETS, WEIGHTS, X, net
from tests.keras.harness import with_fixed_weights
from tests.support import assert_close

FAR = np.array([[100, -100, 0]], np.float32)


def classes_of(module, *but):
    return [name for name in module.__all__ if name[0].isupper() and name not in but]


def compiled(*arguments, activation="softmax", **settings):
    model = with_fixed_weights(net(keras, activation))
    model.compile(*arguments, **settings)
    return model


# Losses of probabilities


@pytest.mark.parametrize(
    ("activation", "loss", "y", "value", "gradient"),
    [
        ("softmax", "sparse_categorical_crossentropy", [1], 200, [1, -1, 0]),
        ("softmax", "categorical_crossentropy", [[0, 1, 0]], 200, [1, -1, 0]),
        ("sigmoid", "binary_crossentropy", [[0, 1, 1]], 200.693147 / 3, [1 / 3, -1 / 3, -1 / 6]),
    ],
)
@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_loss_is_taken_from_the_scores(activation, loss, y, value, gradient, run_eagerly, device):
    model, y = net(keras, activation, (3,), kernel_initializer="identity"), np.array(y)
    model.compile(optimizers.SGD(1.0), loss, run_eagerly=run_eagerly)
    assert_close(losses.get(loss)(y, model(FAR)), [value], 1e-6)
    assert_close(model.evaluate(FAR, y, verbose=0), value, 1e-6)
    assert_close(model.fit(FAR, y, verbose=0).history["loss"], [value], 1e-6)
    assert_close(-model.get_weights()[1], gradient, 1e-6)


def test_scores_along_another_axis_or_changed_since_are_not_used():
    y, loss = TARGETS["one_hot"], losses.categorical_crossentropy
    down = keras.ops.softmax(SCORES, axis=0)
    assert_close(loss(y, down), loss(y, np.asarray(down)), 1e-6)
    changed, scores = keras.ops.softmax(SCORES), rm.Variable(SCORES)
    changed.copy_from(PROBABILITIES[::-1])
    assert_close(loss(y, changed), loss(y, PROBABILITIES[::-1]), 1e-6)
    earlier = keras.ops.softmax(scores)
    scores.copy_from(SCORES * 0)
    assert_close(loss(y, earlier), loss(y, PROBABILITIES), 1e-6)


def test_the_wrong_kind_of_output_is_refused():
    with pytest.raises(ValueError, match=r"takes probabilities.*from_logits=True"):
        compiled("sgd", "binary_crossentropy", activation=None).fit(X, TARGETS["binary"], verbose=0)
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    with pytest.raises(ValueError, match="ends in softmax"):
        compiled("sgd", loss).fit(X, LABELS, verbose=0)


def test_bad_targets_stop_fit_before_any_update():
    model = compiled("sgd", "sparse_categorical_crossentropy")
    before = model.get_weights()
    with pytest.raises(rm.LabelError, match=r"y\[7\]"):
        model.fit(X, [*LABELS[:7], 3], batch_size=2, shuffle=False, verbose=0)
    with pytest.raises(rm.ShapeError, match='"categorical_crossentropy"'):
        model.fit(X, TARGETS["one_hot"], verbose=0)
    np.testing.assert_array_equal(model.get_weights()[0], before[0])
    with pytest.raises(rm.ShapeError, match="sparse_categorical_crossentropy"):
        compiled("sgd", "categorical_crossentropy").fit(X, LABELS, verbose=0)
    with pytest.raises(rm.ShapeError, match="never broadcasts"):
        compiled("sgd", "mse").fit(X, LABELS, verbose=0)


def test_a_top_level_loss_keeps_its_order_of_arguments():
    model = compiled("sgd", rm.softmax_cross_entropy, activation=None)
    expected = rm.softmax_cross_entropy(model(X), LABELS)
    assert_close(model.evaluate(X, LABELS, verbose=0), expected, 1e-6)
    with pytest.raises(TypeError, match="reverse"):
        model.compile("sgd", "mse", metrics=[rm.softmax_cross_entropy])


def test_a_loss_takes_symbolic_tensors():
    x = keras.Input((3,))
    assert_close(keras.Model(x, losses.huber(x, x * 0, delta=1e3))(FAR), [1e4 / 3], 1e-6)


def test_nothing_counts():
    scores = rm.Variable(SCORES)
    loss = losses.SparseCategoricalCrossentropy(True, 255, label_smoothing=0.1)
    value = loss(np.full(8, 255), scores)
    assert float(value) == 0
    assert not np.asarray(value.grad().get(scores)).any()


@pytest.mark.parametrize("name", classes_of(losses, "Loss"))
def test_a_loss_is_traced_and_is_wide_for_16_bits(name):
    loss, y = getattr(losses, name)(), LABELS if "Sparse" in name else TARGETS["one_hot"]
    output, target = (rm.Node._of(Placeholder(a.shape, a.dtype)) for a in (PROBABILITIES, y))
    with (trace := Trace()).running():
        assert loss(target, output, rm.Node(WEIGHTS)).shape == ()
    assert trace.steps
    narrow = rm.Node(PROBABILITIES, np.float16)
    assert loss(y, narrow).dtype == np.float32
    assert_close(loss(y, narrow), loss(y, rm.Node(narrow)), 1e-5)


# Shards


class Rows(metrics.Metric):
    def __init__(self, name="rows"):
        super().__init__(name=name)
        self.total = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(keras.ops.sum(y_pred[:, 0]))

    def result(self):
        return self.total


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ignore_class": 1},
        {"ignore_class": -1},
        pytest.param({"reduction": "sum", "ignore_class": -1}, marks=pytest.mark.full),
        pytest.param({"reduction": "mean_with_sample_weight"}, marks=pytest.mark.full),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The step runs eagerly")
def test_two_devices_give_the_results_of_one(settings, two_gpus):
    def run(**where):
        loss = losses.SparseCategoricalCrossentropy(**settings)
        both = {"metrics": ["accuracy", Rows()], "weighted_metrics": ["accuracy"]}
        model = compiled(optimizers.SGD(0.5), loss, **both)
        y = [1, 1, 0, settings.get("ignore_class", 2), 2, 0, 1, 2]
        given = {"batch_size": 5, "shuffle": False, "sample_weight": WEIGHTS + 1, "verbose": 0}
        logs = model.fit(X, np.array(y), epochs=3, **given, **where).history
        return [*logs.values(), *model.get_weights()]

    with rm.use_cuda(False):
        expected = run()
    for found, wanted in zip(run(devices=[0, 1]), expected, strict=True):
        assert_close(found, wanted, 1e-5)


# Files


def check_reloaded(model, folder, y=TARGETS["one_hot"], **custom_objects):
    model.fit(X, y, batch_size=4, verbose=0)
    model.save(folder / "model.keras")
    loaded = keras.models.load_model(folder / "model.keras", custom_objects)
    given = {"batch_size": 4, "shuffle": False, "sample_weight": WEIGHTS, "verbose": 0}
    assert loaded.fit(X, y, **given).history == model.fit(X, y, **given).history
    for found, wanted in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", classes_of(losses, "Loss"))
def test_a_loss_is_saved(name, tmp_path):
    y, loss = LABELS if "Sparse" in name else TARGETS["one_hot"], getattr(losses, name)
    function = losses.get(loss().name.removesuffix("_loss"))
    check_reloaded(compiled("sgd", loss(reduction="sum"), metrics=[function]), tmp_path, y)
    check_reloaded(compiled("sgd", function), tmp_path, y)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_every_metric_is_saved(is_sparse, tmp_path):
    names = classes_of(metrics, "Metric", "Mean", "Sum", "MeanMetricWrapper")
    given = [getattr(metrics, n)(name=n) for n in names if ("Sparse" in n) == is_sparse]
    function = metrics.sparse_categorical_accuracy if is_sparse else metrics.binary_accuracy
    loss = "sparse_" * is_sparse + "categorical_crossentropy"
    model = compiled("sgd", loss, metrics=[*given, function], weighted_metrics=["accuracy"])
    check_reloaded(model, tmp_path, LABELS if is_sparse else TARGETS["one_hot"])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"weight_decay": 0.1}) for name in classes_of(optimizers, "Optimizer")),
        ("SGD", {"momentum": 0.5, "nesterov": True, "clipnorm": 0.01}),
        ("Adam", {"amsgrad": True, "gradient_accumulation_steps": 3}),
        ("RMSprop", {"momentum": 0.5, "centered": True, "clipvalue": 0.01}),
    ],
    ids=str,
)
def test_an_optimizer_is_saved(name, settings, tmp_path):
    rate = optimizers.schedules.CosineDecay(0.1, 9)
    optimizer = getattr(optimizers, name)(rate, **settings)
    optimizer.exclude_from_weight_decay(var_names=["bias"] * (name == "AdamW"))
    check_reloaded(compiled(optimizer, "mse"), tmp_path)
    assert type(optimizer).from_config(optimizer.get_config()).get_config()["learning_rate"] is rate


def test_initializers_and_regularizers_are_saved(tmp_path):
    model = keras.Sequential([keras.Input((4,))])
    penalties = [keras.regularizers.L1(), keras.regularizers.L2(0.1), keras.regularizers.L1L2(1, 2)]
    for at, name in enumerate(classes_of(keras.initializers, "Initializer")):
        initializer, penalty = getattr(keras.initializers, name)(), penalties[at % 3]
        model.add(keras.layers.Dense(3, kernel_initializer=initializer, bias_regularizer=penalty))
    model.compile("sgd", "mse")
    check_reloaded(model, tmp_path)


def test_users_losses_and_metrics_are_saved(tmp_path):
    def cubed(y_true, y_pred):
        return keras.ops.abs(y_true - y_pred) ** 3

    model = compiled("sgd", cubed, metrics=[Rows(), cubed])
    check_reloaded(model, tmp_path, cubed=cubed, Rows=Rows)


# What is not supported


@pytest.mark.parametrize(
    "call",
    [
        lambda: optimizers.Adam(use_ema=True),
        lambda: optimizers.SGD(loss_scale_factor=2.0),
        lambda: optimizers.Nadam,
        lambda: optimizers.get("ftrl"),
        lambda: optimizers.Optimizer(0.1),
        lambda: losses.CTC,
        lambda: losses.get("dice"),
        lambda: losses.Huber(dtype="float64"),
        lambda: metrics.AUC(multi_label=True),
        lambda: metrics.Precision(top_k=2),
        lambda: metrics.Recall([0.1, 0.2]),
        lambda: metrics.get("iou"),
        lambda: keras.initializers.get("stft"),
        lambda: keras.regularizers.get("orthogonal_regularizer"),
        lambda: keras.callbacks.RemoteMonitor,
        lambda: keras.callbacks.TensorBoard(profile_batch=2),
        lambda: keras.callbacks.BackupAndRestore("x", double_checkpoint=True),
        lambda: keras.utils.PyDataset(workers=4),
        lambda: keras.datasets.cifar10,
        lambda: keras.mixed_precision.set_global_policy("float16"),
        lambda: keras.ops.fft,
        lambda: keras.ops.where(X > 0),
        lambda: keras.ops.pad(X, 1, "wrap"),
        lambda: keras.ops.einsum("ii", X[:4]),
        lambda: keras.random.gamma,
    ],
)
def test_what_is_not_supported_says_so(call):
    with pytest.raises((NotImplementedError, AttributeError, ValueError), match="not support"):
        call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: optimizers.Adam(lr=0.1), "learning_rate"),
        (lambda: optimizers.SGD(clipnorm=1, clipvalue=1), "Only one of"),
        (lambda: setattr(optimizers.SGD(), "weight_decay", 0.1), "give the constructor one"),
        (lambda: compiled("sgd", losses.Huber(reduction=None)), "needs one number"),
        (lambda: losses.Huber(reduction="auto"), "reduction is one of"),
        (lambda: losses.huber(X, X, reduction="sum"), "y_true, y_pred, delta"),
        (lambda: keras.utils.to_categorical([0, 3], 3), "holds 3"),
        (lambda: keras.utils.to_categorical([-1, 0.5]), "holds -1"),
        (lambda: keras.utils.pad_sequences([1, 2]), "list of lists"),
        (lambda: keras.ops.einsum("ij,jk", X, X), "sizes 4 and 8"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


@pytest.mark.parametrize("name", ["mixed_bfloat16", "mixed_float16"])
def test_the_global_policy_reaches_compile(name, monkeypatch):
    def losses_of():
        model = compiled("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model.fit(X, LABELS, epochs=3, shuffle=False, verbose=0).history["loss"]

    wide = losses_of()
    monkeypatch.setattr(keras.mixed_precision, "_policy", keras.mixed_precision.global_policy())
    keras.mixed_precision.set_global_policy(name)
    assert keras.mixed_precision.global_policy().compute_dtype == name[6:]
    assert losses_of() != wide
    assert_close(losses_of(), wide, 2e-2)


def test_a_dataset_gives_batches():
    class Halves(keras.utils.PyDataset):
        num_batches = 2

        def __getitem__(self, index):
            return X[index::2], LABELS[index::2]

    model = compiled("sgd", "sparse_categorical_crossentropy")
    assert_close(model.evaluate(Halves(), verbose=0), model.evaluate(X, LABELS, verbose=0), 1e-6)


def test_a_loss_of_nan_stops_or_raises():
    model = compiled(optimizers.SGD(1e30), "mse", activation=None)
    given = {"x": X, "y": SCORES, "epochs": 9, "verbose": 0}
    assert len(model.fit(**given, callbacks=[keras.callbacks.TerminateOnNaN()]).epoch) < 9
    with pytest.raises(RuntimeError, match="The loss is"):
        model.fit(**given, callbacks=[keras.callbacks.TerminateOnNaN(raise_error=True)])


# Traces and graphs


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("targets", ["labels", "one_hot"])
@pytest.mark.parametrize("from_logits", [False, True])
def test_cross_entropy_is_fused(from_logits, targets, weights, monkeypatch):
    calls, compute = [], FusedCrossEntropy._oper_cpu
    noting = classmethod(lambda cls, *args, **kwargs: calls.append(1) or compute(*args, **kwargs))
    monkeypatch.setattr(FusedCrossEntropy, "_oper_cpu", noting)
    kind = getattr(losses, "Sparse" * (targets == "labels") + "CategoricalCrossentropy")
    activation = None if from_logits else "softmax"
    model = compiled("sgd", kind(from_logits), activation=activation, metrics=["accuracy"])
    model.fit(X, TARGETS[targets], batch_size=4, sample_weight=weights, verbose=0)
    assert len(calls) == 2


def test_steps_are_replayed_with_weights_schedules_and_a_users_metric(simulator, pool):
    def run():
        rate = optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
        both = {"metrics": ["accuracy", Rows()], "weighted_metrics": ["accuracy"]}
        loss = "sparse_categorical_crossentropy"
        model = compiled(optimizers.AdamW(rate, 0.5, clipnorm=0.1), loss, **both)
        given = {"batch_size": 2, "shuffle": False, "sample_weight": WEIGHTS, "verbose": 0}
        return [*model.fit(X, LABELS, epochs=3, **given).history.values(), *model.get_weights()]

    with rm.use_cuda(False):
        expected = run()
    with simulator.counting() as added:
        results = run()
    assert added["cuGraphLaunch"] >= 8
    for found, wanted in zip(results, expected, strict=True):
        assert_close(found, wanted, 1e-5)
