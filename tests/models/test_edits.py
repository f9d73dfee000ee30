"""After any edit of a model, its trace, its graph and its replicas agree with eager steps."""

import dataclasses
import functools
import types

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers, regularizers
from renom_like.utility.distributor import NdarrayDistributor
from renom_like.utility.trainer import Trainer
from tests.steps import counting_steps

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = (X[:, :2] + X[:, 2:] > 0).astype(np.float32)


@dataclasses.dataclass(slots=True)
class Settings:
    factor: float = 1.0


class Own(rm.Model):
    def __init__(self):
        self.blocks = [rm.Dense(4, input_size=(4,)), rm.Dense(4, input_size=(4,))]
        self.drop, self.last = rm.Dropout(0.25), rm.Dense(2, input_size=(4,))
        self.hp = {"k": 1.0, "inner": {"steps": [1.0]}}
        self.space, self.settings = types.SimpleNamespace(k=1.0), Settings()
        self.array, self.node, self.flags = np.ones(4), rm.Node(np.ones(4)), {"a"}
        self.number, self.gain = 1.0, rm.Variable(np.ones(4))

    def forward(self, x):
        for block in self.blocks:
            x = rm.tanh(block(x))
        k = self.hp["k"] * self.hp["inner"]["steps"][0] * self.space.k * self.settings.factor
        k *= getattr(self, "number", 0.5) * (1 if "a" in self.flags else 0.5)
        return self.last(self.drop(x * k * self.array * self.node * self.gain))


def own(capture):
    model = Own()
    model.compile(rm.Sgd(0.1), "mse", capture=capture)
    return model


def stack(capture):
    dense = [rm.Dense(size, input_size=(4,)) for size in (4, 4, 2)]
    model = rm.Sequential([dense[0], rm.LeakyRelu(0.1), rm.Dropout(0.25), *dense[1:]])
    model.compile(rm.Sgd(0.1), "mse", capture=capture)
    return model


def normed(capture):
    model = rm.Sequential([rm.Dense(4), rm.BatchNormalize(momentum=0.5), rm.Dense(2)])
    model.compile(rm.Sgd(0.1), "mse", capture=capture)
    return model


def functional(capture):
    x = keras.Input((4,))
    h = layers.Dense(4, "tanh", kernel_regularizer=regularizers.L2(0.01), name="a")(x)
    h = layers.Dense(4, activity_regularizer=regularizers.L2(0.01), name="b")(h)
    model = keras.Model(x, layers.Dense(2, name="c")(layers.Dropout(0.25, name="drop")(h)))
    optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
    metrics = [keras.metrics.BinaryAccuracy(threshold=0.0)]
    model.compile(optimizer, keras.losses.Huber(), metrics=metrics, run_eagerly=not capture)
    return model


def new_dense():
    layer = rm.Dense(4, input_size=(4,))
    layer.set_weights([np.eye(4), np.ones((1, 4))])
    return layer


EDITS = {
    own: [
        "m.hp['k'] = 0.0",
        "m.hp['inner']['steps'][0] = 3.0",
        "m.space.k = 3.0",
        "m.settings.factor = 3.0",
        "m.array[:2] = 0",
        "m.node.copy_from(np.zeros(4))",
        "m.flags.symmetric_difference_update({'a', 'b'})",
        "m.number = 3.0",
        "del m.number",
        "m.blocks.reverse()",
        "m.blocks[0] = new_dense()",
        "m.gain = rm.Variable(np.full(4, 2.0))",
        "m.gain._auto_update = False",
        "m.gain.weight_decay = 0.5",
        "m.drop.inference = True",
    ],
    stack: [
        "m[0].trainable = False",
        "m[0].params.w._auto_update = False",
        "m[0].params.w.weight_decay = 0.5",
        "m[0].params.w = rm.Variable(np.eye(4))",
        "m[0].params.pop('b')",
        "m[0].params.popitem()",
        "m[0].set_prevent_update(True)",
        "m[0].set_auto_update(False)",
        "m[1]._settings = (0.9,)",
        "m[2]._dropout_ratio = 0.75",
        "m.set_models(inference=True)",
        "m.l3 = new_dense()",
        "m._layers.pop(1)",
        "m.append(rm.Tanh())",
        "m.set_weights([each * 0.5 for each in m.get_weights()])",
        "m.optimizer = rm.Sgd(0.3)",
        "m.optimizer.learning_rate = 0.3",
        "m.optimizer._momentum = 0.9",
        "m.optimizer.reset()",
        "m.optimizer.gradient_accumulation_steps = 2",
        "m.compile(rm.Sgd(0.3), 'mae', capture=m._compiled.capture)",
    ],
    normed: ["m[1]._momentum = 0.1", "m[1]._mov_mean = np.ones((1, 4))", "m[1].trainable = False"],
    functional: [
        "a.kernel.trainable = False",
        "a.kernel_regularizer.l2 = 1",
        "a.kernel.regularizer = regularizers.L1(0.1)",
        "a.kernel.assign(np.eye(4))",
        "a.trainable = False",
        "a.trainable = False; a.bias.trainable = True",
        "a.activation = keras.activations.relu",
        "b.activity_regularizer.l2 = 0.5",
        "b.activity_regularizer = None",
        "drop.rate = 0.75",
        "m.loss.delta = 0.05",
        "m.metrics[-1].threshold = -5.0",
        "m.optimizer.clipnorm = 0.01",
        "m.optimizer.nesterov = True",
    ],
}
QUICK = ["m.hp['k'] = 0.0", "m._layers.pop(1)", *EDITS[functional][:2]]


def outcome(make, capture, edit, moment, **settings):
    rm.set_renom_seed(0)
    model, edits = make(capture), [edit]
    names = {layer.name: layer for layer in getattr(model, "layers", ())} | {"m": model}

    def apply(index, logs):
        if index == (3 if moment == "on_train_batch_end" else 0) and edits:
            exec(edits.pop(), globals(), names)

    callbacks = [rm.callbacks.LambdaCallback(**{moment: apply})]
    history = model.fit(X, Y, 4, epochs=2, verbose=0, callbacks=callbacks, **settings).history
    arrays = [*history.values(), *model.get_weights()]
    return np.concatenate([np.ravel(each) for each in arrays])


@functools.cache
def unedited(make):
    return outcome(make, False, "pass", "on_epoch_end")


@pytest.mark.parametrize(
    ("make", "edit", "moment"),
    [
        pytest.param(
            make,
            edit,
            moment,
            marks=() if edit in QUICK and "batch" in moment else pytest.mark.full,
        )
        for make, edits in EDITS.items()
        for edit in edits
        for moment in ("on_train_batch_end", "on_epoch_end")
    ],
)
def test_an_edit_in_a_callback(make, edit, moment, gpu):
    with rm.use_cuda(False):
        expected = outcome(make, False, edit, moment)
        plain = unedited(make)
        found = {"trace": outcome(make, True, edit, moment)}
    is_undone = "batch" not in moment and ("inference" in edit or "auto_update(" in edit)
    assert is_undone or len(plain) != len(expected) or abs(plain - expected).max() > 1e-3
    found["graph"] = outcome(make, True if make is own else "auto", edit, moment)
    if make is not normed and rm.cuGetDeviceCount() > 1:  # each replica has its own statistics
        found["replicas"] = outcome(make, "auto", edit, moment, devices=[0, 1])
    for way, values in found.items():
        np.testing.assert_allclose(values, expected, atol=1e-5, rtol=1e-4, err_msg=way)


def test_edits_of_other_objects_cost_no_graph_and_no_trace(simulator, monkeypatch):
    model, other, weight = stack("auto"), stack("auto"), rm.Variable(np.ones(2))
    other.fit(X, Y, 4, verbose=0)

    def edit(batch, logs):
        weight.weight_decay = other[0].params.w.weight_decay = batch / 10
        other[0].trainable = batch % 2 == 0
        other.optimizer.reset()
        rm.Dense(2, input_size=(2,))

    traces, forward = [], rm.Sequential.forward
    monkeypatch.setattr(rm.Sequential, "forward", lambda m, x: traces.append(m) or forward(m, x))
    with counting_steps() as steps:
        model.fit(X, Y, 2, verbose=0, callbacks=[rm.callbacks.LambdaCallback(on_batch_end=edit)])
    assert [step["graph_launches"] for step in steps] == [0] + [1] * 11
    assert len(traces) == 1


@pytest.mark.parametrize("make", [own, functional])
def test_replicas_are_made_once_if_callbacks_edit_numbers_alone(make, two_gpus, monkeypatch):
    made, replica_of = [], rm.models._devices.replica_of
    monkeypatch.setattr(
        rm.models._devices, "replica_of", lambda *args: made.append(args) or replica_of(*args)
    )
    model = make("auto")
    count = rm.callbacks.LambdaCallback(on_batch_end=lambda at, _: setattr(model, "at", at))
    model.fit(X, Y, 8, 3, 0, [count], validation_data=(X, Y), devices=[0, 1])
    assert len(made) == 1


def written_to(way, target, **settings):
    rm.set_renom_seed(0)
    model, data = stack("auto"), {"x": X.copy(), "y": Y.copy(), "sample_weight": np.ones(24)}

    def write(index, other):
        data[target][index::3] *= 0.5
        return 0.1

    hooked = rm.callbacks.History()
    hooked.on_epoch_end = write
    callback = {
        "schedule": rm.callbacks.LearningRateScheduler(write),
        "epoch": rm.callbacks.LambdaCallback(on_epoch_begin=write),
        "batch": rm.callbacks.LambdaCallback(on_batch_begin=write),
        "hooked": hooked,
    }[way]
    settings |= {"batch_size": 4, "epochs": 3, "verbose": 0, "callbacks": [callback]}
    return model.fit(**data, validation_data=tuple(data.values()), **settings).history


@pytest.mark.parametrize(
    ("way", "target"),
    [
        *[("schedule", "sample_weight"), ("batch", "sample_weight"), ("batch", "x")],
        *[("epoch", "y"), ("hooked", "x")],
    ],
)
def test_a_callback_writes_to_the_data(way, target, gpu):
    with rm.use_cuda(False):
        expected = written_to(way, target)
    for devices in ([0], [0, 1])[: rm.cuGetDeviceCount()]:
        for name, values in written_to(way, target, devices=devices).items():
            np.testing.assert_allclose(values, expected[name], rtol=1e-4)


def test_a_bad_label_that_a_callback_writes_is_found(device):
    model, labels = rm.Sequential([rm.Dense(2)]), np.zeros(24, int)
    model.compile("sgd", "softmax_cross_entropy")
    write = rm.callbacks.LambdaCallback(on_batch_end=lambda *_: labels.fill(7))
    with pytest.raises(rm.errors.LabelError):
        model.fit(X, labels, 4, verbose=0, callbacks=[write])


@pytest.mark.parametrize("edit", ["m.hp['k'] = 0.0", "m.array[:2] = 0", "m.blocks.reverse()"])
def test_an_edit_in_a_trainers_handler(edit, two_gpus):
    def weights(count):
        rm.set_renom_seed(0)
        model = Own()
        events = {"forward": lambda trainer: trainer.nth == 2 and exec(edit, {"m": model})}
        trainer = Trainer(model, 1, rm.mean_squared_error, 6, rm.Sgd(0.1), False, events, count)
        trainer.train(NdarrayDistributor(X, Y))
        return np.concatenate([each.ravel() for each in model.get_weights()])

    np.testing.assert_allclose(weights(2), weights(1), atol=1e-5)


def test_a_moving_statistic_that_is_replaced_between_two_fits(device):
    norm = layers.BatchNormalization(momentum=0.0)
    model = keras.Sequential([keras.Input((4,)), norm])
    model.compile("sgd", "mse")
    for _ in range(2):
        norm.moving_mean = keras.Variable(np.ones(4), trainable=False)
        model.fit(X, X, 4, verbose=0, shuffle=False)
        np.testing.assert_allclose(norm.moving_mean, X[-4:].mean(axis=0), rtol=1e-5)
