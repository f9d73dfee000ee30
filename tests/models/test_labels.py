"""Labels, weights and targets mean what the user meant, or are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax
from sklearn.metrics import roc_auc_score

import renom_like as rm
from renom_like import keras
from renom_like.models._losses import BY_NAME
from tests.models.support import column, compiled, fit
from tests.steps import counting_steps
from tests.support import assert_close

_random = np.random.default_rng(0)
Y = np.arange(24) % 2
SCORES = (3 * _random.standard_normal(24) + 4 * Y - 2).astype(np.float32)[:, None]
PAIRS = np.hstack([0 * SCORES, SCORES])
FULL_IGNORED = [
    pytest.param(*each, marks=pytest.mark.full) for each in [(-1, np.int8), (255, float)]
]
FROM_SCORES = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
BINARY = keras.losses.BinaryCrossentropy(from_logits=True)


class Gain(rm.Model):
    def __init__(self):
        self.gain = rm.Variable(np.ones(1))

    def forward(self, x):
        return x * self.gain


class KerasGain(keras.Model):
    def build(self, input_shape):
        self.gain = self.add_weight(shape=(1,), initializer="ones")

    def call(self, x):
        return x * self.gain


def gain(loss, lr=0.0, **more):
    """A model that gives its input back, of the kind that the loss belongs to."""
    if not isinstance(loss, keras.Loss):
        return compiled(Gain(), loss, lr, **more)
    model = KerasGain()
    model.compile(keras.optimizers.SGD(lr), loss, **more)
    return model


def batches(*arrays, size=4):
    return [tuple(each[at : at + size] for each in arrays) for at in range(0, len(arrays[0]), size)]


# pandas and np.ma


@pytest.mark.parametrize("loss", ["softmax_cross_entropy", FROM_SCORES], ids=["rm", "keras"])
@pytest.mark.parametrize("kind", [int, bool, float, "category", "Int64"])
def test_a_series_of_class_weights_goes_by_its_index(loss, kind):
    labels = np.arange(24) > 5
    y = pd.Series(labels * 1).astype(kind)
    terms = -log_softmax(PAIRS, axis=1)[np.arange(24), labels * 1]
    found = fit(gain(loss), PAIRS, y, class_weight=len(y) / y.value_counts())
    assert_close(found["loss"], [np.mean(terms * np.where(labels, 24 / 18, 24 / 6))])


def test_other_weights_from_pandas(device):
    class Both(rm.Model):
        def forward(self, x):
            return {"a": x, "b": 2 * x}

    x, y = column(1, 2), {"a": pd.DataFrame([0, 0]), "b": pd.Series([0, 0])}
    model = compiled(Both(), "mae", loss_weights=pd.Series({"b": 10, "a": 1}))
    assert model.evaluate(x, y, verbose=0, sample_weight=pd.Series([1, 3], [7, 5]))[0] == 73.5
    assert compiled(Both(), "mae", loss_weights=np.array([1, 10])).test_on_batch(x, y)[0] == 31.5


def test_frames_in_two_orders_are_refused():
    frame = pd.DataFrame({"x": [1.0, 2, 3], "y": [1.0, 2, 3]}).iloc[[2, 0, 1]]
    assert gain("mse").evaluate(frame[["x"]], frame["y"], verbose=0) == 0
    assert gain("mse").evaluate(frame[["x"]].reset_index(drop=True), frame["y"], verbose=0) == 0
    with pytest.raises(ValueError, match="x and y have the same index in two orders"):
        gain("mse").evaluate(frame[["x"]], frame["y"].iloc[::-1], verbose=0)


def test_a_masked_array_is_refused_wherever_it_hides_a_value():
    x, hiding = column(1, 2), np.ma.masked_equal(column(1, -9999), -9999)
    model = gain("mse")
    assert model.evaluate(np.ma.array(x), np.ma.masked_equal(x, -9999), verbose=0) == 0
    for call in [
        lambda: model.fit(x, hiding),
        lambda: model.fit(hiding, x),
        lambda: model.fit(x, list(hiding)),
        lambda: model.fit(x, x, sample_weight=hiding),
        lambda: model.fit([(x, hiding)], verbose=0),
        lambda: model.fit(rm.NdarrayDistributor(x, hiding), verbose=0),
        lambda: model.predict(hiding),
        lambda: rm.Dense(1)(hiding),
        lambda: rm.mse(x, hiding),
        lambda: rm.Node(hiding),
        lambda: keras.losses.huber(hiding, x),
        lambda: keras.metrics.Mean()(hiding),
    ]:
        with pytest.raises(ValueError, match="masked array"):
            call()


def test_narrow_integer_targets_do_not_wrap_in_a_users_loss(device):
    model = gain(lambda output, target: output * (2 * target - 1))
    assert model.test_on_batch(column(3, 1), np.array([[0], [1]], np.uint8)) == -1


def test_a_users_function_may_not_pair_every_target_with_every_output(device):
    class Total(keras.metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state((1 - y_true) * y_pred)

    with pytest.raises(rm.ShapeError, match=r"broadcast to \(24, 24\)"):
        fit(gain(lambda output, target: rm.mean((output - target) ** 2)), SCORES, Y)
    with pytest.raises(rm.ShapeError, match="The metric 'total' combines"):
        fit(gain(BINARY, metrics=[Total()]), SCORES, Y)
    pairwise = lambda output, y: rm.mean((output - output[:, 0]) * (y.reshape(-1, 1) - y))
    assert_close(gain(pairwise).test_on_batch(column(1, 3), [0, 1]), 1)


# What is one-hot


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        ("softmax_cross_entropy", (2, 3, 4)),
        ("softmax_cross_entropy", (2, 4, 4)),
        (FROM_SCORES, (2, 4, 3)),
        (keras.losses.get(lambda y, x: y * 0 + keras.ops.sum(x, -1) + 1), (2, 4, 3)),
        ("sigmoid_cross_entropy", (2, 4)),
        (BINARY, (2, 4)),
    ],
)
def test_labels_of_0_and_1_for_each_step_are_not_one_hot(loss, shape, in_batches, device):
    loss = loss if isinstance(loss, str | keras.Loss) else keras.losses.LossFunctionWrapper(loss)
    x, y = np.zeros(shape), np.array([[0, 1, 1, 0], [1, 0, 0, 0]])
    data, weights = [batches(x, y, size=1)] if in_batches else (x, y), {0: 1, 1: 5, 2: 10}
    weights = weights if len(shape) > 2 else {1: 5}
    plain = gain(loss).evaluate(x, y, verbose=0)
    assert_close(fit(gain(loss), *data, class_weight=weights)["loss"], [2.5 * plain])


def test_soft_targets_are_of_their_likeliest_class_and_reach_a_step_of_ones_own():
    class Noting(Gain):
        def train_step(self, data):
            return {"weight": np.mean(data[2].as_ndarray())}

    y = np.array([[2, 0.5, 0], [0, 1.5, 1]])  # of no sum, and not within 0 to 1
    model = compiled(Noting(), "softmax_cross_entropy")
    assert fit(model, np.zeros((2, 3)), y, class_weight={0: 1, 1: 5, 2: 10}) == {"weight": [3]}


def test_a_binary_loss_has_two_classes():
    with pytest.raises(ValueError, match="class 2, but each target of a binary loss"):
        gain(BINARY).fit(np.zeros((3, 3)), np.eye(3), class_weight=[1, 2, 3])
    smooth = gain(BINARY).train_on_batch(column(0, 0), [0.1, 0.9], class_weight={1: 3})
    assert_close(smooth, 2 * np.log(2))


def test_finding_the_outputs_shape_builds_a_model_once():
    class Wide(keras.Model):
        def __init__(self):
            super().__init__()
            self.last = keras.layers.Dense(2, activity_regularizer="l2")

        def call(self, x):
            return self.last(x)

    def run(**weights):
        keras.utils.set_random_seed(0)
        model = Wide()
        model.compile("sgd", "mse")
        logs = fit(model, PAIRS, np.eye(2)[Y], 8, shuffle=False, **weights)
        return logs, [each.tolist() for each in model.get_weights()]

    assert run(class_weight={1: 3}) == run(sample_weight=1 + 2 * Y)


@pytest.mark.parametrize("weighting", ["plain", "samples", "positions", "classes"])
@pytest.mark.parametrize("name", BY_NAME)
def test_each_named_loss_with_each_weighting_and_form_of_target(name, weighting):
    x, labels = _random.standard_normal((5, 3, 4)), _random.integers(3, size=(5, 4))
    one_hot, table = np.moveaxis(np.eye(3)[labels], -1, 1), np.array([0.5, 3, 1])
    forms, divisor, classes = [one_hot, one_hot > 0, one_hot.astype("u1")], x.size, labels[:, None]
    if "categorical" in name or "softmax" in name:
        terms, output = -one_hot * log_softmax(x, 1), np.exp(log_softmax(x, 1))
        forms, divisor = [*forms, labels, labels * 1.0, labels[..., None].astype("i1")], labels.size
    elif "entropy" in name:
        terms, output = np.logaddexp(0, x) - one_hot * x, expit(x)
        classes, table = one_hot.astype(int), table[:2]
    else:
        terms, output = abs(x - one_hot) ** (2 if name in ("mse", "mean_squared_error") else 1), x
    by_position = _random.uniform(size=labels.shape if divisor == labels.size else x.shape)
    given, weights = {
        "plain": ({}, 1),
        "samples": ({"sample_weight": np.arange(5)}, np.arange(5)[:, None, None]),
        "positions": ({"sample_weight": by_position}, by_position.reshape(5, -1, 4)),
        "classes": ({"class_weight": table}, table[classes]),
    }[weighting]
    is_renoms = name.endswith("cross_entropy")  # it takes scores, and divides one-hot terms by N
    for y in forms:
        expected = (terms * weights).sum() / (5 if is_renoms and y.shape == x.shape else divisor)
        found = fit(gain(name), x if is_renoms else output, y, 2, **given)
        assert_close(found["loss"], [expected])


def test_class_weights_and_checks_hold_on_two_gpus(two_gpus):
    x, y = np.tile(PAIRS[:, :, None], 2), np.stack([Y, 1 - Y], 1)
    for data in [(x, y), (batches(x, y),)]:
        run = lambda data=data, **where: fit(
            gain("softmax_cross_entropy", 0.1), *data, shuffle=False, class_weight=[1, 3], **where
        )
        assert_close(run(devices=[0, 1])["loss"], run()["loss"])
    with pytest.raises(rm.LabelError, match="are -1 and 1"):
        fit(gain("softmax_cross_entropy"), batches(PAIRS, 2 * Y - 1), devices=[0, 1])
    with pytest.raises(ValueError, match="takes probabilities"):
        fit(gain("binary_crossentropy"), column(0.5, 0.5, 0.5, 2), Y[:4], devices=[0, 1])


# Labels of -1


@pytest.mark.parametrize("loss", ["softmax_cross_entropy", FROM_SCORES], ids=["rm", "keras"])
def test_labels_of_minus_1_and_1_are_refused(loss, device):
    model, signs = gain(loss, 0.1, metrics=["accuracy"]), 2 * Y - 1
    for call in [
        lambda: fit(model, PAIRS, signs, 4),
        lambda: fit(model, PAIRS, signs, 4, class_weight={-1: 2}),
        lambda: fit(model, PAIRS, Y, 4, validation_data=(PAIRS, signs)),
        lambda: model.evaluate(PAIRS, signs, verbose=0),
        lambda: model.evaluate(batches(PAIRS, signs), verbose=0),
    ]:
        with pytest.raises(rm.LabelError, match=r"\(y \+ 1\) // 2"):
            call()
    assert model.get_weights()[0] == 1
    with pytest.raises(rm.LabelError, match=r"\(y \+ 1\) // 2"):
        fit(model, rm.NdarrayDistributor(PAIRS, signs), None, 4)


def test_one_batch_of_minus_1_and_1_is_not_judged(device):
    model, y = gain("softmax_cross_entropy"), np.r_[[-1, 1] * 10, 0, 1, 0, 1]
    expected = -log_softmax(PAIRS, axis=1)[np.arange(24), y][y >= 0]
    assert_close(fit(model, PAIRS, y, 4, shuffle=False)["loss"], [expected.mean()])
    assert_close(fit(model, batches(PAIRS, y), epochs=2)["loss"], [expected.mean()] * 2)
    for call in (model.train_on_batch, model.test_on_batch):
        assert_close(call(PAIRS[:4], y[:4]), expected[:2].mean())


def test_under_keras_minus_1_is_no_label(device):
    for call in (FROM_SCORES, keras.metrics.SparseCategoricalAccuracy()):
        for labels in ([-1, 1], rm.Node(np.array([0, 2])) - 1):
            with pytest.raises(rm.LabelError, match=r"label -1.*ignore_class"):
                float(call(labels, PAIRS[:2]))


@pytest.mark.parametrize(("ignored", "dtype"), [(255, np.uint8), (-100, np.int64), *FULL_IGNORED])
def test_ignore_class_holds_for_the_metrics(ignored, dtype, device):
    y, counts = np.where(np.arange(24) % 3, Y, ignored).astype(dtype), np.arange(24) % 3 > 0
    loss = keras.losses.SparseCategoricalCrossentropy(True, ignored)
    metrics = ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(1)]
    found = gain(loss, metrics=[*metrics, "sparse_categorical_crossentropy"]).test_on_batch(
        PAIRS, y
    )
    entropy = -log_softmax(PAIRS, axis=1)[np.arange(24), Y][counts].mean()
    accuracy = np.mean((PAIRS.argmax(1) == Y)[counts])
    assert_close(found, [entropy, accuracy, accuracy, entropy])
    assert_close(compiled(Gain(), loss, metrics=["acc"]).test_on_batch(PAIRS, y)[1], accuracy)


@pytest.mark.parametrize(("loss", "x"), [(FROM_SCORES, PAIRS), ("sigmoid_cross_entropy", SCORES)])
def test_a_target_of_weight_0_may_be_minus_1(loss, x, device):
    y, weights = np.where(np.arange(24) < 4, -1, Y), np.arange(24) >= 4
    expected = fit(gain(loss), x, Y, 8, sample_weight=weights)["loss"]
    assert_close(fit(gain(loss), x, y, 8, sample_weight=weights)["loss"], expected)
    assert_close(fit(gain(loss), x, y, 8, class_weight={-1: 0})["loss"], expected)
    assert_close(fit(gain(loss), batches(x, y, weights, size=8))["loss"], expected)
    with pytest.raises(rm.LabelError, match="-1"):
        fit(gain(loss), batches(x, y, ~weights, size=8))


# Binary targets, scores and probabilities


@pytest.mark.parametrize("y", [Y * 255, Y + 1, 2 * Y - 1], ids=["255", "2", "-1"])
@pytest.mark.parametrize(
    "loss",
    [
        "sigmoid_cross_entropy",
        "binary_crossentropy",
        BINARY,
        keras.losses.BinaryFocalCrossentropy(),
    ],
    ids=["scores", "probabilities", "keras", "focal"],
)
def test_binary_targets_are_from_0_to_1(loss, y, device):
    model, x = gain(loss, 0.1), expit(SCORES)
    on_device = rm.Node(y) + 0
    for data, more in [
        ((x, y), {}),
        ((x, y), {"sample_weight": np.ones(24)}),
        ((x, Y), {"validation_data": (x, y)}),
        ((x, on_device), {}),
        ((batches(x, y),), {}),
    ]:
        with pytest.raises(rm.LabelError, match="is not from 0 to 1"):
            fit(model, *data, **more)
    assert model.get_weights()[0] == 1
    with pytest.raises(rm.LabelError, match="is not from 0 to 1"):
        model.evaluate(batches(x, on_device), verbose=0)


def test_a_step_may_make_its_own_targets_and_they_are_checked(device):
    class Scaling(Gain):
        divisor = 255

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return super().compute_loss(x, y / self.divisor, y_pred, sample_weight)

    model = compiled(Scaling(), "sigmoid_cross_entropy")
    expected = gain("sigmoid_cross_entropy").test_on_batch(SCORES, Y)
    assert_close(fit(model, SCORES, Y * 255, 4)["loss"], [expected])
    model.divisor = 100
    with pytest.raises(rm.LabelError, match=r"target 2.55"):
        fit(model, SCORES, Y * 255, 4)


def test_a_gans_noisy_labels_pass():
    assert_close(BINARY(column(1.05, -0.05), column(0, 0)), np.log(2))


@pytest.mark.parametrize(
    "loss", ["binary_crossentropy", keras.losses.BinaryCrossentropy()], ids=["rm", "keras"]
)
def test_an_output_that_is_no_probability_is_refused_in_any_batch(loss, device):
    x = np.r_[expit(SCORES[:23]), [[-2]]]
    with pytest.raises(ValueError, match=r"output -2.* takes probabilities"):
        fit(gain(loss), x, Y, 4, shuffle=False)


@pytest.mark.parametrize("capture", ["auto", False])
@pytest.mark.parametrize(
    ("last", "loss", "y", "expected"),
    [
        (rm.Sigmoid(), "binary_crossentropy", [[0, 1]], 50),
        (rm.Softmax(), "categorical_crossentropy", [1], 100),
    ],
)
def test_a_loss_of_probabilities_is_taken_from_the_scores(last, loss, y, expected, capture, device):
    model, x = compiled(rm.Sequential([Gain(), last]), loss, 0.001, capture=capture), [[50.0, -50]]
    assert_close([model.test_on_batch(x, y), model.train_on_batch(x, y)], [expected] * 2)
    assert_close(model.get_weights()[0], [1 - expected / 1000])


def test_checks_add_no_wait_and_arrays_of_targets_no_launch(simulator, pool):
    def steady(loss, x, **more):
        model = gain(loss)
        with counting_steps() as steps:
            fit(model, x, Y, 4, **more)
        return {name: n for name, n in steps[-1].items() if "seconds" not in name}

    assert steady("sigmoid_cross_entropy", SCORES) == steady(rm.smoothed_l1, SCORES)
    checked = steady("binary_crossentropy", expit(SCORES), sample_weight=Y + 1)
    assert checked["graph_launches"] == 1
    assert not checked.get("synchronizations")


@pytest.mark.parametrize("loss", ["softmax_cross_entropy", FROM_SCORES], ids=["rm", "keras"])
def test_one_class_is_refused(loss):
    with pytest.raises(rm.ShapeError, match=r"one class, for which .* is always 0"):
        gain(loss).fit(SCORES, 0 * Y if loss is FROM_SCORES else Y[:, None], verbose=0)


def decisions(y=Y, scores=SCORES):
    y, called = np.ravel(y) > 0, np.ravel(scores) > 0
    hits, area = np.sum(y & called), roc_auc_score(y, np.ceil(expit(np.ravel(scores)) * 199))
    return [np.mean(y == called), hits / called.sum(), hits / y.sum(), area]


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("sigmoid_cross_entropy", Y),
        (BINARY, Y),
        (keras.losses.Hinge(), 2 * Y - 1),
        (keras.losses.LossFunctionWrapper(lambda y, x: BINARY(y, x)), Y),
    ],
    ids=["rm", "keras", "hinge", "within a function"],
)
def test_metrics_know_from_the_loss_that_outputs_are_scores(loss, y, device):
    offered, x = rm.metrics if isinstance(loss, str) else keras.metrics, SCORES / 4
    objects = [offered.BinaryAccuracy(), offered.Precision(), offered.Recall(), offered.AUC()]
    model = gain(loss, metrics=["accuracy", "precision", "recall", "auc", *objects])
    assert_close(model.evaluate(x, y, 9, verbose=0)[1:], decisions(y, x) * 2)
    objects[1].reset_state()
    assert_close(objects[1](Y, expit(x)), decisions(Y, x)[1])  # the object is as it was


def test_a_threshold_other_than_a_half_applies_to_the_outputs_as_they_are():
    metrics = [keras.metrics.BinaryAccuracy(threshold=0), keras.metrics.Recall(0.9)]
    found = gain(BINARY, metrics=metrics).test_on_batch(SCORES, Y)
    assert_close(found[1:], [decisions()[0], decisions(Y, SCORES - 0.9)[2]])


@pytest.mark.parametrize("loss", ["sigmoid_cross_entropy", BINARY], ids=["rm", "keras"])
def test_accuracy_is_binary_for_several_labels_a_sample(loss):
    found = gain(loss, metrics=["accuracy"]).test_on_batch(SCORES.reshape(8, 3), Y.reshape(8, 3))
    assert_close(found[1], decisions()[0])


def test_metrics_of_softmax_scores_take_their_probabilities():
    metrics = ["precision", "categorical_crossentropy"]
    found = gain("softmax_cross_entropy", metrics=metrics).test_on_batch(PAIRS, np.eye(2)[Y])
    assert_close(found[1:], [decisions()[0], found[0]])


@pytest.mark.parametrize("offered", [rm.metrics, keras.metrics], ids=["rm", "keras"])
def test_no_metric_takes_a_value_out_of_its_range(offered, device):
    for call, words in [
        (lambda: offered.AUC()(Y, SCORES), r"AUC\(from_logits=True\)"),
        (lambda: offered.Precision()(Y + 1, expit(SCORES)), "target 2.* neither 1"),
        (lambda: offered.SparseCategoricalAccuracy()(rm.Node(Y) + 1, PAIRS), "label 2"),
    ]:
        with pytest.raises(ValueError, match=words):
            float(call())
    assert offered.Recall()([1, 1, 1], [np.nan, -np.inf, 1]) == 1 / 3
    assert offered.AUC()([0, 1], [-0.001, 1.001]) == 1
    assert float(offered.MeanAbsoluteError()(np.uint8([200]), np.uint8([3]))) == 197
    assert float(offered.Mean()(np.uint8([200, 100]), np.uint8([3, 1]))) == 175
    assert float(offered.Mean()([1, 2], [-1, -3])) == 1.75


# Layers


def test_an_embedding_of_sequences_never_drops_a_single_step(device, tmp_path):
    one, several = np.zeros((2, 1), int), np.zeros((2, 3), int)
    model = rm.Sequential([rm.Embedding(4, 5)])
    assert [model(x).shape for x in (one, several)] == [(2, 4), (2, 3, 4)]
    model.save(tmp_path / "model")
    for call in (model, model.predict, rm.load_model(tmp_path / "model")):
        with pytest.raises(rm.ShapeError, match="keepdims=True"):
            call(one)
    for keepdims, shape in [(True, (2, 1, 4)), (False, (2, 4))]:
        layer = rm.Embedding(4, 5, keepdims=keepdims)
        assert [layer(x).shape for x in (several, one)] == [(2, 3, 4), shape]


def test_batch_norm_takes_its_running_statistics_for_a_last_batch_of_one(device):
    x = _random.normal(5, 2, (33, 1))
    norm = rm.BatchNormalize(1, momentum=1, epsilon=0)
    norm.params.w.copy_from(np.ones((1, 1)))
    model = compiled(rm.Sequential([norm]), "mae")
    history = fit(model, x, np.zeros(33), epochs=2, shuffle=False)
    mean, variance = x[:32].mean(), x[:32].var(ddof=1)
    terms = np.r_[(x[:32] - mean) / x[:32].std(), (x[32:] - mean) / np.sqrt(variance)]
    assert_close(history["loss"], [abs(terms).mean()] * 2)
    assert_close(np.ravel(norm.get_weights()[2:]), [mean, variance])
    with pytest.raises(rm.ShapeError, match="no running statistics yet"):
        fit(compiled(rm.Sequential([rm.BatchNormalize()])), x, x, 1)
