"""A run that is stopped anywhere, and run again, ends with the bits of one that was not."""

import itertools
import random
import types

import numpy as np
import pytest

import renom_like as rm
from renom_like import callbacks, keras
from renom_like.keras import layers
from tests.saving.support import same_bits

X = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
Y = np.arange(10) % 2
STARTS = range(0, 10, 4)
# Every so many moments are tried, and each source begins at another.
STRIDE = 23


class Fuse:
    """Blows at the nth moment that it is touched."""

    def __init__(self, moment):
        moments = itertools.count()

        def touch(*_):
            if next(moments) == moment:
                raise KeyboardInterrupt

        self.touch, self.count = touch, moments.__next__

    def callback(self):
        hooks = [n for n in vars(callbacks.Callback) if n.startswith("on_") and n[3:8] != "batch"]
        return callbacks.LambdaCallback(**dict.fromkeys(hooks, self.touch))


class Noise(keras.Layer):
    def __init__(self):
        super().__init__()
        self.seeds, self.own = keras.random.SeedGenerator(), np.random.default_rng(1)
        self.settings = types.SimpleNamespace(scale=0.1)

    def call(self, x, training=False):
        if not training:
            return x
        noise = keras.random.normal(x.shape, seed=self.seeds) + self.own.normal()
        return x + (noise + np.random.rand()) * self.settings.scale


class Spread(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="spread")
        self.mean = keras.metrics.Mean()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.mean.update_state(y_pred * y_pred)

    def result(self):
        return self.mean.result()

    def reset_state(self):
        self.mean.reset_state()


class Steering(callbacks.Callback):
    def __init__(self):
        self.own, self.draws, self.meter = random.Random(2), [], types.SimpleNamespace(count=0)

    def on_train_batch_end(self, batch, logs=None):
        self.meter.count += 1
        self.draws.append((self.own.random(), random.random(), self.meter.count, logs["loss"]))

    def on_epoch_begin(self, epoch, logs=None):
        dense, noise = self.model.layers[:2]
        noise.settings.scale *= 0.5
        dense.kernel_regularizer.l2 *= 2
        if epoch == 2:
            dense.bias.trainable = False


class ByIndices(keras.utils.PyDataset):
    def __init__(self, touch):
        self.order, self.touch, self.epoch = np.random.permutation(10), touch, 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.touch()
        rows = self.order[index * 4 : index * 4 + 4]
        return X[rows] + np.random.rand() * self.epoch, Y[rows]

    def on_epoch_end(self):
        self.epoch += 1
        np.random.shuffle(self.order)


class InPlace(keras.utils.PyDataset):
    """It holds what no file could."""

    num_batches = 3

    def __init__(self, touch):
        self.samples = [(x, y, object()) for x, y in zip(X, Y, strict=True)]
        self.own = np.random.RandomState(3)

    def __getitem__(self, index):
        x, y, _ = zip(*self.samples[index * 4 : index * 4 + 4], strict=True)
        return np.array(x) + self.own.rand(), np.array(y)

    def on_epoch_begin(self):
        random.shuffle(self.samples)


class Endless(ByIndices):
    num_batches = None

    def __getitem__(self, index):
        return super().__getitem__(index % 3)


def function(touch):
    order, own = np.arange(10), np.random.default_rng(4)

    def batches():
        own.shuffle(order)
        for start in STARTS:
            touch()
            yield X[order[start : start + 4]] + np.random.rand(), Y[order[start : start + 4]]

    return batches


def shuffling_last(touch):
    order = list(range(10))

    def batches():
        yield from ((X[order[at : at + 4]], Y[order[at : at + 4]]) for at in STARTS)
        np.random.shuffle(order)

    return batches


def generator(touch):
    order = np.arange(10)
    while True:
        np.random.shuffle(order)
        yield from ((X[order[at : at + 4]], Y[order[at : at + 4]]) for at in STARTS)


SOURCES = {
    "arrays": (None, {}),
    "arrays in steps": (None, {"steps_per_epoch": 2, "validation_steps": 1}),
    "distributor": (lambda touch: rm.NdarrayDistributor(X, Y), {"steps_per_epoch": 4}),
    "indices": (ByIndices, {}),
    "indices in steps": (ByIndices, {"steps_per_epoch": 2, "validation_steps": 2}),
    "in place": (InPlace, {"shuffle": False}),
    "endless": (Endless, {"steps_per_epoch": 2, "validation_steps": 1}),
    "function": (function, {}),
    "function that shuffles last": (shuffling_last, {}),
    "generator": (generator, {"steps_per_epoch": 2, "validation_steps": 1}),
}


def script(source, folder, fuse, every, draws=True, **more):
    """A function that calls `fit`, with objects that are made now."""
    keras.utils.set_random_seed(0)
    rm.config.deterministic = True
    first = layers.Dense(4, kernel_regularizer=keras.regularizers.L2(0.01))
    rest = [layers.BatchNormalization(), layers.Dropout(0.25), layers.Dense(2)]
    model = keras.Sequential([first, *[Noise()] * draws, *rest])
    rate = 0.05 if draws else keras.optimizers.schedules.CosineDecay(0.05, 9)
    model.compile(
        keras.optimizers.Adam(rate, gradient_accumulation_steps=2),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", Spread()],
        run_eagerly=draws,
    )
    steering, slower = Steering(), callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)
    listed = [
        callbacks.BackupAndRestore(folder, every),
        *[steering, slower, callbacks.ReduceLROnPlateau(patience=1, min_delta=9)] * draws,
        callbacks.EarlyStopping(min_delta=9, patience=2, restore_best_weights=True),
        callbacks.CSVLogger(folder / "log.csv", append=draws),
        fuse.callback(),
    ]
    make, options = SOURCES[source]
    data, held_out = ((make(fuse.touch),), make(fuse.touch)) if make else ((X, Y), (X[:6], Y[:6]))
    options = {"batch_size": 4, "epochs": 4, "validation_data": held_out, **options, **more}

    def fit():
        history = model.fit(*data, verbose=0, callbacks=listed, **options).history
        last = model.optimizer.iterations, np.random.rand(), random.random()
        return model.get_weights(), history, steering.draws, (folder / "log.csv").read_text(), last

    return fit


def check_stops(source, folder, every, moments, is_notebook=False, **options):
    """`moments` is a slice of them all."""
    fuse = Fuse(None)
    expected = script(source, folder / "unbroken", fuse, every, **options)()
    for moment in range(fuse.count())[moments]:
        fit = script(source, folder / str(moment), Fuse(moment), every, **options)
        with pytest.raises(KeyboardInterrupt):
            fit()
        if not list((folder / str(moment)).glob("backup*")):
            continue
        if not is_notebook:
            fit = script(source, folder / str(moment), Fuse(None), every, **options)
        weights, *others = fit()
        assert others == list(expected[1:]), moment
        same_bits(weights, expected[0])


@pytest.mark.parametrize("source", SOURCES)
def test_a_run_that_is_stopped_late(source, tmp_path):
    with rm.use_cuda(False):
        check_stops(source, tmp_path, 2, slice(-12, -11))


@pytest.mark.full
@pytest.mark.parametrize(("every", "draws"), [("epoch", True), (1, True), (4, False)])
@pytest.mark.parametrize("source", SOURCES)
def test_a_run_that_is_stopped_anywhere(source, every, draws, tmp_path):
    moments = slice(10 + list(SOURCES).index(source), None, STRIDE)
    with rm.use_cuda(False):
        check_stops(source, tmp_path, every, moments, draws=draws)


@pytest.mark.parametrize("source", ["function", pytest.param("indices", marks=pytest.mark.full)])
def test_calling_fit_again_with_the_objects_that_were_stopped(source, tmp_path):
    with rm.use_cuda(False):
        check_stops(source, tmp_path, 2, slice(35, None, 2 * STRIDE), is_notebook=True)


@pytest.mark.parametrize("devices", [None, pytest.param([0, 1], marks=pytest.mark.full)])
def test_on_gpus(gpu, devices, tmp_path, request):
    if devices:
        request.getfixturevalue("two_gpus")
    check_stops("indices", tmp_path, 2, slice(-16, -15), draws=False, devices=devices)


@pytest.mark.full
def test_on_a_gpu_with_a_layer_that_draws(gpu, tmp_path):
    check_stops("function", tmp_path, 2, slice(-16, -15))
