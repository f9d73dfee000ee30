"""A backup is taken only by the call of `fit` that made it, whatever else the script does."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.callbacks import (
    BackupAndRestore,
    Callback,
    CSVLogger,
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    ReduceLROnPlateau,
)
from tests.saving.support import same_bits

X = np.random.default_rng(0).normal(size=(8, 3))
Y = np.arange(8) % 2


@pytest.fixture(autouse=True)
def on_the_cpu():
    with rm.use_cuda(False):
        yield


class Stop(Callback):
    def __init__(self, epoch=1):
        self.epoch = epoch

    def on_epoch_end(self, epoch, logs=None):
        if epoch == self.epoch:
            raise KeyboardInterrupt


class Batches(keras.utils.PyDataset):
    num_batches = 2

    def __init__(self, x):
        self.x = x

    def __getitem__(self, index):
        return self.x[index::2], Y[index::2]


class Own(rm.schedules.LearningRateSchedule):
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, step):
        return self.rate


def scaled(factor):
    return lambda output, target: rm.softmax_cross_entropy(output * factor, target)


def made(rate=0.5, middle=rm.Relu, edit=lambda model: None, seed=0, **settings):
    rm.set_renom_seed(seed)
    model = rm.Sequential([rm.Dense(4), middle(), rm.Dense(2)])
    edit(model)
    model.compile(**{"optimizer": rm.Adam(rate), "loss": "softmax_cross_entropy"} | settings)
    return model


def fit(model, folder, *callbacks, keep=False, **options):
    backup = [BackupAndRestore(folder, delete_checkpoint=not keep)] if folder else []
    options = {"x": X, "y": Y, "batch_size": 4, "epochs": 3, "verbose": 0} | options
    return model.fit(callbacks=[*backup, *callbacks], **options).history


def stopped(*arguments, epoch=1, **options):
    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, Stop(epoch), **options)


def freeze(model):
    model[0].trainable = False


def dropout(ratio):
    return {"middle": lambda: rm.Dropout(ratio)}


def cosine(steps):
    return {"rate": rm.schedules.CosineDecay(0.1, steps)}


MODELS = [
    ({}, {"rate": 0.001}, "optimizer.learning_rate was 0.5, and is now 0.001"),
    ({}, {"optimizer": rm.Adam(0.5, gradient_accumulation_steps=2)}, "accumulation_steps was 1"),
    ({}, cosine(9), "optimizer.schedule was None, and is now CosineDecay"),
    (cosine(9), cosine(5), "schedule.decay_steps was 9, and is now 5"),
    ({"rate": Own(0.1)}, {"rate": Own(0.2)}, "schedule.rate was 0.1"),
    ({}, {"loss": scaled(1)}, "loss was 'softmax_cross_entropy', and is now <lambda>"),
    ({"loss": scaled(1)}, {"loss": scaled(2)}, "loss.factor was 1, and is now 2"),
    ({}, {"metrics": ["accuracy"]}, "metrics was None"),
    ({}, {"mixed_precision": "bfloat16"}, "mixed_precision was None"),
    ({}, {"middle": rm.Tanh}, "l1 was Relu, and is now Tanh"),
    (dropout(0.5), dropout(0.1), "l1.*ratio was 0.5, and is now 0.1"),
    ({}, {"edit": lambda model: model.append(rm.Dropout())}, "l3 was absent, and is now Dropout"),
    ({}, {"edit": freeze}, "l0.trainable was True, and is now False"),
]
CALLS = [
    ({"batch_size": 5}, "batch_size was 4, and is now 5"),
    ({"x": X * 2}, r"x was float64 of shape \(8, 3\), checksum"),
    ({"y": Y[::-1]}, "y was int64"),
    ({"sample_weight": np.ones(8)}, "data was x, y, and is now x, y, sample_weight"),
    ({"class_weight": {0: 2}}, "class_weight was None"),
    ({"shuffle": False}, "shuffle was True"),
    ({"steps_per_epoch": 1}, "steps was 2, and is now 1"),
    ({"validation_data": (X, Y)}, "validation was no"),
    ({"initial_epoch": 2}, "has reached epoch 1, and this run goes from initial_epoch=2"),
    ({"epochs": 0}, "has reached epoch 1"),
]


def check_refusal(model, folder, message, *callbacks, **options):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(rm.FileFormatError, match=f"(?s)another run.*{message}.*undo the change"):
        fit(model, folder, *callbacks, **options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("first", "second", "message"), MODELS)
def test_a_changed_model_is_named(first, second, message, tmp_path):
    stopped(made(**first), tmp_path)
    model = made(**second)
    check_refusal(model, tmp_path, message)
    assert not model.get_weights()


def test_a_changed_call_is_named(tmp_path):
    stopped(made(), tmp_path)
    for options, message in CALLS:
        check_refusal(made(), tmp_path, message, **options)
    assert fit(made(seed=9), tmp_path, epochs=4) == fit(made(), None, epochs=4)


def test_changed_data_in_a_source_is_named_but_its_order_is_free(tmp_path):
    stopped(made(), tmp_path, x=Batches(X), y=None)
    check_refusal(made(), tmp_path, "data.x was of shape", x=Batches(X + 1), y=None)
    assert len(fit(made(), tmp_path, x=Batches(X[::-1]), y=None)["loss"]) == 3


def test_a_change_to_the_model_that_was_stopped_is_named_but_the_runs_own_are_not(tmp_path):
    def slower():
        return ReduceLROnPlateau("loss", 0.5, 1, min_delta=9)

    model = made()
    stopped(model, tmp_path, slower(), epoch=2)
    reduced, model.optimizer.learning_rate = model.optimizer.learning_rate, 0.001
    check_refusal(model, tmp_path, "learning_rate was 0.5, and is now 0.001", slower())
    model.optimizer.learning_rate = 0.5
    assert reduced < 0.5 and fit(model, tmp_path, slower()) == fit(made(), None, slower())


def test_the_weights_of_a_backup_can_go_on_under_new_settings(tmp_path):
    stopped(made(), tmp_path)
    model, twin = made(0.001), made()
    model.load_weights(tmp_path / "backup.safetensors")
    fit(twin, None, epochs=1)
    same_bits(model.get_weights(), twin.get_weights())


def fine_tuning(model):
    freeze(model)
    model.compile(rm.Adam(0.01), "softmax_cross_entropy")
    return model, {}


SECOND_STAGES = {
    "fine-tuning": fine_tuning,
    "the same call again": lambda model: (model, {}),
    "later epochs": lambda model: (model, {"initial_epoch": 3, "epochs": 6}),
    "another fold": lambda model: (made(), {"x": X[::-1]}),
    "another seed": lambda model: (made(seed=1), {}),
}


@pytest.mark.parametrize(
    ("stage", "keep"), [*((name, False) for name in SECOND_STAGES), ("fine-tuning", True)]
)
def test_no_stage_takes_anothers_backup(stage, keep, tmp_path):
    def script(folder, stops=False):
        model, epochs = made(), []
        count = LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
        first = fit(model, folder, keep=keep)
        model, options = SECOND_STAGES[stage](model)
        stop = Stop(options.get("initial_epoch", 0) + 2 if stops else None)
        return first, fit(model, folder, count, stop, keep=keep, **options), len(epochs)

    with pytest.raises(KeyboardInterrupt):
        script(tmp_path, stops=True)
    assert script(tmp_path) == (*script(None)[:2], 1)
    assert len(list(tmp_path.iterdir())) == 2 * keep


def test_a_stage_keeps_its_rows_and_its_best_model_when_an_earlier_one_runs_again(tmp_path):
    def script(folder, stop=None):
        model = made()
        best = ModelCheckpoint(folder / "best", "loss", save_best_only=True)
        fit(model, folder, best, CSVLogger(folder / "log"), epochs=1)
        model.compile(rm.Sgd(0), "softmax_cross_entropy")
        best = ModelCheckpoint(folder / "best", "step", 0, True, mode="min")
        step = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(step=epoch))
        fit(model, folder, step, best, CSVLogger(folder / "log", append=True), Stop(stop))
        return (folder / "log").read_text(), type(rm.load_model(folder / "best").optimizer)

    with pytest.raises(KeyboardInterrupt):
        script(tmp_path / "a", stop=2)
    assert script(tmp_path / "a") == script(tmp_path / "b")


class Counting(Callback):
    def __init__(self, step, total=0):
        self.step, self.total = step, total

    def on_epoch_end(self, epoch, logs=None):
        self.total += self.step


def test_callbacks_may_go_and_come_and_the_others_keep_their_state(tmp_path):
    def stopping(monitor):
        return EarlyStopping(monitor, 9, 3, mode="min")

    stopped(made(), tmp_path, Counting(1), Counting(10), stopping("loss"), epoch=2)
    kept, new, other = Counting(10), Counting(100), stopping("total")
    total = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(total=-100 * epoch))
    history = fit(made(), tmp_path, total, other, stopping("loss"), kept, epochs=9)
    assert (len(history["loss"]), kept.total, other.best) == (4, 40, -300)
    stopped(made(), tmp_path, epoch=2)
    fit(made(), tmp_path, new)
    assert new.total == 100


def test_a_callbacks_changed_setting_holds_unless_the_run_has_changed_it_too(tmp_path):
    stopped(made(), tmp_path, Counting(1))
    check_refusal(made(), tmp_path, "Counting.total was 0, and is now 5", Counting(1, 5))
    fit(made(), tmp_path, counting := Counting(10), Stop(None))
    assert counting.total == 21


def test_an_order_that_a_constructor_drew_comes_back_and_another_list_is_compared(tmp_path):
    class Mixing(rm.Model):
        def __init__(self, factors=(1, 2, 3, 4)):
            self.order, self.factors = np.random.permutation(4).tolist(), list(factors)

        def forward(self, x):
            return x[:, self.order] * np.array(self.factors)

    stopped(made(middle=Mixing), tmp_path)
    check_refusal(made(middle=lambda: Mixing([4, 3, 2, 1])), tmp_path, "l1.factors was")
    assert fit(made(middle=Mixing, seed=1), tmp_path) == fit(made(middle=Mixing), None)


class Averaging(Callback):
    def __init__(self):
        self.average, self.count = rm.Dense(4, input_size=3), rm.Variable(np.zeros(()))

    def on_epoch_end(self, epoch, logs=None):
        pairs = zip(self.average.get_weights(), self.model[0].get_weights(), strict=True)
        self.average.set_weights([(mean + weight) / 2 for mean, weight in pairs])
        self.count.copy_from(self.count + 1)


def test_a_callbacks_own_model_and_variables_are_kept(tmp_path):
    stopped(made(), tmp_path, Averaging(), epoch=2)
    fit(made(), tmp_path, resumed := Averaging())
    fit(made(), None, unbroken := Averaging())
    same_bits(resumed.average.get_weights(), unbroken.average.get_weights())
    assert float(resumed.count) == 3


def test_a_functional_model_may_have_other_names_but_no_other_connections(tmp_path):
    def functional(factor):
        keras.utils.set_random_seed(0)
        x = keras.Input((3,))
        model = keras.Model(x, keras.layers.Dense(1, "sigmoid")(x * factor))
        model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
        return model

    stopped(functional(2), tmp_path)
    check_refusal(functional(3), tmp_path, "model's connections")
    assert fit(functional(2), tmp_path) == fit(functional(2), None)


def test_an_unseeded_source_goes_on_in_the_order_that_it_had(tmp_path):
    class Shuffled(keras.utils.PyDataset):
        num_batches = 4

        def __init__(self, seed):
            self.order = np.random.default_rng(seed).permutation(8)

        def __getitem__(self, index):
            return X[self.order[index::4]], Y[self.order[index::4]]

    def stop(batch, logs):
        if batch == 2:
            raise KeyboardInterrupt

    def run(seed, *callbacks):
        return fit(made(), None, *callbacks, x=Shuffled(seed), y=None, epochs=1)

    with pytest.raises(KeyboardInterrupt):
        run(1, BackupAndRestore(tmp_path, 2), LambdaCallback(on_train_batch_end=stop))
    assert run(2, BackupAndRestore(tmp_path, 2)) == run(1) != run(2)


def test_a_loaded_seed_generator_goes_on(tmp_path):
    class Noise(keras.Layer):
        def __init__(self):
            super().__init__()
            self.seeds = keras.random.SeedGenerator()

        def call(self, x):
            return x + keras.random.normal(x.shape, seed=self.seeds)

    model = keras.Sequential([keras.Input((3,)), Noise()])
    first = model.predict(X, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", {"Noise": Noise})
    second = model.predict(X, verbose=0)
    assert np.array_equal(loaded.predict(X, verbose=0), second) and (first != second).all()
