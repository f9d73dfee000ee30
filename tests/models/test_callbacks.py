"""The callbacks that watch and steer a run."""

import struct

import numpy as np
import pytest

import renom_like as rm
from renom_like import callbacks
from tests.models.support import Scale, column, compiled, fit

DATA = column(1, 1), column(0, 0)


def scripted(values, callback, name="val_loss"):
    """A run in which `name` takes these values, and the weight at epoch n is n."""

    def end(epoch, logs):
        logs[name] = values[epoch]
        model.set_weights([[epoch + 1]])

    model = compiled(Scale(), lr=1)
    script = callbacks.LambdaCallback(on_epoch_end=end)
    return fit(model, *DATA, epochs=len(values), callbacks=[script, callback]), model.weight


def test_the_order_of_the_calls_and_what_they_are_given(device):
    def hook(name):
        return lambda *arguments: calls.append((name[3:], *arguments))

    names = [n for n in vars(callbacks.Callback) if n.startswith("on_") and n[3:8] != "batch"]
    callback, calls = callbacks.LambdaCallback(**{name: hook(name) for name in names}), []
    model = compiled(Scale(), "mae")
    fit(model, column(1, 3), DATA[1], 1, shuffle=False, validation_data=DATA, callbacks=[callback],
        validation_batch_size=2)  # fmt: skip
    assert callback.model is model and (callback.params["epochs"], callback.params["steps"]) == (
        1,
        2,
    )
    model.predict(DATA[0], verbose=0, callbacks=[callback])
    assert calls == [
        ("train_begin", {}),
        ("epoch_begin", 0, {}),
        ("train_batch_begin", 0, {}),
        ("train_batch_end", 0, {"loss": 1}),
        ("train_batch_begin", 1, {}),
        ("train_batch_end", 1, {"loss": 2}),
        ("test_begin", {}),
        ("test_batch_begin", 0, {}),
        ("test_batch_end", 0, {"loss": 1}),
        ("test_end", {"loss": 1}),
        ("epoch_end", 0, {"loss": 2, "val_loss": 1}),
        ("train_end", {"loss": 2, "val_loss": 1}),
        ("predict_begin", {}),
        ("predict_batch_begin", 0, {}),
        ("predict_batch_end", 0, {}),
        ("predict_end", {}),
    ]
    with pytest.raises(TypeError, match="no method on_epoch_ended"):
        callbacks.LambdaCallback(on_epoch_ended=print)


def test_a_callback_stops_a_run_after_the_present_batch_and_the_next_run_starts():
    class Stop(callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            self.model.stop_training = True

    model = compiled(Scale())
    assert fit(model, *DATA, 1, 5, callbacks=[Stop()]) == {"loss": [1]}
    assert len(model.seen) == 1
    assert fit(model, *DATA, 1, 2) == {"loss": [1, 1]}


@pytest.mark.parametrize(
    ("values", "settings", "epochs", "weight"),
    [
        ([3, 1, 2], {"patience": 5, "restore_best_weights": True}, 3, 2),
        ([3, 1, 2, 2, 0], {"patience": 2, "restore_best_weights": True}, 4, 2),
        ([3, 1, 1, 0], {}, 3, 3),
        ([3, 2.9, 1], {"min_delta": 0.2}, 2, 2),
        ([1, 2, 3, 4, 5], {"start_from_epoch": 2}, 4, 4),
        ([5, 4, 4, 1], {"baseline": 2, "patience": 2}, 3, 3),
        ([1, 2, 1, 3], {"mode": "max"}, 3, 3),
        ([1, 2, 1, 3], {"monitor": "val_accuracy"}, 3, 3),
        ([1, np.nan, np.nan, 0], {"patience": 2, "restore_best_weights": True}, 3, 1),
    ],
)
def test_early_stopping(values, settings, epochs, weight):
    callback = callbacks.EarlyStopping(**settings)
    for _ in range(2):
        history, final = scripted(values, callback, callback.monitor)
        assert (len(history["loss"]), final) == (epochs, weight)


def test_a_monitor_that_is_missing_or_has_no_known_direction():
    with pytest.warns(UserWarning, match="follows 'val_loss', but the logs have only loss"):
        fit(compiled(Scale()), *DATA, callbacks=[callbacks.EarlyStopping()])
    with pytest.raises(ValueError, match="whether 'score' is to fall or rise"):
        fit(compiled(Scale()), *DATA, callbacks=[callbacks.EarlyStopping("score")])


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"patience": 1}, [1, 1, 1, 0.5, 0.25, 0.125, 0.125]),
        ({"patience": 2}, [1, 1, 1, 1, 0.5, 0.5, 0.5]),
        ({"patience": 1, "cooldown": 2}, [1, 1, 1, 0.5, 0.5, 0.25, 0.25]),
        ({"patience": 1, "min_lr": 0.3}, [1, 1, 1, 0.5, 0.3, 0.3, 0.3]),
    ],
)
def test_reduce_on_plateau(settings, rates):
    callback = callbacks.ReduceLROnPlateau(factor=0.5, **settings)
    assert scripted([3, 2, 2, 2, 2, 1, 1], callback)[0]["learning_rate"] == rates


@pytest.mark.parametrize("schedule", [lambda epoch, rate: rate / 2, lambda epoch: 0.25 / 2**epoch])
def test_the_scheduler_sets_the_rate_that_the_steps_use(device, schedule):
    model = compiled(Scale(), "mae", 0.5)
    history = fit(model, *DATA, epochs=2, callbacks=[callbacks.LearningRateScheduler(schedule)])
    assert history["learning_rate"] == [0.25, 0.125]
    assert model.weight == 0.625


@pytest.mark.parametrize(
    "callback", [callbacks.ReduceLROnPlateau(), callbacks.LearningRateScheduler(lambda epoch: 1)]
)
def test_setting_the_rate_of_a_scheduled_optimizer_is_refused_before_the_first_step(callback):
    model = compiled(Scale(), lr=rm.schedules.CosineDecay(0.1, 10))
    with pytest.raises(ValueError, match="not a schedule"):
        fit(model, *DATA, callbacks=[callback])
    assert not model.seen


def test_terminate_on_nan(device, capsys):
    model = compiled(Scale(), lambda output, target: rm.sum(rm.log(output)))
    stop = [callbacks.TerminateOnNaN()]
    with np.errstate(all="ignore"):
        history = fit(model, column(1, -1, 1), np.zeros(3), 1, 3, shuffle=False, callbacks=stop)
    assert len(model.seen) == 2 and np.isnan(history["loss"]).tolist() == [True]
    assert "nan at batch 1" in capsys.readouterr().out


def test_csv_rows_are_written_at_once_appended_or_replaced(tmp_path):
    def run(append, **settings):
        logger = callbacks.CSVLogger(path, ";", append)
        look = callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(path.read_text()))
        fit(compiled(Scale()), *DATA, validation_data=DATA, callbacks=[logger, look], **settings)
        return path.read_text().split()

    path, seen = tmp_path / "new" / "log.csv", []
    rows = ["epoch;loss;val_loss", "0;1.0;NA", "1;1.0;1.0"]
    assert run(True, epochs=2, validation_freq=2) == rows
    assert seen[0].split() == rows[:2]
    assert run(True, epochs=3, initial_epoch=2) == [*rows, "2;1.0;1.0"]
    assert run(False) == [rows[0], "0;1.0;1.0"]


def events_in(folder):
    """A record is a length, its checksum, the event and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    data, events = b"".join(path.read_bytes() for path in sorted(folder.iterdir())), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        events += [(v.tag, event.step, v.simple_value or v.histo.sum) for v in event.summary.value]
    return events


def test_tensorboard(tmp_path):
    pytest.importorskip("tensorboardX")
    board = callbacks.TensorBoard(tmp_path, histogram_freq=2, update_freq=3)
    fit(compiled(Scale(2)), *DATA, 1, 2, validation_data=(column(3), [0]), callbacks=[board])
    assert events_in(tmp_path / "train") == [
        ("epoch_loss", 0, 4),
        ("model/w", 0, 2),
        ("batch_loss", 3, 4),
        ("epoch_loss", 1, 4),
    ]
    assert events_in(tmp_path / "validation") == [("epoch_loss", 0, 36), ("epoch_loss", 1, 36)]


@pytest.mark.parametrize("weight", [np.nan, 1e30])
def test_tensorboard_outlives_weights_that_have_diverged(tmp_path, weight):
    pytest.importorskip("tensorboardX")
    board = callbacks.TensorBoard(tmp_path, histogram_freq=1)
    fit(compiled(Scale(weight), "mae"), *DATA, callbacks=[board])
    assert [event[0] for event in events_in(tmp_path / "train")] == ["epoch_loss"]


def test_the_plot_has_a_panel_for_each_value_with_validation_at_its_epochs(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model = compiled(Scale(2), metrics=["mae"])
    fit(model, *DATA, epochs=2, validation_data=(column(3), [0]), validation_freq=2)
    figure = model.history.plot(tmp_path / "history.png")
    drawn = {p.get_title(): [line.get_xydata().tolist() for line in p.lines] for p in figure.axes}
    pyplot.close(figure)
    assert drawn == {"loss": [[[1, 4], [2, 4]], [[2, 36]]], "mae": [[[1, 2], [2, 2]], [[2, 6]]]}
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
