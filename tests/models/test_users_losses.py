"""What a user's own loss or metric may do with labels, masks and shapes, traced or not."""

import itertools

import numpy as np
import pytest
from scipy.special import log_softmax

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers, losses, ops
from tests.models.support import fit
from tests.models.test_labels import PAIRS, SCORES, Gain, KerasGain, Y, batches, gain
from tests.support import assert_close

either_way = pytest.mark.parametrize("capture", [True, False], ids=["traced", "eager"])
OTHERS = 1 - np.eye(24)


@either_way
@pytest.mark.parametrize(
    "loss",
    [
        lambda o, t: rm.mean((o - t) ** 2),
        lambda o, t: rm.sqrt(rm.mean(t * rm.relu(1 - o) + (1 - t) * o * o, axis=1)),
        lambda o, t: rm.mean(abs(o - t)) * (1 + (float(rm.mean(t)) > 0)),
        lambda o, t: (1 + (float(rm.mean(t)) > 0)) * rm.mean(abs(o - t)),
    ],
)
def test_an_accidental_broadcast_is_refused(loss, capture):
    model = gain(loss, 0.1, capture=capture)
    with pytest.raises(rm.ShapeError, match=r"broadcast to \(24, 24\)"):
        fit(model, SCORES, Y)
    assert model.get_weights()[0] == 1


@either_way
@pytest.mark.parametrize(
    "loss",
    [
        lambda o, t: ((o - t) ** 2 * OTHERS).mean(),
        lambda o, t: ((o - t.reshape(1, -1)) ** 2).mean(),
        lambda o, t: abs(o - t).min(axis=0).mean(),
        lambda o, t: abs(o - t).mean() - abs(o - o[:, 0]).mean() / 2,
        lambda o, t: (np.log(np.exp(o * t).sum(axis=1)) - o[:, 0] * t).mean(),
        lambda o, t: (np.exp(o) * t * (t[:, None] >= t)).mean(),
        lambda o, t: (o * t).trace() - (o * t).mean(),
    ],
    ids=["others", "explicit", "chamfer", "energy", "contrastive", "cox", "diagonal"],
)
def test_an_intended_one_is_not(loss, capture):
    assert_close(gain(loss, capture=capture).test_on_batch(SCORES, Y), loss(SCORES, Y))


def _masking(each):
    def loss(y_true, y_pred):
        counts = ops.cast(y_true >= 0, "float32")
        return ops.sum(each(y_true, y_pred) * counts) / ops.sum(counts)

    return loss


def _keras_gain(loss, **more):
    model = KerasGain()
    model.compile(keras.optimizers.SGD(0.1), loss, **more)
    return model


@pytest.mark.parametrize(
    ("each", "x", "mark"),
    [
        (losses.SparseCategoricalCrossentropy(True, reduction=None), PAIRS, -100),
        (lambda t, p: ops.binary_crossentropy(t, p, True), SCORES, -1),
        pytest.param(
            lambda t, p: losses.sparse_categorical_crossentropy(t, p, True),
            *(PAIRS, -1),
            marks=pytest.mark.full,
        ),
        pytest.param(
            lambda t, p: losses.binary_crossentropy(t, p, True)[:, None],
            *(SCORES, -999),
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_negative_target_may_be_masked_after_the_loss_but_may_not_count(each, x, mark, device):
    counts = np.arange(24) % 3 > 0
    y = np.where(counts, Y, mark)
    model, plain = _keras_gain(_masking(each)), _keras_gain(each.call if mark == -100 else each)
    expected = -log_softmax(PAIRS, axis=1)[np.arange(24), Y][counts].mean()
    assert_close(model.evaluate(x, y, verbose=0), expected)
    found = fit(model, x, y, epochs=4)["loss"]
    assert_close(found, fit(plain, x[counts], Y[counts], epochs=4)["loss"])
    # The bad label comes only once the step is replayed.
    with pytest.raises(rm.LabelError, match=str(mark)):
        fit(plain, np.tile(x, (6, 1)), np.r_[np.tile(Y, 5), y], 24, shuffle=False)


def test_a_target_above_the_range_is_refused_in_any_step(device):
    model = _keras_gain(lambda t, p: 2 * losses.binary_crossentropy(t, p, True))
    with pytest.raises(rm.LabelError, match="255"):
        model.evaluate(SCORES, Y * 255, verbose=0)


class Steps(keras.metrics.Metric):
    def __init__(self, name):
        super().__init__(name=name)
        self.steps = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.steps.assign_add(ops.sum(ops.ones_like(y_pred) * sample_weight))

    def result(self):
        return self.steps


class Doubled(keras.metrics.MeanAbsoluteError):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_true, y_pred * 0 + 2, sample_weight)


class Unweighted(keras.metrics.MeanAbsoluteError):
    def update_state(self, y_true, y_pred):
        super().update_state(y_true, y_pred)


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_users_metric_gets_the_mask_as_its_weights(run_eagerly, device):
    ids = np.array([[1, 2, 0], [1, 0, 0]])
    model = keras.Sequential([layers.Embedding(3, 1, "ones", mask_zero=True)])
    metrics = [Steps("steps"), Doubled("doubled"), Unweighted("plain")]
    model.compile("sgd", "mse", None, metrics, [Steps("weight")], run_eagerly=run_eagerly)
    y = np.where(ids, 5.0, 99)[..., None]
    logs = model.test_on_batch(ids, y, np.array([1.0, 10]), return_dict=True)
    assert [logs[name] for name in ("steps", "doubled", "plain", "weight")] == [3, 3, 4, 12]


def test_labels_of_minus_1_and_1_are_refused_in_endless_batches_and_on_the_device(device):
    model, signs = gain("softmax_cross_entropy"), batches(PAIRS, 2 * Y - 1)
    with pytest.raises(rm.LabelError, match=r"\(y \+ 1\) // 2"):
        model.fit(itertools.cycle(signs), steps_per_epoch=3, verbose=0)
    with pytest.raises(rm.LabelError, match=r"\(y \+ 1\) // 2"):
        model.evaluate([(x, rm.Node(y) + 0) for x, y in signs], verbose=0)
    with pytest.raises(rm.LabelError, match=r"\(y \+ 1\) // 2"):
        model.evaluate(PAIRS, rm.Node(2 * Y - 1) + 0, verbose=0)
    late = [signs[0], (PAIRS[:4], Y[:4]), *signs]
    for steps in (1, 2):
        history = model.fit(itertools.cycle(late), steps_per_epoch=steps, epochs=4, verbose=0)
        assert len(history.history["loss"]) == 4


def test_renoms_loop_may_mask_the_terms_of_negative_targets(device):
    y, x = np.array([[1.0], [-1]]), rm.Variable(np.zeros((2, 1)))
    terms = lambda: rm.sigmoid_cross_entropy(x, y, reduce_sum=False)
    assert_close(rm.sum(terms() * (y >= 0)).grad().get(x), [[-0.25], [0]])
    with pytest.raises(rm.LabelError, match="-1"):
        rm.sum(terms()).grad().get(x).as_ndarray()


def test_a_gans_noisy_labels_are_taken():
    found = gain("sigmoid_cross_entropy").test_on_batch(np.ones((2, 1)), [0.7, 1.2])
    assert_close(found, np.log1p(np.e) - 0.95)


def test_a_bad_label_on_each_of_two_gpus_is_not_left_to_the_next_call(two_gpus):
    model = _keras_gain(lambda t, p: losses.sparse_categorical_crossentropy(t, p, True))
    with pytest.raises(rm.LabelError, match="label 2"):
        fit(model, PAIRS, Y + 1, devices="all")
    assert np.isfinite(fit(model, PAIRS, Y, devices="all")["loss"]).all()


@either_way
def test_labels_of_minus_1_and_1_are_refused_if_a_users_loss_would_drop_half(capture):
    model = gain(lambda o, t: 2 * rm.softmax_cross_entropy(o, t), 0.1, capture=capture)
    with pytest.raises(rm.LabelError, match=r"\(y \+ 1\) // 2"):
        fit(model, PAIRS, 2 * Y - 1, 4)
    assert model.get_weights()[0] == 1
    margin = gain(lambda o, t: o[:, 1] * t, capture=capture)
    assert_close(fit(margin, PAIRS, 2 * Y - 1)["loss"], [np.mean(PAIRS[:, 1] * (2 * Y - 1))])


@pytest.mark.parametrize("base", [Gain, KerasGain])
def test_an_accidental_broadcast_in_compute_loss_is_refused(base):
    class Own(base):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return rm.mean((y - y_pred) ** 2)

    model = Own()
    model.compile("sgd")
    with pytest.raises(rm.ShapeError, match="compute_loss combines"):
        fit(model, SCORES, Y)
    assert_close(model.test_on_batch(SCORES, SCORES + 2), 4)
