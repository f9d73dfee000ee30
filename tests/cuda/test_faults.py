"""Whatever goes wrong gives an error, leaks nothing and leaves the process usable."""

import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import renom_like as rm
from renom_like.cuda import _convolution, _cublas, _cudnn, _curand, _driver, _function
from renom_like.cuda._compiler import compile_source
from tests.support import assert_close, convnet, normal, run_python

TRAIN = """
from tests.support import convnet, normal
model, x, y = convnet(), normal(16, 1, 8, 8), np.arange(16) % 10
model.compile(rm.Adam(), "softmax_cross_entropy")
"""


def step():
    rm.set_renom_seed(0)
    rm.config.deterministic = True
    model = convnet()
    model.compile(rm.Sgd(), "softmax_cross_entropy")
    return model.fit(normal(4, 1, 8, 8), np.arange(4), epochs=2, verbose=0).history["loss"]


def live_objects(simulator):
    """What is left once the caches of plans and of memory are emptied."""
    rm.cuDeviceSynchronize()
    _convolution._plans.clear()
    gc.collect()
    rm.release_mem_pool()
    return simulator.live_objects()


@pytest.mark.parametrize(
    ("fault", "library", "status"),
    [
        ("cuLaunchKernel=701@9", "The CUDA driver", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
        ("cuMemAlloc_v2=2@12+", "The CUDA driver", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuMemHostAlloc=2", "The CUDA driver", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuMemcpyHtoDAsync_v2=999@3", "The CUDA driver", "CUDA_ERROR_UNKNOWN"),
        ("cuMemcpyDtoHAsync_v2=999", "The CUDA driver", "CUDA_ERROR_UNKNOWN"),
        ("cublasGemmEx=13@1", "cuBLAS", "CUBLAS_STATUS_EXECUTION_FAILED"),
        ("cublasLtMatmul=13@2", "cuBLASLt", "CUBLAS_STATUS_EXECUTION_FAILED"),
        ("curandGenerate=201", "cuRAND", "CURAND_STATUS_LAUNCH_FAILURE"),
        ("cudnnBackendExecute=5000", "cuDNN", "CUDNN_STATUS_EXECUTION_FAILED"),
        ("cudnnBackendSetAttribute=4000@7", "cuDNN", "CUDNN_STATUS_INTERNAL_ERROR"),
        ("cudnnBackendFinalize=4000@3", "cuDNN", "CUDNN_STATUS_INTERNAL_ERROR"),
    ],
)
def test_a_failing_call_is_named_and_leaks_nothing(simulator, fault, library, status):
    rm.config.use_cudnn = "always" if library == "cuDNN" else "auto"  # which would step aside
    expected = step()
    before = live_objects(simulator)
    with simulator.injected(fault), pytest.raises(rm.CudaError) as caught:
        step()
    error = pickle.loads(pickle.dumps(caught.value))
    del caught
    call, _, code = fault.partition("@")[0].partition("=")
    assert (error.library, error.call, error.status, error.code) == (
        library,
        call,
        status,
        int(code),
    )
    assert "out of memory" in str(error) or all(w in str(error) for w in (library, call, status))
    assert live_objects(simulator) == before
    assert step() == expected


@pytest.mark.parametrize(
    ("fault", "make"),
    [
        ("cudnnSetStream=4000", lambda gpu: _cudnn.Handle(gpu.stream)),
        ("curandSetStream=999", lambda gpu: _curand.Generator(gpu.stream)),
        ("cuEventRecord=999", lambda gpu: _driver.Event(gpu.stream)),
        (
            "cublasSetWorkspace_v2=14",
            lambda gpu: _cublas.Handle(gpu.stream, gpu.pool.allocate(1 << 20), 1 << 20),
        ),
        (
            "cuModuleGetFunction=500",
            lambda gpu: _function.Function(
                gpu.stream, compile_source('extern "C" __global__ void k() {}', "k", 90), "k", []
            ),
        ),
    ],
)
def test_a_handle_that_fails_half_way_is_destroyed(gpu, simulator, fault, make):
    before = live_objects(simulator)
    with simulator.injected(fault), pytest.raises(rm.CudaError, match=fault.partition("=")[0]):
        make(gpu)
    assert live_objects(simulator) == before


def test_a_handle_is_tried_again_with_the_pool_emptied(gpu, pool, simulator):
    rm.GPUValue(shape=1000)
    with simulator.injected("cudnnCreate=1001@1"), simulator.counting() as added:
        type(gpu).cudnn.func(gpu)
    assert (added["cudnnCreate"], added["cuMemFree_v2"] > 0) == (2, True)


def test_a_part_of_cudnn_that_does_not_load_is_not_taken_for_a_missing_engine(simulator):
    _convolution._plans.clear()
    with simulator.injected("cudnnBackendFinalize=1008@7+"), pytest.raises(rm.CudaError) as caught:
        rm.conv2d(normal(2, 3, 9, 6), normal(2, 3, 3, 3), None)
    assert caught.value.status == "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"


def test_a_destructor_warns_and_does_not_raise(gpu, simulator):
    event = _driver.Event(gpu.stream)
    with (
        simulator.injected("cuEventDestroy_v2=999"),
        pytest.warns(RuntimeWarning, match="released"),
    ):
        del event


def test_an_engine_that_fails_to_run_gives_way_to_the_next(simulator):
    x, w = normal(2, 3, 7, 5), normal(2, 3, 3, 3)
    rm.config.use_cudnn, rm.config.allow_tf32 = "always", True
    _convolution._plans.clear()
    with simulator.injected("cudnnBackendExecute=3000@1"):
        y = rm.conv2d(x, w, None)
    with rm.use_cuda(False):
        assert_close(y, rm.conv2d(x, w, None), 2e-3)  # TF32 keeps 10 bits


def test_no_engine_is_an_error_when_cudnn_is_demanded(simulator):
    rm.config.use_cudnn = "always"
    _convolution._plans.clear()
    words = r"no engine for the forward convolution of float32 x \(2, 3, 9, 5\).*use_cudnn"
    with simulator.injected("no-cudnn-engine"), pytest.raises(rm.CudaError, match=words):
        rm.conv2d(normal(2, 3, 9, 5), normal(2, 3, 3, 3), None)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (rm.dot, [(64, 64)] * 2),
        (lambda a, b: a @ b, [(2, 32, 32)] * 2),
        (lambda x, w: rm.conv2d(x, w, None, 8), [(8, 8, 8, 8)] * 2),
        (rm.lstm_sequence, [(4, 3, 16), (16, 32), (8, 32)]),
        (rm.gru_sequence, [(4, 3, 16), (16, 24), (8, 24)]),
    ],
)
def test_tf32_is_used_only_when_allowed(simulator, route, function, shapes):
    """In the result and in each gradient, and also after it was allowed for a while."""
    operands = [normal(*shape) / 2 for shape in shapes]

    def results():
        variables = [rm.Variable(each) for each in operands]
        y = function(*variables)
        grads = y.grad(np.cos(np.arange(y.size)).reshape(y.shape))
        return [np.array(each) for each in (y, *map(grads.get, variables))]

    with rm.use_cuda(False):
        exact = results()
    for rm.config.allow_tf32 in (False, True, False):
        for found, wanted in zip(results(), exact, strict=True):
            error = np.abs(found - wanted).max() / np.abs(wanted).max()
            assert 1e-5 < error < 1e-2 if rm.config.allow_tf32 else error < 1e-5


def test_threads_train_side_by_side(pool):
    rm.config.deterministic = True  # Adam would magnify the rounding of a sum in another order
    x, y = normal(12, 1, 8, 8), np.arange(12) % 10
    models = [
        rm.Sequential([rm.Conv2d(4), rm.Relu(), rm.Flatten(), rm.Dense(10)]) for _ in range(5)
    ]
    for model in models:
        model.compile(rm.Adam(), "softmax_cross_entropy")
        model(x)
        model.set_weights(models[0].get_weights())
    start = threading.Barrier(4)

    def train(model):
        return model.fit(x, y, 4, epochs=4, shuffle=False, verbose=0).history["loss"]

    def train_together(model):
        start.wait(60)
        rm.dropout(x)
        return train(model)

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(train_together, models[1:]))
    alone = train(models[0])
    for losses in together:
        assert_close(losses, alone)


def test_an_array_may_be_freed_on_a_thread_that_never_used_cuda(gpu):
    arrays = [rm.GPUValue(np.ones(3)) * 2]
    kept = arrays[0] + 1
    thread = threading.Thread(target=arrays.clear)
    thread.start()
    thread.join()
    assert_close(kept, [3] * 3)


@pytest.mark.gpu
def test_use_after_fork_is_a_clear_error_and_spares_the_parent():
    result = run_python(
        TRAIN
        + """
import os, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
before = model.predict(x)
array = rm.GPUValue(x)
if os.fork() == 0:
    for use in (lambda: model.predict(x), array.new_array, lambda: rm.GPUValue(shape=3)):
        try:
            use()
        except rm.CudaUnavailableError as error:
            print("spawn" in str(error))
    del array, model
    rm.set_cuda_active(False)
    print(convnet().predict(x).shape)
    sys.exit()
print(os.wait()[1], np.array_equal(model.predict(x), before))
"""
    )
    assert (result.stdout, result.stderr) == ("True\nTrue\nTrue\n(16, 10)\n0 True\n", "")


@pytest.mark.gpu
@pytest.mark.parametrize("caching", ["0", "1"])
def test_ctrl_c_at_any_moment_is_raised_and_leaves_the_gpu_usable(caching):
    result = run_python(
        TRAIN
        + """
import signal
model.fit(x, y, 4, verbose=0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for delay in np.random.uniform(0.0001, 0.02, 40):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        model.fit(x, y, 4, epochs=2000, verbose=0)
        print("the interrupt was lost")
    except KeyboardInterrupt:
        assert not any(layer.auto_update or layer.inference for layer in model.iter_models())
on_gpu = model.predict(x)
rm.set_cuda_active(False)
print(np.allclose(on_gpu, model.predict(x), atol=1e-4))
""",
        RENOM_CUDA_POOL=caching,
    )
    assert (result.stdout, result.stderr) == ("True\n", "")


@pytest.mark.gpu
def test_exit_is_clean_with_work_queued_cycles_alive_and_a_thread_running():
    result = run_python(
        TRAIN
        + """
import atexit, threading
started = threading.Event()
def spin():
    while True:
        rm.GPUValue(x) * 2
        started.set()
threading.Thread(target=spin, daemon=True).start()
started.wait()
model.train_step((x, y))
model.itself = model
atexit.register(lambda: print(model.predict(x).shape))
"""
    )
    assert (result.stdout, result.stderr) == ("(16, 10)\n", "")


@pytest.mark.parametrize("fault", ["cuLaunchKernel=2@1", "cublasGemmEx=3@1"])
def test_a_call_that_is_short_of_memory_is_made_again_with_the_pool_emptied(pool, simulator, fault):
    a = rm.GPUValue(np.eye(3))
    assert_close(a @ a + 1, np.eye(3) + 1)
    rm.GPUValue(shape=5000)  # leaves a block in the pool
    with simulator.injected(fault), simulator.counting() as added:
        assert_close(a @ a + 1, np.eye(3) + 1)
    assert (added[fault.partition("=")[0]], added["cuMemFree_v2"] > 0) == (2, True)


@pytest.mark.simulated
def test_a_product_too_large_for_32_bit_sizes_takes_the_64_bit_call(tmp_path):
    program = "import renom_like as rm; a = rm.GPUValue(shape=(1, 2**31)); a @ a.T"
    options = ["--no-execute", "--report", tmp_path / "report"]
    run_python(["-m", "tests.cudasim", *options, sys.executable, "-c", program])
    assert '"cublasGemmStridedBatchedEx_64": 1' in (tmp_path / "report").read_text()
