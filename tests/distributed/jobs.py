"""What the processes that tests start do: python -m tests.distributed.jobs JOB ARGUMENT ..."""

import gc
import os
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import threadpoolctl

import renom_like as rm
from renom_like.cuda import _loader
from renom_like.cuda._device import get_device
from renom_like.distributed import RankError, _buckets, _world, init, rank, size
from renom_like.distributed._gpu_sums import GpuRank
from tests.cudasim import control
from tests.distributed.support import (
    Net,
    assert_same,
    compiled,
    data,
    outcome,
    resumable,
    run_cases,
)
from tests.steps import counting_steps
from tests.support import assert_close


def on_the_cpu():
    with rm.use_cuda(False):
        return run_cases(None)


def assert_cases(devices, expected):
    for name, result in run_cases(devices).items():
        assert_same(result, expected[name])


def steady_step(devices):
    """What the last step of a run adds to the counts, and the bytes of the gradients."""
    model = compiled(Net(64))
    with counting_steps() as steps:
        model.fit(*data(16 * 5), 16, verbose=0, devices=devices)
    step = steps[-1]
    assert step["bytes_to_host"] == step["synchronizations"] == 0, step
    # The data stays on the GPUs. Each is only told how many of the batch's labels count.
    assert step["bytes_to_device"] <= 4 * (rm.cuGetDeviceCount() if devices else 1), step
    assert step["graph_launches"] >= 2, step
    return step, sum(each.nbytes for each in model.get_weights())


def cached_block():
    """A shelf of the current GPU's pool, with a block that nothing uses."""
    pool = get_device(rm.cuGetDevice()).pool
    pool.allocate(1 << 20)
    return pool._shelves[1 << 20]


def many_gpus(way):
    def missing():
        raise rm.CudaUnavailableError("NCCL was not found.")

    if way == "copies":
        _loader.NCCL.load = missing
    count = rm.cuGetDeviceCount()
    unused = cached_block()
    assert_cases("all", on_the_cpu())
    assert bool(unused) == (way == "copies")  # NCCL needs memory of its own
    step, gradients = steady_step("all")
    traffic = (count, 0) if way == "nccl" else (0, 2 * (count - 1) * gradients)
    assert (step["collectives"], step["bytes_between_devices"]) == traffic, step
    print("checked")


def faulty_machine(*expected_warnings):
    """Training gives one device's result, and each fault is told once."""
    os.environ["OMP_NUM_THREADS"] = "1"
    rm.set_renom_seed(0)
    with rm.use_cuda(False):
        expected = outcome(compiled(Net(4)))
    init(timeout=60)
    rm.set_renom_seed(0)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", RuntimeWarning)
        assert_same(outcome(compiled(Net(4)), "all"), expected)
    told = [str(each.message) for each in seen]
    assert len(told) == (0 if rank() else len(expected_warnings)), told
    assert all(part in text for text, part in zip(told, expected_warnings, strict=False)), told
    print("checked")


def same_result():
    os.environ["OMP_NUM_THREADS"] = "1"  # since it computes before init
    expected = on_the_cpu()
    init(timeout=120)
    _buckets.BUCKET_BYTES = 40
    assert_cases("all" if rm.is_cuda_active() else None, expected)
    if rm.is_cuda_active():
        gpu_traffic()
    print(f"rank {rank()} of {size()} checked")


def gpu_traffic():
    assert rm.cuGetDevice() == rank()
    step, _ = steady_step(None)
    assert step["collectives"] == 3  # the first bucket has a bias of 12 bytes and a weight
    _buckets.BUCKET_BYTES = 1 << 20
    step, _ = steady_step(None)
    assert (step["collectives"], step["bytes_between_devices"]) == (1, 0), step

    # The last layer's bucket leaves before the first layer's gradient is computed.
    _buckets.BUCKET_BYTES = 40
    sums = []

    class Probe(rm.Node):
        def __new__(cls, x):
            self = cls._create_node(x.get_gpu())
            self.attrs._x = x
            return self

        def _backward_gpu(self, context, dy, **kwargs):
            sums.append(control.counters()["calls"]["ncclAllReduce"])
            self.attrs._x._update_diff(context, dy, **kwargs)

    model = compiled(rm.Sequential([rm.Dense(4, (5,)), Probe, rm.Dense(3, (4,))]))
    before = control.counters()["calls"]["ncclAllReduce"]
    model.fit(*data(), verbose=0)
    assert sums == [before + 1]


def changing_gpus():
    """Rank 1 alone moves. Then a backward pass fails on both, with a sum under way."""
    init(timeout=120)
    unused, model = cached_block(), compiled(Net(4))
    for devices in ([0, 1], [0, 2]):
        model.fit(*data(), verbose=0, devices=devices)
    assert not unused
    first, second = _world.world.gather("compares", model.get_weights())
    np.testing.assert_equal(first, second)

    _buckets.BUCKET_BYTES, summed, start_sum = 40, [], GpuRank.start_sum

    def start_and_fail(self, bucket):
        start_sum(self, bucket)
        summed.append(bucket._ptr)
        raise MemoryError

    with mock.patch.object(GpuRank, "start_sum", start_and_fail), pytest.raises(MemoryError):
        model.fit(*data(), verbose=0)
    gc.collect()
    shelves = get_device(rm.cuGetDevice()).pool._shelves.values()
    assert summed[0] not in [block.address for shelf in shelves for block in shelf]
    model.fit(*data(), verbose=0)
    print(f"rank {rank()} checked")


def script(folder):
    """What a user would write. No seed is set, so the ranks start with different weights."""
    init(timeout=120)
    folder = Path(folder)
    model = compiled(rm.Sequential([rm.Dense(4), rm.BatchNormalize(), rm.Dropout(), rm.Dense(3)]))

    def stop_the_last_rank(epoch, logs):
        print("a callback prints")
        model.stop_training = epoch == 1 and rank() == size() - 1

    callbacks = [
        rm.callbacks.CSVLogger(folder / f"log{rank()}.csv"),
        rm.callbacks.ModelCheckpoint(folder / f"model{rank()}.safetensors"),
        rm.callbacks.LambdaCallback(on_epoch_end=stop_the_last_rank),
    ]
    history = model.fit(*data(21), 8, epochs=5, callbacks=callbacks).history
    saved = rm.load_model(folder / "model0.safetensors")
    model.save(folder / "from every rank.safetensors")
    np.testing.assert_equal(
        rm.load_model(folder / "from every rank.safetensors").get_weights(), model.get_weights()
    )
    np.testing.assert_equal(saved.get_weights(), model.get_weights())
    if rank() == 0:
        assert_close(model.predict_on_batch(data()[0]), saved.predict_on_batch(data()[0]))
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    threads = max([rm.cpu._native.thread_count(), *pools])
    (folder / f"rank{rank()}.txt").write_text(repr((history, threads)))


def mistakes():
    """Each is an error on every rank, after which the ranks can go on together."""
    init(timeout=120)
    x, y = data(16)
    batches = [(x, y)] * (2 + rank())

    def fit(model, *given, **settings):
        compiled(model).fit(*given or (x, y), verbose=0, **settings)

    with pytest.raises(RankError, match=r"different models.*\(5, 4\).*\(5, 5\)"):
        fit(Net(4 + rank()))
    with pytest.raises(RankError, match="0 has no more batches, but rank 1 has another batch"):
        fit(Net(4), batches)
    with pytest.raises(RankError, match="different batches"):
        fit(Net(4), x[rank() :: 2], y[rank() :: 2])
    with pytest.raises(RankError, match="0 is at on_train_end, but rank 1 is at on_epoch_begin"):
        fit(Net(4), epochs=1 + rank())
    failing = rm.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / (1 - rank()))
    with pytest.raises(ZeroDivisionError if rank() else RankError, match="division by zero"):
        fit(Net(4), callbacks=[failing])
    with pytest.raises(rm.LabelError):
        fit(Net(4), x, y + 5)
    fit(Net(4))
    print(f"rank {rank()} checked")


def failing(folder, fault):
    init(timeout=120)

    def fail():
        _world.world.timeout = 2
        if rank() == 1:
            Path(folder, "failed").touch()
            FAULTS[fault]()

    resumable(folder, None, fail)


FAULTS = {
    "raises": lambda: 1 / 0,
    "exits": lambda: sys.exit(0),
    "is killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hangs": lambda: time.sleep(200),
    "loses its link": lambda: control.inject("dead-peer"),
}


def resuming(folder):
    os.environ["OMP_NUM_THREADS"] = "1"  # since it computes before init
    with tempfile.TemporaryDirectory() as own:
        expected = resumable(own, None)
    init(timeout=120)
    assert_same(resumable(folder, None, first_step=5), expected)
    print(f"rank {rank()} checked")


def own_noise(folder):
    """Each rank resumes its own generator, and one rank's callback stops an evaluation."""

    class Noisy(Net):
        def __init__(self):
            super().__init__(4)
            self.rank, self.noise = rank(), np.random.default_rng(rank())

        def forward(self, x):
            return super().forward(x + self.noise.normal(size=x.shape))

    def run(epochs, *callbacks):
        rm.set_renom_seed(0)
        model = compiled(Noisy())
        return model, model.fit(*data(), 8, epochs, 0, callbacks).history

    init(timeout=120)
    run(1, rm.callbacks.BackupAndRestore(folder, delete_checkpoint=False))
    model, history = run(2, rm.callbacks.BackupAndRestore(folder))
    assert history == run(2)[1]
    stop = rm.callbacks.LambdaCallback(
        on_predict_batch_end=lambda *_: setattr(model, "stop_predicting", rank() == 1)
    )
    assert len(model.predict(data()[0], 8, 0, callbacks=[stop])) == 8
    print(f"rank {rank()} checked")


def overflowing():
    """One sample, which only the last rank gets, is too large for float16."""
    os.environ["OMP_NUM_THREADS"] = "1"  # since it computes before init

    def run():
        rm.set_renom_seed(0)
        model, (x, y) = compiled(Net(4), mixed_precision="float16"), data(16)
        x[7] = 1e30
        model.fit(x, y, 8, epochs=2, shuffle=False, verbose=0)
        return model.get_weights(), model.optimizer._loss_scale.as_ndarray().tolist()

    expected, _ = run()
    init(timeout=120)
    weights, scale = run()
    assert scale == [2**13, 1] and all(np.isfinite(each).all() for each in weights)
    for pair in zip(weights, expected, strict=True):
        assert_close(*pair, 1e-3)
    print(f"rank {rank()} checked")


def ending_early():
    init(timeout=120)
    if rank() == 0:
        compiled(Net(4)).fit(*data())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
