"""PyDataset, callbacks and schedules. The expected calls and values are those of Keras 3.16."""

import itertools
import pickle
import random
import time
import tracemalloc

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import callbacks
from renom_like.keras.optimizers import schedules

X, Y = np.arange(16.0).reshape(8, 2) / 16, np.ones((8, 1))


def linear(metrics=None):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=metrics)
    return model


class Noting(keras.utils.PyDataset):
    def __init__(self, count):
        self.count, self.calls = count, ""
        self.shape, self.dtype, self.batch, self.data = (count, 2), "float32", 2, X

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, index):
        self.calls += str(index)
        return X[:2], Y[:2]

    def __call__(self):
        raise AssertionError("It is no function.")

    def on_epoch_begin(self):
        self.calls += "("

    def on_epoch_end(self):
        self.calls += ")"


@pytest.mark.parametrize(
    ("count", "steps", "training", "validation"),
    [
        (3, None, "(012)(012)", "(012)(012)"),
        (3, 3, "(012)(012)", "(012)(012)"),
        (4, 2, "(01)(23)", "(01)(01)"),
        (None, 2, "(01)(23)", "(01)(01)"),
        # Keras cuts the second epoch short.
        (3, 2, "(01)(2)(0)", "(01)(01)"),
    ],
)
def test_the_calls_of_a_dataset(device, count, steps, training, validation):
    data, held_out = Noting(count), Noting(count)
    options = {"steps_per_epoch": steps, "validation_steps": steps, "validation_data": held_out}
    linear().fit(data, epochs=2, shuffle=False, verbose=0, **options)
    assert (data.calls, held_out.calls) == (training, validation)


def test_iterating_over_a_dataset():
    finite, endless = Noting(3), Noting(None)
    assert len(list(finite)) == len(finite) == 3 and finite.calls == "012"
    assert len(list(itertools.islice(endless, 5))) == 5
    with pytest.raises(TypeError, match="no length, since num_batches is None"):
        len(endless)
    with pytest.raises(NotImplementedError, match="must define __len__ or num_batches"):
        linear().fit(keras.utils.PyDataset())


def test_the_attributes_of_any_source_may_have_any_name():
    class Plain:
        def __init__(self):
            self.shape, self.batch, self.data = (8, 2), 4, X

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return self.data[index * 4 : index * 4 + 4]

    model = linear()
    assert np.array_equal(model.predict(Plain(), verbose=0), model.predict(X, 4, verbose=0))


@pytest.mark.parametrize("module", [np.random, random])
@pytest.mark.parametrize("every", [1, 5])
def test_a_source_and_a_callback_draw_as_in_a_plain_loop(module, every):
    def batches():
        for _ in range(12):
            drawn.append(("source", module.random()))
            yield X, Y

    def end(batch, logs):
        time.sleep(0.002)  # time enough for a source that would run ahead
        if batch % every == every - 1:
            drawn.append(("callback", module.random()))

    model, drawn = linear(), []
    module.seed(1)
    model.fit(batches, verbose=0, callbacks=[callbacks.LambdaCallback(on_train_batch_end=end)])
    in_fit, drawn = drawn, []
    module.seed(1)
    for index, _ in enumerate(batches()):
        end(index, {})
    assert in_fit == drawn


class Stopping(callbacks.Callback):
    def __init__(self):
        self.outputs = []

    def on_test_batch_end(self, batch, logs=None):
        self.model.stop_evaluating = batch == 1

    def on_predict_batch_end(self, batch, logs=None):
        self.outputs.append(logs["outputs"])
        self.model.stop_predicting = batch == 1


def check_stopping(**where):
    model, stop = linear(), Stopping()
    options = {"batch_size": 2, "verbose": 0, **where}
    loss = model.evaluate(X, Y, callbacks=[stop], **options)
    assert loss == model.evaluate(X[:4], Y[:4], **options) != model.evaluate(X, Y, **options)
    outputs = model.predict(X, callbacks=[stop], **options)
    assert np.array_equal(outputs, model.predict(X, **options)[:4])
    assert np.array_equal(outputs, np.concatenate(stop.outputs))
    history = model.fit(X, Y, epochs=2, validation_data=(X, Y), callbacks=[stop], **options).history
    assert history["val_loss"][1] == model.evaluate(X[:4], Y[:4], **options)


def test_a_callback_stops_evaluation_and_prediction(device):
    check_stopping()


def test_and_does_so_on_two_gpus(two_gpus):
    check_stopping(devices=[0, 1])


def jaccard_distance(y_true, y_pred):
    return keras.ops.abs(y_true - y_pred)


MONITORS = [
    callbacks.EarlyStopping,
    callbacks.ReduceLROnPlateau,
    lambda monitor: callbacks.ModelCheckpoint("best.keras", monitor, save_best_only=True),
]


@pytest.mark.parametrize("make", MONITORS)
def test_the_metric_says_which_way_is_better(make, tmp_path, monkeypatch):
    def fit(callback, metric):
        history = linear([metric]).fit(X, Y, 8, 3, 0, [callback], validation_data=(X, Y)).history
        return history[callback.monitor]

    monkeypatch.chdir(tmp_path)
    for name in ("accel_mae", "val_accel_mae"):
        values = fit(callback := make(name), keras.metrics.MeanAbsoluteError("accel_mae"))
        assert callback.best == values[2] < values[0]
    with pytest.raises(ValueError, match="'jaccard_distance' is to fall or rise"):
        fit(make("jaccard_distance"), jaccard_distance)


@pytest.mark.parametrize(
    "schedule",
    [lambda *given: given[1] / 2, lambda epoch, rate: rate * keras.ops.exp(np.log(0.5))],
)
def test_a_scheduler_may_take_any_arguments_and_give_a_tensor(device, schedule):
    scheduler = callbacks.LearningRateScheduler(schedule)
    rates = linear().fit(X, Y, 8, 2, 0, [scheduler]).history["learning_rate"]
    np.testing.assert_allclose(rates, [0.005, 0.0025], 1e-6)


def test_a_history_knows_its_model_and_can_be_pickled():
    model = linear()
    history = model.fit(X, Y, verbose=0)
    assert history.model is model and pickle.loads(pickle.dumps(history)).history == history.history


@pytest.mark.parametrize(
    ("schedule", "name", "rates"),
    [
        (schedules.ExponentialDecay(0.1, 2, 0.5), "ExponentialDecay", [0.1, 0.07071068, 0.05]),
        (schedules.InverseTimeDecay(0.1, 2, 0.5), "InverseTimeDecay", [0.1, 0.08, 0.06666667]),
        (schedules.PiecewiseConstantDecay([1], [1, 2]), "PiecewiseConstant", [1, 1, 2]),
        (schedules.PolynomialDecay(0.1, 2), "PolynomialDecay", [0.1, 0.05005, 0.0001]),
        (schedules.CosineDecay(0.1, 3), "CosineDecay", [0.1, 0.075, 0.025]),
        (schedules.CosineDecayRestarts(0.1, 2), "SGDRDecay", [0.1, 0.05, 0.1]),
    ],
)
def test_a_schedule_is_made_again_and_takes_arrays(schedule, name, rates):
    again = type(schedule).from_config(schedule.get_config())
    for each in (again, schedules.deserialize(schedules.serialize(schedule))):
        assert each.get_config()["name"] == name
        np.testing.assert_allclose(each(np.arange(3)), rates, 1e-6)
        np.testing.assert_allclose(each(keras.ops.convert_to_tensor(1)), rates[1], 1e-6)


@pytest.mark.parametrize("in_batches", [False, True])
def test_predict_takes_little_more_memory_than_its_result(device, in_batches):
    model = rm.Sequential([rm.Dense(1000)])
    x = np.arange(1000.0)[:, None]
    model.predict(x[:50], 25, verbose=0)
    tracemalloc.start()
    try:
        outputs = model.predict(iter(np.split(x, 40)) if in_batches else x, 25, verbose=0)
        assert tracemalloc.get_traced_memory()[1] < 1.3 * outputs.nbytes
    finally:
        tracemalloc.stop()
    weights, _ = model.get_weights()
    np.testing.assert_allclose(outputs, x * weights, 1e-6)


def test_outputs_that_cannot_be_joined_are_named():
    with pytest.raises(rm.ShapeError, match=r"\(2, 1\) for one batch, but earlier.*\(2,\)"):
        rm.Sequential([rm.Relu()]).predict(iter([X, Y[:2]]), verbose=0)
