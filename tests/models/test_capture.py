"""A step that is traced, rewritten and replayed gives what the eager one gives."""

import copy
import threading
import warnings

import numpy as np
import pytest

import renom_like as rm
from renom_like.cuda import _inbox
from renom_like.cuda._switches import current_device
from renom_like.errors import CaptureWarning
from renom_like.models import _captured, _direct, _program, _resident
from tests.models.support import blobs, fit, mlp, plain_sgd, same
from tests.steps import counting_steps
from tests.support import assert_close, convnet, digits

pytestmark = pytest.mark.filterwarnings("error::renom_like.errors.CaptureWarning")
LOSS = "softmax_cross_entropy"


def outcome(make, capture, *data, optimizer=lambda: "adam", loss=LOSS, metrics=None, **settings):
    rm.set_renom_seed(3)
    model = make()
    model.compile(optimizer(), loss, metrics=metrics, capture=capture)
    if "callbacks" in settings:
        settings["callbacks"] = [settings["callbacks"](model)]
    history = fit(model, *data, **{"epochs": 2} | settings)
    return model, [*history.values(), *model.get_weights()]


def alike(make, *data, capture="auto", **settings):
    """The model that was trained with capture, after comparing it with one that was not."""
    _, expected = outcome(make, False, *data, **settings)
    model, found = outcome(make, capture, *data, **settings)
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b, 2e-5)
    return model


def is_replay(step, graphs=1):
    others = "kernel_launches", "library_calls", "allocations", "synchronizations"
    return step["graph_launches"] == graphs and not any(step[name] for name in others)


def small():
    layers = [rm.Dense(6), rm.BatchNormalize(momentum=0.3), rm.Relu(), rm.Dropout(0.25)]
    return rm.Sequential([*layers, rm.Dense(3)])


def sgd():
    return rm.Sgd(0.01)


def own(forward, **attributes):
    """Makes a user's model around two Dense layers."""

    class Own(rm.Model):
        def __init__(self):
            self.first, self.last = rm.Dense(5), rm.Dense(3)
            vars(self).update(copy.deepcopy(attributes))

    Own.forward = forward
    return Own


def test_images_with_dropout_validation_and_a_short_batch(device):
    x, y = digits(26)
    alike(convnet, x, y, batch_size=6, validation_split=0.3, metrics=["accuracy"], epochs=3)


@pytest.mark.parametrize("feeding", ["resident", "streamed", "overlapped", "batches", "on the gpu"])
def test_every_way_of_feeding_gives_the_same_bits(pool, simulator, monkeypatch, feeding):
    x, y = blobs(20)
    settings = {"batch_size": 4, "shuffle": feeding != "batches", "metrics": ["accuracy"]}
    _, expected = outcome(small, "auto", x, y, **settings)
    if feeding in ("streamed", "overlapped"):
        monkeypatch.setattr(_resident, "MOST_SHARE", 0)
    if feeding == "overlapped":
        monkeypatch.setattr(_inbox, "_OVERLAPPED_BYTES", 0)
    data = {
        "batches": [[(x[at : at + 4], y[at : at + 4]) for at in range(0, 20, 4)]],
        "on the gpu": [rm.GPUValue(x), rm.GPUValue(y)],
    }.get(feeding, [x, y])
    with counting_steps() as steps:
        _, found = outcome(small, "auto", *data, **settings)
    assert same(found, expected)
    assert all(map(is_replay, steps[6:]))
    stays = feeding in ("resident", "on the gpu")
    assert steps[-1]["bytes_to_device"] == (0 if stays else x[:4].nbytes + y[:4].nbytes)


@pytest.mark.parametrize("layout", ["channels last", "fortran", "bytes"])
def test_resident_samples_of_any_layout_and_size(gpu, layout):
    x = np.random.default_rng(0).integers(9, size=(9, 3, 2, 3))
    x = {
        "channels last": x.astype(np.float32).transpose(0, 3, 1, 2),
        "fortran": np.asfortranarray(x, np.float64),
        "bytes": x.astype(np.uint8),
    }[layout]
    assert np.array_equal(rm.Sequential().predict(x, 2, verbose=0), x)
    make = lambda: rm.Sequential([rm.Flatten(), rm.Dense(3)])
    alike(make, x, np.arange(9, dtype=np.int8) % 3, batch_size=3, class_weight=[1, 2, 3])


def reusing(self, x):
    h = rm.tanh(self.first(x))
    return self.last(h * h + h[:, :1] / (1 + rm.sum(self.first.params.w**2)))


def norms():
    return {name: rm.BatchNormalize(size, 0.3) for name, size in [("a", 4), ("b", 5), ("c", 5)]}


def residual(self, x):
    h = self.first(rm.relu(self.a(x)))
    return self.last(rm.relu(self.b(h) + self.c(h * h)))


def scaled_by_a_statistic(self, x):
    h = self.first(x) * (self.b._statistics()[1] + 1) * self.b._statistics()[0]
    return self.last(rm.relu(self.b(h + self.first(x))))


def test_a_statistic_that_is_read_before_it_moves_keeps_its_value_for_the_backward_pass(device):
    alike(own(scaled_by_a_statistic, **norms()), *blobs(16), batch_size=4, optimizer=sgd)


@pytest.mark.parametrize(
    "make",
    [convnet, own(reusing), own(residual, **norms())],
    ids=["convnet", "reused values", "batch norms"],
)
def test_the_cpus_direct_step_gives_the_bits_of_the_engines(monkeypatch, make):
    data = digits(14) if make is convnet else blobs(14)
    settings = {"batch_size": 4, "metrics": ["accuracy"]}
    with monkeypatch.context() as patch:
        patch.delattr(_program.Program, "run")
        _, found = outcome(make, "auto", *data, **settings)
    monkeypatch.setattr(_direct.DirectStep, "of", lambda *_: None)
    assert same(found, outcome(make, "auto", *data, **settings)[1])


def test_a_graph_outlasts_its_epoch_and_its_call(pool, simulator):
    model, (x, y) = mlp(metrics=["accuracy"]), blobs(14)
    settings = {"batch_size": 4, "validation_data": (x, y)}
    fit(model, x, y, epochs=3, **settings)
    model.predict(x, 2, verbose=0)
    with simulator.counting() as added:
        fit(model, x + 1, y, epochs=2, **settings)
        model.predict(x, 2, verbose=0)
    assert added["cuStreamBeginCapture_v2"] == added["library_calls"] == 0
    assert added["graph_launches"] == 2 * 8 + 7


def test_evaluate_and_predict_see_new_weights(device):
    model, (x, y) = mlp(metrics=["accuracy"]), blobs()
    for scale in (1, -2):
        model.set_weights([each * scale for each in model.get_weights()])
        scores = model(x).as_ndarray()
        assert_close(model.predict(x, 3, verbose=0), scores)
        expected = float(rm.softmax_cross_entropy(scores, y)), np.mean(scores.argmax(1) == y)
        assert_close(model.evaluate(x, y, 3, verbose=0), expected)


def test_rates_of_one_tenth_one_tenth_and_zero(device):
    class Weight(rm.Model):
        def forward(self, x):
            return x * self.params.w

    model = Weight()
    model.params = {"w": rm.Variable(np.ones(1))}
    model.compile(plain_sgd(0.1), lambda output, y: rm.mean(output))
    for rate in (0.1, 0.1, 0, 0, 0.3):
        model.optimizer.learning_rate = rate
        model.train_on_batch(np.ones((1, 1)), np.ones((1, 1)))
    assert_close(model.params.w, [0.5])


def test_a_schedule_and_accumulation(device):
    make = lambda: rm.Sgd(rm.schedules.CosineDecay(0.05, 8), gradient_accumulation_steps=2)
    model = alike(small, *blobs(24), batch_size=4, optimizer=make, epochs=3)
    assert model.optimizer.iterations == 9


def replace_weight(model):
    model[0].params.w = rm.Variable(np.full((4, 6), 0.1) * np.arange(6))


def hold_a_graph(model):
    model.held = rm.sum(model[0](np.ones((2, 4))) * model[0].params.w[:2])


EDITS = {
    "ratio": lambda model: setattr(model[3], "_dropout_ratio", 0.5),
    "momentum": lambda model: setattr(model[1], "_momentum", 0.9),
    "statistics": lambda model: setattr(model[1], "_mov_mean", np.ones((1, 6))),
    "statistics to the host": lambda model: model[1]._mov_mean.release_gpu(),
    "inference": lambda model: model.set_models(inference=True),
    "trainable": lambda model: setattr(model[0], "trainable", False),
    "prevent_update": lambda model: model[0].set_prevent_update(True),
    "weights": lambda model: model.set_weights([each * 0.5 for each in model.get_weights()]),
    "weights to the host": lambda model: model[0].params.w.release_gpu(),
    "new weight": replace_weight,
    "weight decay": lambda model: setattr(model[0].params.w, "weight_decay", 0.5),
    "new layer": lambda model: model.append(rm.Tanh()),
    "other layer": lambda model: setattr(model, "l2", rm.Tanh()),
    "rate": lambda model: setattr(model.optimizer, "learning_rate", 0.05),
    "optimiser's setting": lambda model: setattr(model.optimizer, "_momentum", 0.9),
    "reset": lambda model: model.optimizer.reset(),
    "new optimiser": lambda model: setattr(model, "optimizer", rm.Sgd(0.03)),
    "metrics": lambda model: model.reset_metrics(),
    "seed": lambda model: rm.set_renom_seed(9),
    "recorded op": hold_a_graph,
    "evaluate": lambda model: model.evaluate(*blobs(), 4, verbose=0),
    "released memory": lambda model: rm.release_mem_pool(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_two_steps_takes_effect(device, edit):
    def editing(model):
        hook = lambda batch, logs: batch == 3 and EDITS[edit](model)
        return rm.callbacks.LambdaCallback(on_train_batch_end=hook)

    alike(small, *blobs(28), batch_size=4, optimizer=sgd, callbacks=editing, epochs=1)


def test_a_callback_may_write_to_the_data_between_epochs(gpu):
    x, y = blobs()

    def changing(model):
        x[:] = blobs()[0]
        return rm.callbacks.LambdaCallback(on_epoch_end=lambda *_: np.negative(x, out=x))

    alike(small, x, y, batch_size=4, callbacks=changing)


def branching(self, x):
    self.calls += 1
    h = self.first(x)
    return self.last(rm.tanh(h) if self.calls % 2 else h * (1 + self.calls // 8))


def noisy(self, x):
    return self.last(self.first(x + np.random.normal(size=x.shape)) * np.arange(5))


def remembering(self, x):
    h = rm.tanh(self.first(x) + self.state)
    self.state = rm.Node(h)
    return self.last(h)


def with_an_unused_branch(self, x):
    h = self.first(x)
    return self.last(h * (self.first(x) > 0))


def with_views_of_a_weight(self, x):
    h = self.first(x)
    w = self.first.params.w
    return self.last(h + self.state + x[:, :3] @ w[:3] + rm.sum(w.T.reshape(-1)[::4]))


def keeping_a_view_of_a_weight(self, x):
    y = with_views_of_a_weight(self, x)
    self.state = rm.Node(self.first.params.w[0] + self.before)
    self.before = self.first.params.w.T[:, 1]
    return y


FORWARDS = [branching, noisy, remembering, with_an_unused_branch]
FORWARDS += [with_views_of_a_weight, keeping_a_view_of_a_weight]


@pytest.mark.parametrize("forward", FORWARDS)
def test_a_users_forward_is_captured_and_its_python_still_counts(pool, simulator, forward):
    with counting_steps() as steps:
        model = alike(own(forward, calls=0, state=0, before=0), *blobs(28), batch_size=4)
    assert steps[-1]["graph_launches"] == 1 and not steps[-1]["library_calls"]
    assert model.calls == 14 * (forward is branching)


def test_a_kept_view_of_a_weight_has_the_values_from_before_the_update():
    with rm.use_cuda(False):
        alike(own(keeping_a_view_of_a_weight, state=0, before=0), *blobs(28), batch_size=4)


def test_what_forward_keeps_has_its_values_after_the_step(device):
    def forward(self, x):
        self.hidden.append(self.first(x))
        return self.last(rm.relu(self.hidden[-1]))

    make, data = own(forward, hidden=[]), blobs(20)
    models = [outcome(make, capture, *data, batch_size=4)[0] for capture in ("auto", False)]
    assert_close(*(np.array([each.as_ndarray() for each in model.hidden]) for model in models))


def test_with_capture_true_forward_runs_once_for_each_shape(device):
    def forward(self, x):
        self.calls += 1
        return self.last(self.first(x))

    assert alike(own(forward, calls=0), *blobs(22), batch_size=4, capture=True, epochs=1).calls == 2


def test_recurrent_state_starts_again_at_each_batch_unless_the_model_keeps_it(device):
    class Stepping(rm.Model):
        def __init__(self):
            self.cell = rm.Lstm(3)

        def forward(self, x):
            return [self.cell(x[:, at : at + 2]) for at in (0, 2)][-1]

    class Stateful(Stepping):
        def truncate(self):
            pass

    for make in (Stepping, Stateful):
        alike(make, *blobs(20), batch_size=4, epochs=1)


class Doubled(rm.UnaryOp):
    @classmethod
    def _oper_cpu(cls, x):
        return x * 2

    def _backward_cpu(self, context, dy, **kwargs):
        self.attrs._arg._update_diff(context, dy * 2, **kwargs)

    _oper_gpu, _backward_gpu = _oper_cpu, _backward_cpu


def writing(self, h):
    scaled = h * self.scale
    self.scale.copy_from(np.array(self.calls / 4))
    return scaled


def switching(self, h):
    with rm.config.using(deterministic=True):
        return rm.tanh(h)


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda self, h: h if float(rm.mean(h)) > 0 else -h, "reads a value on the host"),
        (lambda self, h: h / float(h.max()) if self.calls > 4 else h, "reads a value on the host"),
        (lambda self, h: Doubled(h), "calls Doubled, an op of your own"),
        (writing, "writes into a Node"),
        (switching, "changes rm.config"),
    ],
)
def test_a_step_that_cannot_be_captured_runs_once_and_says_why_once(device, middle, reason):
    def forward(self, x):
        self.calls += 1
        return self.last(middle(self, rm.dropout(self.first(x))))

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = alike(own(forward, calls=0, scale=rm.Node(1)), *blobs(16), batch_size=4)
    assert model.calls == 8
    assert [reason in str(each.message) for each in said] == [True] * rm.is_cuda_active()
    assert all(
        each.category is CaptureWarning and each.filename == fit.__code__.co_filename
        for each in said
    )


def test_a_step_or_an_optimiser_of_the_users_own_is_named(gpu):
    class Stepping(rm.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    class Halving(rm.Sgd):
        def _get_gpu(self, dy, node):
            return dy * 0.001

    with pytest.warns(CaptureWarning, match="has a train_step of your own"):
        alike(lambda: Stepping([rm.Dense(3)]), *blobs(), batch_size=4)
    with pytest.warns(CaptureWarning, match="has an optimiser of your own"):
        alike(small, *blobs(), batch_size=4, optimizer=Halving)


def test_a_capture_that_fails_leaves_the_step_to_run_eagerly(simulator):
    with (
        simulator.injected("cuGraphInstantiateWithFlags=801"),
        pytest.warns(CaptureWarning, match="could not be captured.*cuGraphInstantiate"),
    ):
        assert alike(small, *blobs(16), batch_size=4).optimizer.iterations == 8


def test_the_cache_of_graphs_is_bounded_and_an_ever_changing_step_is_named(simulator, monkeypatch):
    monkeypatch.setattr(_captured, "MOST_GRAPHS", 3)
    monkeypatch.setattr(_captured, "_PATIENCE", 6)
    model, (x, _) = mlp(), blobs()
    before = simulator.live_objects()["executable_graph"]
    for size in range(1, 7):
        model.predict([(x[:size],)] * 3, verbose=0)
    assert simulator.live_objects()["executable_graph"] - before == 3
    with pytest.warns(CaptureWarning, match="differs from batch to batch"):
        model.predict([(x[:size],) for size in range(7, 13)], verbose=0)


def test_graphs_share_their_memory_and_give_it_back(pool, simulator):
    def held():
        rm.cuDeviceSynchronize()
        return simulator.live_objects()["allocated_byte"]

    x, y = np.ones((170, 4), np.float32), np.zeros(170, int)
    model = rm.Sequential([rm.Dense(512), rm.Relu(), rm.Dense(3)])
    model.compile("sgd", LOSS)
    current_device().cublas  # noqa: B018  (its workspace is not the model's)
    fit(model, x[:120], y[:120], 60, epochs=2)
    one, activation = held(), 60 * 512 * 4
    fit(model, x, y, 60, epochs=2, validation_data=(x, y), validation_batch_size=40)
    assert held() - one < activation / 2
    rm.release_mem_pool()
    assert held() < one - activation


def test_a_bad_label_or_index_stops_every_kind_of_feeding_before_its_update(device):
    x, y = blobs(20)
    y[17] = 3
    model = mlp()
    with pytest.raises(rm.LabelError, match=r"y\[1\]"):
        fit(model, [(x[at : at + 4], y[at : at + 4]) for at in range(0, 20, 4)])
    assert model.optimizer.iterations == 4
    model = rm.Sequential([rm.Embedding(2, 10), rm.Flatten(), rm.Dense(3)])
    model.compile("adam", LOSS)
    x[18, 2] = 10
    with pytest.raises(IndexError, match=r"x\[18, 2\] is 10"):
        fit(model, x, y % 3, 4)
    assert model.optimizer.iterations == 0


def test_another_threads_work_stays_out_of_a_graph(pool, simulator, monkeypatch):
    total, begin = rm.GPUValue(np.zeros(3)), _captured._step
    threads = []

    def meddled_with(*arguments):
        threads.append(threading.Thread(target=lambda: total.__iadd__(1)))
        threads[-1].start()
        threads[-1].join(0.05)
        return begin(*arguments)

    total += 0
    monkeypatch.setattr(_captured, "_step", meddled_with)
    fit(mlp(), *blobs(24), 4)
    for thread in threads:
        thread.join()
    assert total.new_array().tolist() == [len(threads)] * 3 and len(threads) == 2


def test_a_copy_of_a_model_has_graphs_of_its_own(gpu, tmp_path):
    model, (x, y) = mlp(capture=True), blobs()
    fit(model, x, y, 3)
    model.save(tmp_path / "model.safetensors")
    weights = model.get_weights()
    for other in (copy.deepcopy(model), rm.load_model(tmp_path / "model.safetensors")):
        fit(other, x, y, 3)
        assert other._compiled.capture is True and not same(other.get_weights(), weights)
    assert same(model.get_weights(), weights)


def test_each_replica_replays_its_own_graphs_with_its_own_masks(two_gpus, pool, simulator):
    make = lambda: rm.Sequential([rm.Dense(5), rm.Dropout(0.3), rm.Dense(3)])
    x, y = blobs(36)
    for labels in (y, np.where(np.arange(36) % 5, y, -1)):
        _, expected = outcome(make, False, x, labels, batch_size=7, optimizer=sgd)
        with counting_steps() as steps:
            _, found = outcome(make, "auto", x, labels, batch_size=7, optimizer=sgd, devices="all")
        for a, b in zip(found, expected, strict=True):
            assert_close(a, b)
        # One graph ends at the sum of the gradients, and another updates.
        assert is_replay(steps[-2], graphs=4) and steps[-2]["collectives"] == 2


def test_a_wrong_capture_argument_is_refused():
    with pytest.raises(ValueError, match='capture is "auto", True or False, not 1'):
        mlp(capture=1)
