"""A number or an ndarray may be read from a step, unless the step then loses a gradient."""

import gc
import math
import weakref

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from tests.core.test_numpy import WAYS, Holder, trained
from tests.support import assert_close, normal

X = normal(4, 3)


def stored(node):
    array = np.zeros(1)
    array[0] = node
    return array


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("read", [math.exp, float, lambda node: node.item(), stored])
def test_a_weight_that_only_gives_a_number_is_an_error(way, read):
    with pytest.raises(TypeError, match=r"shape \(10, 4\) in .* Python number.*stop_gradient"):
        trained(lambda h: np.ones((4, 4)) * read(rm.mean(h)), way)


@pytest.mark.parametrize("way", WAYS)
def test_a_number_may_be_logged_and_branched_on(device, way):
    seen = []

    def logged(h):
        seen.append(rm.sum(h * h).item())
        return rm.mean(h, 1) if float(rm.mean(abs(h))) > 0 else None

    assert_close(trained(logged, way), trained(lambda h: rm.mean(h, 1), "loop"), 1e-4)
    assert len(set(seen)) >= 3


class Tempered(keras.Model):
    def __init__(self, trainable):
        super().__init__()
        self.dense = keras.layers.Dense(1)
        self.log_scale = self.add_weight(shape=(), initializer="zeros", trainable=trainable)

    def call(self, x):
        return self.dense(x) * math.exp(self.log_scale)


def test_a_weight_given_to_math(device):
    frozen, model = Tempered(False), Tempered(True)
    for each in (frozen, model):
        each.compile("sgd", "mse")
    assert np.isfinite(frozen.train_on_batch(X, X[:, :1]))
    before = model.predict(X)
    with pytest.raises(TypeError, match=r"shape \(\) in Tempered gets no gradient"):
        model.fit(X, X[:, :1], verbose=0)
    np.testing.assert_array_equal(model.predict(X), before)


class Heads(rm.Model):
    def __init__(self):
        self.first, self.second = rm.Dense(1), rm.Dense(1)

    def forward(self, x):
        losses = [rm.sum(head(x)) for head in (self.first, self.second)]
        self.logs = [float(each) for each in losses]
        return losses


def test_logged_losses_may_have_passes_of_their_own():
    model, other = Heads(), Heads()
    with model.train(), other.train():
        other(X)
        losses = model(X)
    for loss, head in zip(losses, (model.first, model.second), strict=True):
        assert_close(loss.grad().get(head.params.b), [[4]])


def test_an_ndarray_that_is_fed_back_after_the_block(device):
    with Holder().train() as model:
        y = model.params.w * 2
    for array in (np.asarray(y), np.asarray(y)[:1]):
        with pytest.raises(NotImplementedError, match=r"np\.asarray.*as_ndarray"):
            rm.sum(y + array).grad()
    with pytest.raises(RuntimeError, match=r"No Variable has a gradient.*np\.asarray"):
        rm.sum(np.array(y) ** 2).grad().update(rm.Sgd())


def test_an_ndarray_as_a_target_or_as_the_next_input(device):
    model, state = rm.Sequential([rm.Dense(3)]), X
    for _ in range(2):
        with model.train():
            y = model(state)
        target, state = np.array(y), np.asarray(y)
        target[:, 0] += 1
        assert_close(rm.sum(rm.square(y - target)).grad().get(model.l0.params.b), [[-8, 0, 0]])


def test_numpy_reads_a_direct_call_with_training(device):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), keras.layers.Dropout(0.5)])
    draws = np.stack([model(X, training=True) for _ in range(3)])
    assert_close(np.median(draws, axis=0), np.median(draws.as_ndarray(), axis=0))


def test_a_frozen_variable_gets_no_partial_gradient(device):
    w, frozen = rm.Variable(X), rm.Variable(X, auto_update=False)
    assert_close(rm.sum(w * frozen).grad().get(frozen), X)
    with pytest.raises(LookupError, match="incomplete: it is frozen"):
        rm.sum(w * frozen + frozen * 2).grad().get(frozen)


def test_a_variable_that_no_model_holds_chains_no_graphs():
    scale, seen = rm.Variable(np.ones(3)), []

    class Scaled(rm.Model):
        def __init__(self):
            self.lstm = rm.Lstm(2)

        def forward(self, x):
            seen.append(weakref.ref(scaled := x * scale))
            return self.lstm(scaled)

    model = Scaled()
    for _ in range(20):
        model(X)
    gc.collect()
    assert sum(each() is not None for each in seen) <= 2


@pytest.mark.parametrize("form", ["functional", "sequential"])
def test_float64_ids_reach_an_integer_input_whole(device, form):
    ids, start = np.array([[2.0**24 + 1], [1700000061.7]]), keras.Input((1,), dtype="int32")
    digit = keras.layers.Lambda(lambda x: x % 10)
    model = (
        keras.Model({"id": start}, digit(start))
        if form == "functional"
        else keras.Sequential([start, digit])
    )
    x = {"id": ids} if form == "functional" else ids
    for y in (model(x), model.predict(x), model.predict(iter([(x,)]))):
        assert np.asarray(y).tolist() == [[7], [1]]


def test_the_sign_of_a_gradient_is_a_constant(device):
    x, w = rm.Variable(X), rm.Variable(X)
    slope = rm.sum(x * x).grad().get(x)
    for _ in range(2):  # the second call of an op takes a shorter way
        assert_close(rm.sum(w * np.sign(slope)).grad().get(w), np.sign(X))
