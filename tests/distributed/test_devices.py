"""`devices=`: several GPUs in one process give the results of one."""

import sys
import threading

import numpy as np
import pytest

import renom_like as rm
from renom_like.distributed import _buckets, _gpu_sums
from tests.distributed import support
from tests.distributed.support import CASES, Net, assert_same, compiled, data, launch, outcome
from tests.support import assert_close, convnet, digits, normal

BOTH = [0, 1]


def compare(run):
    results = []
    for devices in (None, BOTH):
        rm.set_renom_seed(0)
        results.append(run(devices))
    assert_same(results[1], results[0])


@pytest.mark.parametrize("name", CASES)
def test_two_gpus_give_the_result_of_one(two_gpus, name):
    compare(CASES[name])


@pytest.mark.parametrize(
    ("gpus", "way"),
    [
        (3, "copies"),
        (8, "nccl"),
        *(pytest.param(*each, marks=pytest.mark.full) for each in [(3, "nccl"), (8, "copies")]),
    ],
)
def test_more_gpus_and_their_traffic(gpus, way):
    options = ["--inject", "no-peer-access"] * ((gpus, way) == (3, "copies"))
    assert "checked" in launch("many_gpus", way, gpus=gpus, options=options)


def test_images_in_many_buckets(two_gpus, monkeypatch):
    monkeypatch.setattr(_buckets, "BUCKET_BYTES", 100)

    def run(devices):
        model = compiled(convnet())
        history = model.fit(*digits(7), 7, verbose=0, devices=devices).history
        return history | dict(enumerate(model.get_weights()))

    compare(run)


@pytest.mark.parametrize(
    "loss",
    [
        "mse",
        rm.cross_entropy,
        lambda output, y: rm.mean((output - y) ** 2),
        lambda output, y: rm.sum((output - y) ** 2, axis=1),
    ],
    ids=["mean", "sum", "one number", "one a sample"],
)
def test_losses_of_every_kind_on_two_outputs(two_gpus, loss):
    class Pair(Net):
        def forward(self, x):
            return [rm.sigmoid(super().forward(x)), rm.sigmoid(self.hidden(x))]

    def run(devices):
        x, y = data(11)[0], list(np.random.rand(2, 11, 3).round())
        model = compiled(Pair(3), loss=loss, metrics=[["auc"], ["mae"]])
        model.optimizer.gradient_accumulation_steps = 2
        history = model.fit(x, y, 5, 2, verbose=0, devices=devices).history
        predicted = np.array(model.predict(x, 5, verbose=0, devices=devices))
        return history | dict(enumerate([predicted, *model.get_weights()]))

    compare(run)


def test_recurrent_state_and_data_that_is_on_a_gpu(two_gpus):
    class Stepping(rm.Model):
        def __init__(self):
            self.cell = rm.Lstm(3)

        def forward(self, x):
            return [self.cell(x) for _ in range(2)][-1]

    def run(devices):
        model = compiled(Stepping())
        batches = rm.GPUDistributor(*data(9))
        history = model.fit(batches, batch_size=5, verbose=0, devices=devices).history
        return history | dict(enumerate(model.get_weights()))

    compare(run)


def test_16_bit_weights_are_summed_in_float32(two_gpus):
    rm.config.precision = np.float16
    results = []
    for devices in (None, BOTH):
        rm.set_renom_seed(0)
        model = compiled(Net(4))
        model.fit(*data(7), verbose=0, devices=devices)
        results.append(model.out.params.w)
    assert results[1].dtype == np.float16
    assert_close(*results, tolerance=2 * np.finfo(np.float16).eps)


def test_uneven_shards_count_each_sample_once(two_gpus):
    model = compiled(rm.Sequential([rm.Relu()]))
    x = np.eye(2)[[0, 1, 1, 1, 1]]
    assert model.evaluate(x, np.zeros(5, int), verbose=0, devices=BOTH)[1] == pytest.approx(0.2)
    assert model.predict(x[:0], verbose=0, devices=BOTH).shape == (0, 2)


def test_masks_differ_between_shards_and_repeat_between_runs(two_gpus):
    model, masks = rm.Sequential([lambda x: rm.dropout(x, 0.5)]), []
    for _ in range(2):
        rm.set_renom_seed(3)
        masks.append(model.predict(np.ones((4, 64)), 2, verbose=0, devices=BOTH))
    assert len({row.tobytes() for row in masks[0]}) == 4
    np.testing.assert_equal(*masks)


def test_batch_norm_uses_each_shards_statistics_and_averages_them(two_gpus):
    layer, x = rm.BatchNormalize(momentum=0.5), normal(4, 3)
    model = compiled(rm.Sequential([layer]), loss="mse", metrics=None)
    model.fit(x, x, shuffle=False, verbose=0, devices=BOTH)
    assert_close(layer._mov_mean[0], x.mean(0) / 2)
    assert_close(layer._mov_std[0], (x[:2].var(0, ddof=1) + x[2:].var(0, ddof=1)) / 4)
    # Three samples stay together, since a shard of one has no variance.
    assert np.isfinite(model.fit(x[:3], x[:3], verbose=0, devices=BOTH).history["loss"][0])


@pytest.mark.parametrize(("before", "after"), [(BOTH, [1]), ([0], [1, 0])])
def test_a_backup_resumes_on_another_number_of_gpus(two_gpus, tmp_path, before, after):
    expected = support.resumable(tmp_path / "whole", None)
    with pytest.raises(ZeroDivisionError):
        support.resumable(tmp_path, before, at_step_5=lambda: 1 / 0)
    assert_same(support.resumable(tmp_path, after, first_step=5), expected)


def test_the_model_goes_on_from_other_gpus(two_gpus):
    def run(devices):
        model = compiled(Net(4), metrics=["accuracy"], optimizer=rm.Adam())
        model.fit(*data(), verbose=0)
        model.fit(*data(), verbose=0, devices=devices and [1, 0])
        return outcome(model, epochs=1)

    compare(run)


@pytest.mark.parametrize(
    ("devices", "error", "text"),
    [
        ([0, 0], ValueError, "GPU 0 twice"),
        ([0, 99], ValueError, "no GPU 99"),
        ([-1], ValueError, "no GPU -1"),
        ([], ValueError, "empty"),
        *((each, TypeError, "list of GPU ids") for each in (2, "both", [0.0], [True])),
    ],
)
def test_bad_devices_are_refused_at_once(gpu, devices, error, text):
    model = compiled(Net(4))
    for method, arguments in (("fit", data()), ("evaluate", data()), ("predict", data()[:1])):
        with pytest.raises(error, match=text):
            getattr(model, method)(*arguments, devices=devices)
    assert not model.get_weights()


def test_a_metric_that_cannot_be_merged_is_refused(two_gpus):
    class Own(rm.metrics.Mean):
        def reset_state(self):
            self.seen = []

    model = compiled(rm.Sequential([rm.Relu()]), metrics=[Own()])
    with pytest.raises(TypeError, match=r"'own' would see only one shard.*merge_state"):
        model.evaluate(*data(), devices=BOTH)


def test_functions_that_hold_layers_use_the_replicas(two_gpus):
    class Closures(Net):
        def __init__(self):
            super().__init__(4)
            self.plain = normal
            self.parts = [
                lambda x: self.hidden(x),
                lambda x, layer=self.out: layer(x),
                lambda x, *, layers=(self.out,): x * scale + layers[0].params.b,
            ]

        def forward(self, x):
            assert self.plain is normal
            return self.parts[2](self.parts[1](self.parts[0](x)))

    def run(devices):
        def grow(*_):
            nonlocal scale
            scale += 1

        nonlocal scale
        scale, growing = 1, rm.callbacks.LambdaCallback(on_epoch_end=grow)
        return outcome(compiled(Closures()), devices, callbacks=[growing])

    scale = 1
    compare(run)


def test_locks_modules_and_files_among_the_attributes(two_gpus, tmp_path):
    class Holding(Net):
        def train_step(self, data):
            assert self.lock.acquire(blocking=False)
            print(self.tools["numpy"].shape(data[0]), file=self.log)
            logs = super().train_step(data)
            self.lock.release()
            return logs

    model = compiled(Holding(4))
    model(data()[0])
    model.lock, model.tools = threading.Lock(), {"numpy": np, "lock": threading.RLock()}
    with (tmp_path / "log").open("w") as model.log:
        model.fit(*data(), verbose=0, devices=BOTH)
    assert (tmp_path / "log").read_text() == "(9, 5)\n(8, 5)\n"
    model.stream = (each for each in ())
    with pytest.raises(TypeError, match="Each GPU needs a copy"):
        model.fit(*data(), verbose=0, devices=BOTH)


def test_no_ctrl_c_can_fall_between_the_gpus_of_a_sum(two_gpus, simulator):
    counts = []

    def trace(frame, *_):
        if frame.f_code.co_filename == _gpu_sums.__file__:
            counts.append(simulator.counters()["calls"].get("ncclAllReduce", 0))
            return trace

    before = sys.gettrace()
    try:
        sys.settrace(trace)
        compiled(Net(4)).fit(*data(), verbose=0, devices=BOTH)
    finally:
        sys.settrace(before)
    assert {each - counts[0] for each in counts} == {0, 2}


def test_weights_outside_the_model_are_refused(two_gpus):
    class Script:
        outside = rm.Variable(np.ones(()))

    model = compiled(rm.Sequential([rm.Dense(3), lambda x: x * Script.outside]))
    with pytest.raises(ValueError, match="no attribute of the model"):
        model.fit(*data(), verbose=0, devices=BOTH)


@pytest.mark.parametrize("gpu_id", BOTH)
@pytest.mark.parametrize("fault", ["raises", "skips"])
def test_a_replica_that_fails_or_strays_ends_the_step(two_gpus, gpu_id, fault):
    class Failing(Net):
        def train_step(self, data):
            if rm.cuGetDevice() != gpu_id:
                return super().train_step(data)
            return {}[0] if fault == "raises" else {}

    model, threads = compiled(Failing(4)), set(threading.enumerate())
    model(data()[0])
    before = model.get_weights()
    with pytest.raises(KeyError if fault == "raises" else rm.distributed.RankError):
        model.fit(*data(), verbose=0, devices=BOTH)
    np.testing.assert_equal(model.get_weights(), before)
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_the_display_shows_the_values_of_all_shards(two_gpus, capsys, monkeypatch):
    monkeypatch.setattr(rm.callbacks._progress.Progress, "LINE_SECONDS", 0)
    shown = []
    for devices in (None, BOTH):
        rm.set_renom_seed(0)
        compiled(Net(4)).fit(*data(), 8, devices=devices)
        shown.append([line for line in capsys.readouterr().out.splitlines() if "step" in line])
    assert len(shown[0]) == 3 and shown[0] == shown[1]


def test_weights_are_sent_once_though_callbacks_look(two_gpus, simulator):
    model = compiled(rm.Sequential([rm.Lstm(4), rm.BatchNormalize(), rm.Dense(3)]))
    looking = rm.callbacks.LambdaCallback(on_train_batch_end=lambda *_: model.get_weights())
    x, y = data(8)
    with simulator.counting() as added:
        model.fit(x, y, 4, 2, 0, [looking], validation_data=(x, y), devices=BOTH)
    assert added["bytes_between_devices"] == sum(each.nbytes for each in model.get_weights())
    assert added["collectives"] == 2 * 4


def test_two_optimisers_and_a_model_without_forward(two_gpus):
    class Rivals(rm.Model):
        def __init__(self):
            self.maker, self.judge = rm.Dense(5), Net(4)
            self.judges_optimizer = rm.Adam(0.01)

        def train_step(self, x):
            losses = {}
            for name, sign, optimizer in (("judge", 1, self.judges_optimizer), ("maker", -1, None)):
                losses[name] = sign * rm.mean(self.judge(self.maker(x)) - self.judge(x) ** 2)
                self.minimize(losses[name], optimizer, [getattr(self, name)])
            return losses

    def run(devices):
        model = Rivals()
        model.compile(rm.Sgd(0.1))
        history = model.fit(data(13)[0], None, 5, 2, verbose=0, devices=devices).history
        return history | dict(enumerate(model.get_weights()))

    compare(run)


def test_a_layer_that_is_first_used_in_mid_run_is_refused(two_gpus):
    model = compiled(support.Gated())
    model.extra = rm.Dense(3)
    x = np.repeat([[0.0] * 5, [2.0] * 5], [3, 1], axis=0)
    with pytest.raises(ValueError, match="give it input_size"):
        model.fit(x, np.zeros(4, int), 2, shuffle=False, verbose=0, devices=BOTH)
