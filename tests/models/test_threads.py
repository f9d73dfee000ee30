"""Threads that use one model get the results of one thread."""

import copy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)


class Count(rm.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_true)


class Penalised(keras.layers.Layer):
    def call(self, x):
        self.add_loss(keras.ops.mean(x * x))
        return x


def library(capture="auto", metric="accuracy"):
    rm.set_renom_seed(0)
    layers = [rm.Dense(4, (4,)), rm.BatchNormalize((4,)), rm.Dropout(0.5), rm.Dense(2, (4,))]
    model = rm.Sequential(layers)
    model.compile("sgd", "softmax_cross_entropy", metrics=[metric], capture=capture)
    return model


def of_keras():
    rm.set_renom_seed(0)
    layers = keras.layers
    hidden = [layers.Dense(4), layers.BatchNormalization(), Penalised(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


MODELS = {"traced": library, "eager": lambda: library(False), "keras": of_keras}


def after_batches(function):
    hooks = (f"on_{kind}_batch_end" for kind in ("train", "test", "predict"))
    return [rm.callbacks.LambdaCallback(**dict.fromkeys(hooks, lambda *_: function()))]


def together(*jobs):
    """Each job takes callbacks, through which the threads go batch by batch."""
    barrier, active = threading.Barrier(len(jobs), timeout=60), rm.is_cuda_active()

    def run(job):
        with rm.use_cuda(active):
            return job(after_batches(barrier.wait))

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


@pytest.mark.parametrize("name", MODELS)
def test_two_evaluate(name, device):
    model = MODELS[name]()
    jobs = [lambda c, y=y: model.evaluate(X, y, 4, 0, callbacks=c) for y in (Y, 1 - Y)]
    expected = [job([]) for job in jobs]
    np.testing.assert_allclose(together(*jobs), expected, rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_one_fits_while_another_infers(name, method, device):
    def outcome(is_threaded):
        model, results = MODELS[name](), []
        data = (X,) if method == "predict" else (X, Y)

        def infer():
            with rm.use_cuda(active):
                results.append(getattr(model, method)(*data, batch_size=8, verbose=0))

        with ThreadPoolExecutor(1) as pool:
            each_batch = (lambda: pool.submit(infer).result(60)) if is_threaded else infer
            history = model.fit(X, Y, 8, verbose=0, callbacks=after_batches(each_batch)).history
        return [*history.values(), *model.get_weights(), *results]

    active = rm.is_cuda_active()
    for found, expected in zip(outcome(True), outcome(False), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("make", [library, of_keras, lambda: library(metric=Count())])
def test_with_no_order_at_all(make):
    alone = make()
    expected = alone.fit(X, Y, 2, epochs=3, verbose=0).history
    model, done, interval = make(), threading.Event(), sys.getswitchinterval()

    def infer():
        while not done.is_set():
            twice = model.predict(X[[0, 0]], verbose=0)
            np.testing.assert_allclose(twice[0], twice[1], rtol=1e-6)
            model.evaluate(X, 1 - Y, 8, verbose=0)

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(infer)
        try:
            assert model.fit(X, Y, 2, epochs=3, verbose=0).history == expected
        finally:
            done.set()
            sys.setswitchinterval(interval)
    other.result()
    for pair in zip(model.get_weights(), alone.get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)


def test_a_direct_call_does_not_follow_another_threads_fit():
    model, found = library(), []
    model.set_models(inference=True)

    def compare():
        with ThreadPoolExecutor(1) as pool:
            found.append((pool.submit(model, X).result(), model.predict(X, verbose=0)))

    model.fit(X, Y, 12, verbose=0, callbacks=after_batches(compare))
    for pair in found:
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_a_forward_may_hand_work_to_threads():
    class Branched(rm.Model):
        def __init__(self):
            self.layer = rm.Dense(2, (4,))

        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self.layer, x).result()

    model = Branched()
    model.compile("sgd", "softmax_cross_entropy", capture=False)
    before = model.get_weights()[0]
    model.fit(X, Y, verbose=0)
    assert (model.get_weights()[0] != before).all()
    with model.train():
        assert rm.sum(model(X)).grad().get(model.layer.params.w).shape == (4, 2)


def test_a_copy_that_is_made_during_fit_is_not_left_in_training():
    model, copies = library(), []
    model.fit(X, Y, verbose=0, callbacks=after_batches(lambda: copies.append(copy.deepcopy(model))))
    assert not any(layer.auto_update for layer in copies[0].iter_models())


def test_first_calls_that_meet_make_one_set_of_weights():
    def slowly(shape):
        time.sleep(0.02)
        return np.random.randn(*shape)

    model = rm.Sequential([rm.Dense(2, initializer=slowly)])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: model.predict(X, verbose=0), range(2))
    np.testing.assert_array_equal(first, second)


def test_first_calls_that_meet_build_a_keras_layer_once():
    class Slow(keras.layers.Layer):
        def build(self, shape):
            time.sleep(0.02)
            self.w = self.add_weight(shape[1:], "random_normal")

        def call(self, x):
            return x * self.w

    layer = Slow()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(layer, [X, X])
    assert len(layer.weights) == 1
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("capture", ["auto", False])
def test_no_update_falls_within_an_eager_step(capture):
    class Twice(rm.Sequential):
        def forward(self, x):
            first = self[0](x)
            if not self.inference:
                return first
            first.as_ndarray()
            is_reading.set()
            time.sleep(0.05)
            return first - self[0](x)

    model, is_reading = Twice([rm.Dense(2, (4,))]), threading.Event()
    model.compile("sgd", "softmax_cross_entropy", capture=capture)
    model.train_on_batch(X, Y)
    with ThreadPoolExecutor(1) as pool:
        difference = pool.submit(model.predict, X, verbose=0)
        assert is_reading.wait(60)
        model.train_on_batch(X, Y)
    assert not difference.result().any()
