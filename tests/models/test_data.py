"""Data as people have it, and what is said about bad data."""

import itertools
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import renom_like as rm
from tests.models.support import Scale, blobs, column, compiled, fit, mlp, same
from tests.support import assert_close

X, Y = blobs()


def read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


FORMS = {
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "rows": list,
    "frame": lambda a: pd.DataFrame(a, index=range(len(a), 0, -1)),
    "mixed frame": lambda a: pd.DataFrame(a).astype({0: "Int64"}).squeeze(),
    "nodes": rm.Node,
    **{
        str(dtype): lambda a, dtype=dtype: a.astype(dtype)
        for dtype in ["u1", "i2", "i4", "u8", "f2", "f8", ">f4", ">i8", "longdouble", "O"]
    },
}


def results(x, y, shuffle):
    model = mlp(metrics=["accuracy"])
    history = fit(model, x, y, 5, shuffle=shuffle, validation_split=0.25, class_weight={1: 2})
    return [*np.ravel(list(history.values())), *model.predict(x, verbose=0).ravel()]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_array_gives_what_a_clean_float32_copy_gives(device, form):
    for shuffle in (False, True):
        assert_close(results(form(X), form(Y), shuffle), results(X, Y, shuffle), 1e-6)


def test_broadcast_and_bool_arrays(device):
    for x in (np.broadcast_to(X[0], X.shape), X > 4):
        assert_close(results(x, Y, False), results(x.astype(np.float32), Y, False), 1e-6)


def test_arrays_on_the_gpu(gpu):
    assert_close(results(rm.GPUValue(X), rm.GPUValue(Y), True), results(X, Y, True), 1e-6)


def test_wide_integers_reach_the_model_unrounded():
    model = Scale()
    model.predict(np.array([[2**24 + 1]]), verbose=0)
    assert model.seen[0].item() == 2**24 + 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_memory_mapped_file_is_never_copied_whole(tmp_path, shuffle):
    file = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (2000, 2000))
    file[:, 0] = np.arange(2000) / 2000
    x, y = np.load(tmp_path / "x.npy", mmap_mode="r"), np.arange(2000) % 2

    def run(x):
        rm.set_renom_seed(0)
        model = compiled(rm.Sequential([rm.Dense(2)]), "softmax_cross_entropy", 0.1)
        history = fit(model, x, y, epochs=2, shuffle=shuffle, validation_split=0.5)
        return history, model.predict(x, verbose=0).tolist()

    expected = run(np.array(x))
    tracemalloc.start()
    try:
        assert run(x) == expected
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    finally:
        tracemalloc.stop()


def batches():
    for start in range(0, 12, 5):
        yield X[start : start + 5], Y[start : start + 5]


class Loader:
    passes = 0

    def __iter__(self):
        self.passes += 1
        return map(list, batches())


class Indexed:
    ends = 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return list(batches())[index]

    def on_epoch_end(self):
        self.ends += 1


SOURCES = {
    "list": lambda: list(batches()),
    "function": lambda: batches,
    "iterable": Loader,
    "indexed": Indexed,
    "distributor": lambda: rm.NdarrayDistributor(X, Y),
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_batches_from_any_source_give_what_arrays_give(device, make):
    model, twin = mlp(), mlp()
    settings = {"batch_size": 5, "epochs": 2, "shuffle": False, "class_weight": [1, 2]}
    expected = fit(twin, X, Y, validation_data=(X, Y), **settings)
    assert fit(model, make(), validation_data=make(), **settings) == expected
    assert model.evaluate(make(), batch_size=5, verbose=0) == expected["val_loss"][-1]
    assert same(model.predict(make(), 5, verbose=0), twin.predict(X, 5, verbose=0))


def test_a_gpu_distributor(gpu):
    source = rm.GPUDistributor(X, Y)
    assert fit(mlp(), source, None, 5, shuffle=False) == fit(mlp(), X, Y, 5, shuffle=False)


def test_an_iterable_is_iterated_exactly_once_an_epoch():
    training, validation, indexed = Loader(), Loader(), Indexed()
    fit(mlp(), training, epochs=3, validation_data=validation)
    fit(mlp(), indexed, epochs=3)
    assert (training.passes, validation.passes, indexed.ends) == (3, 3, 3)


def test_an_endless_generator_loses_no_batch_between_epochs_or_afterwards():
    numbers = ((column(n), column(0)) for n in itertools.count())
    model = compiled(Scale(), "mae")
    assert fit(model, numbers, epochs=2, steps_per_epoch=3) == {"loss": [1, 4]}
    assert next(numbers)[0].item() == 6
    history = fit(model, column(0), column(0), 1, 2, validation_data=numbers, validation_steps=3)
    assert history["val_loss"] == [8, 11]


def test_a_used_up_generator_ends_training_with_a_warning():
    model, source = mlp(), batches()
    with pytest.warns(UserWarning, match="no batches in epoch 2. A generator can be used only"):
        assert len(fit(model, source, epochs=3)["loss"]) == 1
    for method in (model.fit, model.evaluate, model.predict):
        with pytest.raises(ValueError, match="gave no batches"):
            method(source, verbose=0)


def test_the_next_batch_is_prepared_during_the_step_even_into_the_same_array():
    in_step, prepared = threading.Event(), threading.Event()

    def source():
        reused = column(0)
        for number in range(3):
            if number == 2:
                assert in_step.wait(30)
            reused[:] = number
            if number == 2:
                prepared.set()
            yield reused, reused

    class Waiting(Scale):
        def forward(self, x):
            if len(self.seen) == 1:
                in_step.set()
                assert prepared.wait(30)
            return super().forward(x)

    model = compiled(Waiting())
    fit(model, source)
    assert [batch.item() for batch in model.seen] == [0, 1, 2]


@pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
@pytest.mark.parametrize("good", [0, 3])
def test_an_error_in_the_source_surfaces_and_leaves_no_thread(method, good):
    def source():
        yield from itertools.islice(batches(), good)
        raise OSError("The disk has gone.")

    threads = threading.active_count()
    with pytest.raises(OSError, match="disk has gone") as caught:
        getattr(mlp(), method)(source(), verbose=0)
    assert caught.traceback[-1].name == "source"
    assert threading.active_count() == threads


def edited(array, place, value, dtype=float):
    array = array.astype(dtype)
    array[place] = value
    return array


BAD = [
    ({"y": Y[:-1]}, r"x has 12 samples, but y has 11"),
    ({"sample_weight": [1, 2]}, r"x has 12 samples, but sample_weight has 2"),
    ({"sample_weight": np.ones((12, 2))}, "Give one weight for each sample"),
    ({"x": X[:0], "y": Y[:0]}, "x has no samples"),
    ({"x": None}, "x is None"),
    ({"y": None}, "y has no targets"),
    ({"x": edited(X, (11, 2), np.nan)}, r"x\[11, 2\] is nan.*missing values"),
    ({"x": edited(X, (11, 2), 1e39)}, r"x\[11, 2\] is 1e\+39.*finite in float32"),
    ({"y": edited(Y, 11, np.inf)}, r"y\[11\] is inf"),
    ({"x": edited(X, (11, 2), "red", object)}, r"the text 'red' at \[11, 2\]. Encode it"),
    ({"y": Y.astype(str)}, "y must hold real numbers, but it holds text"),
    ({"x": [*X.tolist()[:-1], [1]]}, "x must have rows of equal length"),
    ({"x": X[:, :3]}, r"l0 \(Dense\): x has shape \(2, 3\)"),
    ({"y": np.eye(12, 4)}, "The model gives 3 classes, and the targets have 4"),
    ({"y": edited(Y, 11, 3, int)}, r"label 3 at y\[11\] is not a class.*give the model 4 outputs"),
    ({"y": edited(Y, 11, 1.5)}, r"label 1.5 at y\[11\]"),
    ({"y": edited(Y, 11, 3), "validation_split": 0.25}, r"label 3 at y\[11\]"),
    ({"validation_data": (X, edited(Y, 11, -2))}, r"label -2 at validation y\[11\]"),
    ({"validation_data": (edited(X, 5, np.nan), Y)}, r"validation x\[5, 0\] is nan"),
    ({"validation_data": (X[:, :3], Y)}, "first sample of the validation data"),
    ({"validation_data": (X, Y, np.ones((12, 2)))}, "first sample of the validation data"),
    ({"validation_data": X}, r"validation_data is \(x, y\)"),
    ({"validation_split": 20}, "a fraction between 0 and 1"),
    ({"validation_split": 0.99}, "leaves 0 to train on"),
    ({"x": batches, "y": None, "validation_split": 0.2}, "validation_split needs arrays"),
    ({"x": batches}, "those must hold y"),
    ({"x": [(X, Y, Y, Y)], "y": None}, "In batch 0, there are 4 parts"),
    ({"class_weight": {"a": 2}}, "keys of class_weight are classes.*'a'"),
    ({"class_weight": [1, 2], "sample_weight": Y}, "not both"),
    ({"batch_size": 0}, "batch_size"),
    ({"epochs": 1.5}, "epochs"),
    ({"steps_per_epoch": 0}, "steps_per_epoch"),
    ({"verbose": 3}, "verbose is"),
    ({"callbacks": [print]}, "A callback is an object of"),
]


@pytest.mark.filterwarnings("ignore:validation_split holds out")
@pytest.mark.parametrize(("arguments", "message"), BAD)
def test_bad_data_is_named_before_any_weight_changes(device, arguments, message):
    model = mlp()
    before = model.get_weights()
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"x": X, "y": Y, "batch_size": 2, "shuffle": False, "verbose": 0} | arguments)
    assert same(model.get_weights(), before)
    assert np.isfinite(model.train_on_batch(X, Y))


def test_labels_are_still_checked_first_if_a_callback_evaluates():
    model = mlp()
    early = rm.callbacks.LambdaCallback(on_train_begin=lambda logs: model.test_on_batch(X, Y))
    with pytest.raises(rm.LabelError, match=r"y\[11\]"):
        fit(model, X, edited(Y, 11, 3), 2, callbacks=[early])


def test_bad_data_in_a_later_batch_is_named_with_its_batch(device):
    with pytest.raises(ValueError, match=r"In batch 1, x\[3, 0\] is nan"):
        fit(mlp(), [(X, Y), (edited(X, 3, np.nan), Y)])
    with pytest.raises(rm.LabelError, match=r"(?s)label 7 at y\[3\].*in batch 1 of epoch 1"):
        fit(mlp(), [(X, Y), (X, edited(Y, 3, 7))])


def test_a_shape_error_has_the_layers_path_the_shapes_and_the_cure(device):
    class Net(rm.Model):
        def __init__(self):
            self.features = [rm.Conv2d(16, filter=5, input_size=(3, 28, 28))]

        def forward(self, x):
            return self.features[0](x)

    with pytest.raises(rm.ShapeError) as caught:
        fit(compiled(Net()), np.zeros((32, 28, 28, 3)), np.zeros(32))
    assert str(caught.value) == (
        "features.0 (Conv2d): x has shape (32, 28, 28, 3), read as (batch, channels, height, "
        "width).\nAxis 1 is 28 but must be 3, because w has shape (16, 3, 5, 5).\n"
        "The data looks channels-last; try x.transpose(0, 3, 1, 2)."
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adamm"}, "no optimizer 'adamm'. Use one of 'adam'"),
        ({"optimizer": rm.Adam}, r"such as rm.Adam\(\)"),
        ({"loss": "hinge"}, "no loss 'hinge'. Use one of"),
        ({"loss": rm.MeanSquaredError}, "not its class"),
        ({"metrics": ["f1"]}, "no metric 'f1'. Use one of accuracy"),
        ({"metrics": [rm.metrics.AUC]}, r"not its class: AUC\(\)"),
        ({"loss_weights": ["a"]}, "A loss weight"),
    ],
)
def test_compile_names_a_mistake_and_leaves_the_model_uncompiled(settings, message):
    model = Scale()
    with pytest.raises((ValueError, TypeError), match=message):
        model.compile(**settings)
    with pytest.raises(RuntimeError, match=r"Call model.compile\(.*before fit"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (None, "There is no loss"),
        (lambda output, target: None, "returned None"),
        (lambda output, target: output - target, r"one for each sample: \(12,\)"),
        (lambda output, target: rm.mean(output), "samples cannot be weighted"),
        (lambda output, target: np.asarray(output).mean(axis=1), "as_ndarray.*stop_gradient"),
        (lambda output, target: output.as_ndarray().mean(axis=1), "does not depend on any"),
    ],
)
def test_a_loss_that_cannot_be_used(loss, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(compiled(Scale(), loss), X, X, sample_weight=Y)
