"""Every loss and metric against NumPy: with weights, masks and each form of label, and far out."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import losses, metrics
from tests.keras import loss_references as references
from tests.keras.loss_references import LOSSES, METRICS, OWN_METRICS, spread

_random = np.random.default_rng(0)
SCORES = _random.standard_normal((6, 4, 7)).astype(np.float32)
LABELS, BITS = _random.integers(7, size=(6, 4)), _random.integers(2, size=SCORES.shape)
KEPT = np.arange(4) < np.array([4, 1, 3, 2, 4, 2])[:, None]
TARGETS = {
    "real": _random.uniform(0.5, 2, SCORES.shape),
    "binary": BITS,
    "signs": 2 * BITS - 1,
    "one-hot": np.eye(7)[LABELS],
    "labels": np.eye(7)[LABELS],
}
WEIGHTS = {
    "plain": None,
    "samples": np.arange(6.0),
    "steps": _random.uniform(0, 2, (6, 4)),
    "column": _random.integers(1, 99, (6, 4, 1)).astype(np.int8),
}


class Passing(keras.Layer):
    """Gives its first input, through an activation, with the second as its mask."""

    def __init__(self, activation, is_masking):
        super().__init__()
        self.activation, self.is_masking = keras.activations.get(activation), is_masking
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, inputs):
        return self.activation(inputs[0] * self.gain)

    def compute_mask(self, inputs, mask=None):
        return inputs[1] > 0 if self.is_masking else None


def passing(activation, is_masking=False):
    inputs = [keras.Input(SCORES.shape[1:]), keras.Input(KEPT.shape[1:])]
    return keras.Model(inputs, Passing(activation, is_masking)(inputs))


def forms_of(kind):
    """The same targets, as users have them."""
    if kind == "labels":
        return [LABELS, LABELS[..., None].astype(np.uint8), LABELS * 1.0, LABELS.astype(np.int16)]
    types = {"real": [float, "f4"], "signs": [int, "i1", float]}.get(kind, [int, bool, "u1", float])
    return [TARGETS[kind].astype(each) for each in types]


def check(name, from_logits, weighting, is_masking, form=0):
    kind, activation, reference = LOSSES[name]
    y, wanted, given = TARGETS[kind], OWN_METRICS.get(name, METRICS[kind]), WEIGHTS[weighting]
    model = passing(None if from_logits else activation, is_masking)
    made = lambda prefix: [getattr(metrics, each)(name=prefix + each) for each in wanted]
    loss = getattr(losses, name)(**{"from_logits": True} if from_logits else {})
    model.compile("sgd", loss, metrics=made(""), weighted_metrics=made("w"))
    targets = forms_of(kind)[form % len(forms_of(kind))]
    logs = model.evaluate([SCORES, KEPT], targets, 6, 0, given, return_dict=True)

    counts = KEPT * 1.0 if is_masking else np.ones(KEPT.shape)
    weights = counts if given is None else counts * spread(np.squeeze(given), counts)
    x, values = SCORES.astype(float), reference(y, SCORES.astype(float))
    expected = {"loss": (values * spread(weights, values)).sum() / spread(counts, values).sum()}
    expected |= {each: function(y, x, counts) for each, function in wanted.items()}
    expected |= {f"w{each}": function(y, x, weights) for each, function in wanted.items()}
    assert logs == pytest.approx(expected, rel=2e-5, abs=1e-6)


QUICK = "MeanSquaredError", "Hinge"


def cases(is_quick):
    pairs = [(name, False) for name in LOSSES] + [(n, True) for n in LOSSES if "entropy" in n]
    mark = lambda *pair: () if is_quick(*pair) else pytest.mark.full
    return [pytest.param(*pair, marks=mark(*pair)) for pair in pairs]


def test_none_is_left_out():
    classes = lambda module: {name for name in module.__all__ if name[0].isupper()}
    assert set(LOSSES) == classes(losses) - {"Loss"}
    tried = set(OWN_METRICS).union(*METRICS.values())
    assert tried == classes(metrics) - {"Metric", "Mean", "Sum", "MeanMetricWrapper"}


@pytest.mark.parametrize(
    ("name", "from_logits"), cases(lambda name, _: "entropy" in name or name in QUICK)
)
def test_with_weights_masks_and_each_form_of_target(name, from_logits):
    for at, weighting in enumerate(WEIGHTS):
        for is_masking in (False, True):
            check(name, from_logits, weighting, is_masking, at + is_masking)


@pytest.mark.parametrize(
    ("name", "from_logits"), cases(lambda n, logits: logits and n == "BinaryCrossentropy")
)
def test_the_same_on_a_gpu(name, from_logits, gpu):
    check(name, from_logits, "plain", False)
    check(name, from_logits, "steps", True)


@pytest.mark.parametrize("is_masking", [False, True])
@pytest.mark.parametrize("name", [n for n in LOSSES if LOSSES[n][0] not in ("real", "signs")])
def test_with_class_weights(name, is_masking):
    kind, activation, reference = LOSSES[name]
    table, values = np.array([0.5, 3, 1, 1, 0, 1, 1]), reference(TARGETS[kind], SCORES)
    given = {0: 0.5, 1: 3} | ({} if kind == "binary" else {4: 0})
    counts = spread(KEPT if is_masking else np.ones(6), values)
    expected = (values * counts * table[BITS if kind == "binary" else LABELS]).sum() / counts.sum()
    for targets in forms_of(kind):
        model = passing(activation, is_masking)
        model.compile("sgd", getattr(losses, name)())
        found = model.train_on_batch([SCORES, KEPT], targets, class_weight=given)
        assert found == pytest.approx(expected, rel=2e-5)


# Far from 1

SIZES = np.array([0, 1e-30, 1e-10, 1e-4, 0.3, 20, 90, 200, 1e10, 1e18, 1e30], np.float32)
FAR = {
    "MeanAbsoluteError": ({}, lambda y, x: abs(y - x)),
    "Huber": ({}, LOSSES["Huber"][2]),
    "LogCosh": ({}, references.log_cosh),
    "Hinge": ({}, references.hinge),
    "MeanSquaredLogarithmicError": ({}, references.squared_log),
    "BinaryCrossentropy": ({"from_logits": True}, references.binary_entropy),
    **{
        f"BinaryFocalCrossentropy-{gamma}": (
            {"from_logits": True, "gamma": gamma},
            lambda y, x, gamma=gamma: references.binary_focal(y, x, gamma),
        )
        for gamma in (0, 0.1, 0.5, 2)
    },
}


def values_and_slopes(loss, y, x):
    x = rm.Variable(x)
    values = loss(y, x)
    return np.asarray(values), np.asarray(rm.sum(values).grad().get(x))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if "-0.5" in n else pytest.mark.full) for n in FAR]
)
def test_an_elementwise_loss_keeps_its_digits(name, device):
    settings, reference = FAR[name]
    loss = getattr(losses, name.split("-")[0])(reduction=None, **settings)
    x = np.tile(np.r_[SIZES, -SIZES], 2)[:, None]
    y = np.repeat([0.0, 1], len(x) // 2)[:, None]
    values, slopes = values_and_slopes(loss, y, x)
    x = x.astype(float)
    np.testing.assert_allclose(values, reference(y, x)[:, 0], rtol=3e-5, atol=1e-36)
    step = np.maximum(abs(x) * 1e-7, 1e-9)
    expected = (reference(y, x + step) - reference(y, x - step)) / (2 * step)
    is_smooth = abs(x) >= 1e-4
    np.testing.assert_allclose(slopes[is_smooth], expected[is_smooth], rtol=1e-3, atol=1e-30)
    assert np.isfinite(slopes).all()


@pytest.mark.full
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_loss_over_classes_is_right_at_any_score(activation, gamma, device):
    x = np.r_[SIZES, -SIZES][:, None] * np.array([1, 0, -1], np.float32)
    y, squash = np.eye(3)[[0] * len(x)], keras.activations.get(activation)
    loss = losses.CategoricalFocalCrossentropy(0.25, gamma, not activation, reduction=None)
    values, slopes = values_and_slopes(lambda y, x: loss(y, squash(x)), y, x)
    x = x.astype(float)
    np.testing.assert_allclose(values, references.focal(y, x, gamma), rtol=3e-5, atol=1e-7)
    step = np.maximum(abs(x).max(1, keepdims=True) * 1e-7, 1e-6)
    change = lambda e: references.focal(y, x + e, gamma) - references.focal(y, x - e, gamma)
    expected = np.stack([change(step * each) for each in np.eye(3)], 1) / (2 * step)
    np.testing.assert_allclose(slopes, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.full
def test_the_cosine_is_that_of_the_directions_at_any_length(device):
    x, y = SIZES[3:, None] * np.array([3, 4], np.float32), np.tile([1.0, 0], (8, 1))
    values, slopes = values_and_slopes(losses.cosine_similarity, y, x)
    np.testing.assert_allclose(values, -0.6, rtol=1e-6)
    np.testing.assert_allclose(slopes * SIZES[3:, None], [[-0.128, 0.096]] * 8, rtol=1e-5)


@pytest.mark.parametrize(
    "name", [name for name in LOSSES if LOSSES[name][1] in ("sigmoid", "softmax", "exponential")]
)
def test_a_loss_of_probabilities_is_finite_at_0_and_1(name):
    p = np.array([[0, 1], [1, 0], [1e-30, 1], [1e-30, 1e-30], [1e-42, 1]] * 2, np.float32)
    labels, settings = np.repeat([0, 1], 5), {"gamma": 0.5} if "Focal" in name else {}
    y = labels if "Sparse" in name else np.eye(2)[labels]
    for each in values_and_slopes(getattr(losses, name)(reduction=None, **settings), y, p):
        assert np.isfinite(each).all()
