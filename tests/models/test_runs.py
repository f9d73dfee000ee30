"""Whole runs: they repeat, agree between devices, never wait, can be stopped and do not grow."""

import contextlib
import gc
import itertools
import json
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

import renom_like as rm
from renom_like._mode import mode
from tests.models.support import Scale, blobs, compiled, fit, mlp, same
from tests.support import assert_close, convnet, digits, no_garbage_collector, run_python


def trained(seed, data):
    rm.set_renom_seed(seed)
    model = convnet()
    model.compile(rm.Adam(0.01), "softmax_cross_entropy", metrics=["accuracy"])
    return fit(model, *data, batch_size=16, epochs=3), model.get_weights()


def augmented(x, y):
    def batches():
        for rows in np.random.permutation(len(x)).reshape(-1, 16):
            yield x[rows] + np.random.normal(0, 0.1, x[rows].shape), y[rows]

    return (batches,)


@pytest.mark.parametrize("source", [lambda *data: data, augmented], ids=["arrays", "generator"])
def test_one_seed_repeats_a_run_bit_for_bit(device, source):
    rm.config.deterministic = device == "gpu"
    first, again, other = (trained(seed, source(*digits(32))) for seed in (1, 1, 2))
    assert first[0] == again[0] != other[0]
    assert same(first[1], again[1])


def test_both_devices_reach_the_same_losses_with_dropout(route):
    on_gpu, _ = trained(0, digits(64))
    with rm.use_cuda(False):
        on_cpu, _ = trained(0, digits(64))
    np.testing.assert_allclose(on_gpu["loss"], on_cpu["loss"], rtol=0, atol=1e-4)
    assert on_gpu["loss"][-1] < 0.9 * on_gpu["loss"][0]


def test_the_report_shows_cudnn_cublas_and_curand_at_every_step(simulator, tmp_path):
    program = """
import numpy as np
from tests.support import convnet
model = convnet()
model.compile("adam", "softmax_cross_entropy", capture=False)
model.fit(np.ones((12, 1, 8, 8)), np.arange(12) % 10, batch_size=4)
"""
    report = tmp_path / "report.json"
    run_python(["-m", "tests.cudasim", "--report", report, sys.executable, "-c", program])
    calls = json.loads(report.read_text())["calls"]
    products = calls["cublasGemmEx"] + calls["cublasLtMatmul"]
    counts = [calls["cudnnBackendExecute"], products, calls["curandGenerate"]]
    # The convolution has no gradient for the images, and Dense has both.
    assert counts == [2 * 3, 3 * 3, 3]


@pytest.mark.parametrize("in_batches", [False, True])
def test_the_host_never_waits_for_the_gpu_within_an_epoch(pool, simulator, in_batches):
    def look(*_):
        counts.append(simulator.counters()["synchronizations"])

    x, y = digits(40)
    data = [[(x[at : at + 8], y[at : at + 8]) for at in range(0, 40, 8)]] if in_batches else [x, y]
    model, counts = convnet(), []
    optimizer = rm.Adam(rm.schedules.CosineDecay(0.01, 20), gradient_accumulation_steps=2)
    metrics = ["accuracy", rm.metrics.SparseTopKCategoricalAccuracy(2)]
    model.compile(optimizer, "softmax_cross_entropy", metrics=metrics)
    fit(model, *data, batch_size=8, class_weight={0: 2})
    watcher = rm.callbacks.LambdaCallback(on_train_batch_begin=look, on_train_end=look)
    fit(model, *data, batch_size=8, class_weight={0: 2}, callbacks=[watcher])
    assert len(counts) == 6 and counts[0] == counts[4] < counts[5]


class Interrupting(rm.Sgd):
    """Ctrl-C comes after the first weight of its third update."""

    armed = True

    def _update(self, variable, gradient):
        super()._update(variable, gradient)
        if self.iterations == 2 and self.armed:
            self.armed = False
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("method", ["fit", "train_on_batch"])
def test_ctrl_c_in_the_update_waits_for_its_end(device, ctrl_c, method):
    model, twin, (x, y) = mlp(optimizer=Interrupting()), mlp(optimizer=Interrupting()), blobs()
    twin.optimizer.armed = False  # a plain Sgd has a kernel that rounds otherwise
    with pytest.raises(KeyboardInterrupt):
        for _ in range(5):
            fit(model, [(x, y)] * 5) if method == "fit" else model.train_on_batch(x, y)
    fit(twin, [(x, y)] * 3)
    assert same(model.get_weights(), twin.get_weights())
    assert fit(model, [(x, y)] * 2) == fit(twin, [(x, y)] * 2)


@pytest.mark.parametrize("place", ["forward", "backward", "source"])
def test_ctrl_c_elsewhere_leaves_the_model_as_the_last_whole_step_did(ctrl_c, place):
    def interrupt(here):
        if here == place and armed and len(model.history.epoch) == 1:
            armed.clear()
            signal.raise_signal(signal.SIGINT)

    class Tripwire(rm.UnaryOp):
        @classmethod
        def _oper_cpu(cls, x):
            interrupt("forward")
            return np.array(x)

        def _backward_cpu(self, context, dy, **kwargs):
            interrupt("backward")
            self.attrs._arg._update_diff(context, dy, **kwargs)

    def source():
        interrupt("source")
        yield blobs()

    model, twin, armed = mlp(), mlp(), [True]
    model.append(Tripwire)
    twin.append(Tripwire)
    with pytest.raises(KeyboardInterrupt):
        fit(model, source, epochs=3)
    assert model.history.history == fit(twin, [blobs()])
    assert not any(layer.auto_update for layer in model.iter_models())
    assert fit(model, source, epochs=2) == fit(twin, [blobs()], epochs=2)


# Python's free lists take up to 2,000 steps to fill. After that, less than a block a step is flat.


def test_memory_is_flat_over_a_thousand_predictions():
    model, (x, _), blocks = mlp(), blobs(), []
    with no_garbage_collector():
        for count in (2000, 1000):
            for _ in range(count):
                model.predict(x, verbose=0)
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 100


@pytest.mark.parametrize("steps", [1000, pytest.param(10_000, marks=pytest.mark.full)])
def test_memory_is_flat_over_many_steps(steps):
    def look(*_):
        garbage.append(gc.collect())  # this empties the free lists, which each epoch's trace feeds
        blocks.append(sys.getallocatedblocks())

    model, blocks, garbage = mlp(metrics=["accuracy"]), [], []
    model.append(rm.Dropout(0.1))
    watcher = rm.callbacks.LambdaCallback(on_epoch_end=look)
    with no_garbage_collector():
        fit(model, *blobs(), 4, 1 + steps // 1000, steps_per_epoch=1000, callbacks=[watcher])
    assert blocks[-1] - blocks[0] < 200
    assert not any(garbage[1:])


def test_device_memory_is_flat(simulator):
    model, (x, y), counts = mlp(metrics=["accuracy"]), blobs(), []
    with no_garbage_collector():
        for _ in range(4):
            fit(model, x, y, 4, validation_data=(x, y))
            model.predict(x, verbose=0)
            rm.cuDeviceSynchronize()
            counts.append(simulator.live_objects())
    assert counts[1] == counts[3]


def test_a_trained_model_and_its_data_are_freed_without_the_garbage_collector():
    with no_garbage_collector():
        model, (x, _) = compiled(Scale(), metrics=["mae"]), blobs()
        history = model.fit(x, x, validation_data=[(x, x)], verbose=1)
        references = weakref.ref(x), weakref.ref(model)
        del x
        assert references[0]() is None
        del model
        assert references[1]() is None
    assert_close(history.history["loss"], [0])


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x, y: model.fit(x, y, verbose=0),
        lambda model, x, y: model.predict(x, verbose=0),
        pytest.param(lambda model, x, y: model.evaluate(x, y, verbose=0), marks=pytest.mark.full),
        pytest.param(lambda model, x, y: model.train_on_batch(x, y), marks=pytest.mark.full),
    ],
    ids=["fit", "predict", "evaluate", "train_on_batch"],
)
def test_ctrl_c_as_any_block_begins_or_ends_leaves_nothing_set(ctrl_c, call):
    model, x, y = rm.Sequential([rm.Dense(2)]), np.ones((2, 3)), np.arange(2)
    model.compile("sgd", "softmax_cross_entropy")
    call(model, x, y)

    def interrupt(frame, event, argument):
        """Python looks for signals as a function begins, and after a call of compiled code."""
        is_due = event in ("call", "c_return") and frame.f_globals is vars(contextlib)
        if is_due and next(events) == moment:
            raise KeyboardInterrupt

    for moment in itertools.count():
        events = itertools.count()
        try:
            sys.setprofile(interrupt)
            call(model, x, y)
            break
        except KeyboardInterrupt:
            assert not any(each.auto_update or each.inference for each in model.iter_models())
            assert mode.recording and not (mode.trace or mode.in_loop or mode.is_training)
            other = threading.Thread(target=model.evaluate, args=(x, y, 2, 0), daemon=True)
            other.start()
            other.join(60)
            assert not other.is_alive(), moment
        finally:
            sys.setprofile(None)
    assert moment > 20 and next(events) <= moment
