"""Dense layers' products through cuBLASLt, and the kernel that masks and sums their gradients."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like.cuda import _affine, _cublaslt, _epilogues, _replay
from renom_like.cuda._switches import current_device
from tests.ops.case import normal
from tests.ops.test_table import TOLERANCES
from tests.support import assert_close

A, B, BIAS = normal(6, 8), normal(8, 16), normal(16)


@pytest.fixture(autouse=True)
def no_products(gpu, monkeypatch):
    monkeypatch.setattr(_affine, "_products", {})


def on_gpu(array, dtype=np.float32):
    return rm.Node(array, dtype).get_gpu()


def check_forward(a=None, b=None, bias=None):
    given = zip((a, b, bias), (A, B, BIAS), strict=True)
    arrays = [on_gpu(default) if each is None else each for each, default in given]
    assert_close(_affine.affine(*arrays, relu=True), np.maximum(A @ B + BIAS, 0))


def check_backward():
    product, sums = _affine.product_and_sum(on_gpu(A.T.copy()).T, on_gpu(B))
    assert_close(product, A @ B)
    assert_close(sums, B.sum(0))


@pytest.mark.parametrize(("check", "trials"), [(check_forward, 2), (check_backward, 0)])
def test_it_is_one_call_and_the_heuristics_are_asked_once(simulator, check, trials):
    with simulator.counting() as added:
        check()
        check()
    assert (added["cublasLtMatmul"], added["cublasLtMatmulAlgoGetHeuristic"]) == (2 + trials, 1)
    assert added["library_calls"] == 2 + trials
    with simulator.counting() as added:
        check()
    assert (added["library_calls"], added["kernel_launches"]) == (1, 0)


@pytest.fixture
def relu_loses_nan(monkeypatch):
    """As the real cuBLASLt is reported to."""

    class Product(_cublaslt.Product):
        def __init__(self, handle, m, n, *rest):
            super().__init__(handle, m, n, *rest)
            self.values, self.has_relu = np.empty(m * n, "f4"), rest[-1] & 2

        def run(self, a, b, out, *rest):
            super().run(a, b, out, *rest)
            if self.has_relu:
                current_device().download(self.values, out)
                current_device().upload(out, np.fmax(self.values, 0))

    monkeypatch.setattr(_cublaslt, "Product", Product)


@pytest.mark.parametrize("bias", [BIAS, None])
@pytest.mark.parametrize("is_lost", [False, True])
def test_relu_keeps_nan_whatever_the_library_does(request, is_lost, bias):
    if is_lost:
        request.getfixturevalue("relu_loses_nan")
    a = A.copy()
    a[3, 2] = np.nan
    for _ in range(2):
        y = _affine.affine(on_gpu(a), on_gpu(B), None if bias is None else on_gpu(bias), True)
        assert_close(y, np.maximum(a @ B + (0 if bias is None else bias), 0))


def test_a_capture_tries_no_relu_and_settles_nothing(simulator, monkeypatch):
    monkeypatch.setattr(_replay.capturing, "chores", [])
    with simulator.counting() as added:
        check_forward()
    assert (added["cublasLtMatmul"], _affine._products) == (0, {})


@pytest.mark.parametrize("check", [check_forward, check_backward])
@pytest.mark.parametrize(
    "fault", ["no-cublaslt-algorithm", "cublasLtMatmulAlgoGetHeuristic=15", "cublasLtMatmul=15"]
)
def test_it_steps_aside_and_remembers_that(simulator, check, fault):
    with simulator.injected(fault), simulator.counting() as added:
        check()
        check()
    assert (added["cublasGemmEx"], added["kernel_launches"]) == (2, 2)
    assert added["cublasLtMatmulAlgoGetHeuristic"] == 1


def test_a_want_of_memory_is_not_remembered(simulator):
    with simulator.injected("cublasLtMatmul=3"):
        check_forward()
    check_forward()
    with simulator.counting() as added:
        check_forward()
    assert (added["cublasLtMatmul"], added["cublasGemmEx"]) == (1, 0)


def test_a_failure_is_named(simulator):
    words = "cuBLASLt: cublasLtMatmul failed with CUBLAS_STATUS_EXECUTION_FAILED"
    with simulator.injected("cublasLtMatmul=13"), pytest.raises(rm.CudaError, match=words):
        check_forward()


def test_each_alignment_gets_an_algorithm_of_its_own():
    def shifted(array, by):
        return on_gpu(np.pad(array.ravel(), (by, 0)))._part(0, by, array.size).reshape(array.shape)

    check_forward()
    for by in (1, 4):
        check_forward(a=shifted(A, by))
        check_forward(b=shifted(B, by))
        check_forward(bias=shifted(BIAS, by))
    # A bias with less than 16 bytes of alignment is copied.
    assert sorted(key[-1] for key in _affine._products) == [16] + [256] * 5


def test_a_full_cache_starts_again(monkeypatch):
    monkeypatch.setattr(_affine, "_MOST_PRODUCTS", 1)
    check_forward()
    check_backward()
    assert len(_affine._products) == 1


def test_a_large_product_leaves_the_sum_to_a_kernel(simulator, monkeypatch):
    monkeypatch.setattr(_affine, "_MOST_TERMS_WITH_SUM", len(A) * B.size - 1)
    with simulator.counting() as added:
        check_backward()
    assert (added["cublasLtMatmul"], added["kernel_launches"]) == (0, 1)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_long_sums_are_kept_in_float32(dtype):
    """The two halves of the sum cancel, and each is too long for 16 bits to hold its last term."""
    a = np.ones((2, 8192))
    b = np.concatenate([np.ones((4096, 2)), -np.ones((4096, 2))])
    b[0] = 2
    y = _affine.affine(on_gpu(a, dtype), on_gpu(b, dtype), on_gpu(np.ones(2), dtype), relu=False)
    assert_close(y, np.full((2, 2), 2), 0)


def test_tf32_is_used_only_when_allowed(simulator):
    a, b = np.random.standard_normal((2, 64, 64)).astype(np.float32)
    error = lambda: np.abs(
        _affine.affine(on_gpu(a), on_gpu(b), on_gpu(b[0]), False).new_array() - (a @ b + b[0])
    ).max()
    assert error() < 1e-4
    rm.config.allow_tf32 = True
    assert error() > 1e-3


def test_each_gpu_has_its_own_handle(two_gpus):
    for device_id in (0, 1, 0):
        with rm.use_device(device_id):
            check_forward()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((130, 40), np.float32),
        ((3, 5, 7, 4), np.float32),
        ((9000, 1), np.float32),
        ((2, 32, 24, 25), np.float32),
        ((0, 4), np.float32),
        pytest.param((2, 72, 24, 25), bfloat16, marks=pytest.mark.full),
        pytest.param((1500, 18), np.float64, marks=pytest.mark.full),
        pytest.param((1500, 18), np.float16, marks=pytest.mark.full),
    ],
)
def test_masking_and_summing(shape, dtype):
    y, dy, axes = normal(*shape), normal(*shape, seed=1), (0, *range(2, len(shape)))
    y.flat[:2] = 0, np.nan
    dx, sums = _epilogues.relu_backward_sum(on_gpu(y, dtype), on_gpu(dy, dtype))
    expected, tolerance = np.where(y > 0, dy, 0), min(TOLERANCES[dtype], 1e-5)
    assert_close(dx, expected, 0)
    assert_close(sums, expected.sum(axes), tolerance)
    assert_close(_epilogues.channel_sum(dx), expected.sum(axes), tolerance)


@pytest.mark.parametrize(("rows", "launches"), [(128, 1), (2048, 2)])
def test_masking_and_summing_is_one_pass_in_wide_accesses(simulator, rows, launches):
    y, dy = on_gpu(normal(rows, 64)), on_gpu(normal(rows, 64, seed=1))
    with simulator.counting_kernels() as added:
        _epilogues.relu_backward_sum(y, dy)
    counts = added.pop("channel_sums")
    assert (counts.launches, counts.wide_bytes, added) == (launches, 3 * y.nbytes, {})
    assert counts.bytes_read + counts.bytes_written < 1.02 * 3 * y.nbytes
