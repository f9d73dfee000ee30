"""The kernels that move 16 bytes at a time, and their paths for arrays that do not allow it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like import cpu
from renom_like._window import Window
from renom_like.core import _arrays
from renom_like.cuda import _elementwise, _kernel, _pooling, _transposition
from renom_like.cuda._formula import Formula
from renom_like.operation._statistics import gradient_sums, moments
from tests.support import assert_close, normal

FULL = pytest.mark.full
TYPES = [
    bfloat16,
    *(pytest.param(each, marks=FULL) for each in (np.float16, np.float32, np.float64)),
]


@pytest.fixture(autouse=True)
def small_arrays_are_packed(fresh_launches, monkeypatch):
    monkeypatch.setattr(_kernel, "LEAST_PACKED", 0)
    monkeypatch.setattr(_elementwise, "LEAST_PACKED", 1)
    monkeypatch.setattr(_transposition, "LEAST_PACKED", 1)
    monkeypatch.setattr(_elementwise, "_LEAST_THREADS", 4)


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums and products every type holds."""
    return np.random.randint(-4, 5, shape).astype(dtype)


def on_gpu(array, shift=0):
    """It starts `shift` elements after an aligned address."""
    flat = rm.GPUValue(
        np.concatenate([np.zeros(shift, array.dtype), array.ravel()]), dtype=array.dtype
    )
    return flat._part(0, shift, array.size).reshape(array.shape)


def wide_share(counts):
    moved = sum(each.bytes_read + each.bytes_written for each in counts.values())
    return sum(each.wide_bytes for each in counts.values()) / moved


scaled = Formula(lambda a, b, c: a * b + c, "packed_test")


@pytest.mark.parametrize("dtype", TYPES)
def test_a_formula_of_any_length_and_alignment(dtype):
    for size in (1, 7, 8, 9, 2055):
        a, b = whole(size, dtype=dtype), whole(size, dtype=dtype)
        for shift in (0, 1, 4):
            assert_close(scaled(on_gpu(a), on_gpu(b, shift), 0.5), a * b + 0.5, 0)


@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((37, 24), (24,)),
        ((5, 200), (5, 1)),
        pytest.param((3, 21, 8), (3, 1, 8), marks=FULL),
        ((1001,), ()),
        pytest.param((7, 10), (10,), marks=FULL),
        pytest.param((3, 5, 7, 16), (5, 1, 16), marks=FULL),
        pytest.param((64, 8), (64, 1), marks=FULL),
    ],
)
def test_a_formula_with_a_broadcast_operand_of_a_wider_type(shape, other):
    a, b = whole(*shape, dtype=bfloat16), whole(*other)
    assert_close(scaled(on_gpu(a), on_gpu(b), 0.5, dtype=a.dtype), a * b + 0.5, 0)


def test_a_broadcast_operand_is_read_once_for_several_packs(simulator):
    a, b = on_gpu(whole(64, 32, dtype=bfloat16)), on_gpu(whole(32))
    with simulator.counting_kernels() as counts:
        scaled(a, b, 0.5, dtype=a.dtype)
    (own,) = counts.values()
    assert own.bytes_read + own.bytes_written <= 1.1 * 2 * a.nbytes
    assert wide_share(counts) == 1


def test_rows_with_gaps_in_place_and_reversed():
    a = whole(6, 24)
    for start, size in [(0, 16), (4, 8), (1, 8), (0, 6)]:
        x = on_gpu(a)
        part = x._part(1, start, size)
        part += part
        expected = a.copy()
        expected[:, start : start + size] *= 2
        assert_close(x, expected, 0)
    assert_close(on_gpu(a)._view((6, 24), (24, -1), 23) * 2, a[:, ::-1] * 2, 0)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.float32, bfloat16),
        pytest.param(np.uint8, np.float32, marks=FULL),
        pytest.param(np.float32, np.bool_, marks=FULL),
        pytest.param(np.bool_, np.uint8, marks=FULL),
        pytest.param(np.float16, np.float64, marks=FULL),
        pytest.param(np.int64, np.int16, marks=FULL),
    ],
)
def test_casts(source, target):
    a = np.abs(whole(203)).astype(source)
    assert np.array_equal(on_gpu(a)._as(np.dtype(target)).new_array(), a.astype(target))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.float32, bfloat16),
        pytest.param(np.uint8, np.float32, marks=FULL),
        pytest.param(np.float64, np.float64, marks=FULL),
    ],
)
def test_copies_that_swap_two_axes(simulator, source, target):
    for shape in [(2, 64, 25), (2, 3, 1504), (1, 80, 144), (3, 16, 127), (2, 71, 65), (1, 16, 131)]:
        a = np.random.randint(0, 200, shape).astype(source)
        for array, shift in [(a, 0), (a.swapaxes(1, 2), 0), (a, 1)]:
            x = on_gpu(array, shift).transpose(0, 2, 1)
            with simulator.counting_kernels() as counts:
                y = x._empty(dtype=np.dtype(target))._assign(x)
            assert_close(y, array.swapaxes(1, 2), 0)
            assert list(counts) == ["transposition"]
            is_packed = not shift and shape[2] not in (65, 131)
            assert (wide_share(counts) == 1) == is_packed


def test_a_users_kernel_may_end_an_element_early_and_give_several_results():
    kernel = rm.cuda.elementwise(
        "T a, int n", "T y, bool z", "y = a; z = a > n; if (z) return; y = n"
    )
    a = whole(203)
    y, z = kernel(on_gpu(a), 1)
    assert np.array_equal(y.new_array(), np.maximum(a, 1))
    assert np.array_equal(z.new_array(), a > 1)


@pytest.mark.parametrize("dtype", TYPES)
def test_sums_and_searches(dtype):
    for shape, axis in [((5, 40), 1), ((37, 24), 0), ((2, 16400), 1), ((4100, 16), 0), ((5, 9), 1)]:
        a = whole(*shape, dtype=dtype)
        for shift in (0, 1):
            x = on_gpu(a, shift)
            assert_close(x.sum(axis, dtype=np.float32), a.astype(np.float32).sum(axis), 0)
            assert np.array_equal(x.argmax(axis).new_array(), a.astype(np.float32).argmax(axis))


def test_the_mean_of_each_image_and_channel(simulator):
    a = whole(3, 7, 7, 16).transpose(0, 3, 1, 2)
    x = on_gpu(a.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    with simulator.counting_kernels() as counts:
        mean = x.mean((2, 3))
    assert_close(mean, a.mean((2, 3)))
    assert wide_share(counts) > 0.95


@pytest.mark.parametrize("axis", [0, 1])
def test_the_sums_of_normalisations(axis):
    a, dy = normal(40, 24) + 100, normal(40, 24)
    mean = a.mean(axis, np.float64, keepdims=True)
    assert_close(moments(on_gpu(a), (axis,))[0], mean)
    assert_close(moments(on_gpu(a), (axis,))[1], a.std(axis, np.float64, keepdims=True))
    mean = mean.astype(np.float32)
    expected = np.stack([dy, dy * (a - mean)]).sum(axis + 1, keepdims=True)
    assert_close(gradient_sums(on_gpu(dy), on_gpu(a), on_gpu(mean), (axis,)), expected)


@pytest.mark.parametrize("function", [rm.softmax, rm.log_softmax])
def test_softmax(function):
    a, dy, results = normal(5, 136) * 5, normal(5, 136), []
    a[1, :70] = -np.inf
    for on in (True, False):
        with rm.use_cuda(on):
            x = rm.Variable(a)
            y = function(x)
            results.append((y, y.grad(dy).get(x)))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_cross_entropy_that_is_not_fused():
    a, labels, results = normal(5, 136), np.array([0, 135, -1, 64, 7]), []
    for on in (True, False):
        with rm.use_cuda(on):
            x = rm.Variable(a)
            results.append(rm.softmax_cross_entropy(x, labels).grad().get(x))
    assert_close(*results)


@pytest.mark.parametrize("dtype", TYPES)
def test_embedding(dtype):
    for width in (72, 7):
        table, rows = whole(11, width, dtype=dtype), np.random.randint(0, 11, (9, 5))
        w = rm.Variable(table, dtype=dtype)
        y = rm.embedding(rows, w)
        assert_close(y, table[rows], 0)
        assert_close(
            y.grad(1).get(w), np.bincount(rows.ravel(), minlength=11)[:, None] * np.ones(width), 0
        )


@pytest.mark.parametrize(
    ("shape", "geometry", "dtype"),
    [
        ((2, 72, 21, 19), (3, 2, 1), bfloat16),
        pytest.param((2, 8, 5, 6), (2, 2, 0), np.float32, marks=FULL),
        pytest.param((1, 32, 37, 35), (3, 1, 1), np.float32, marks=FULL),
        pytest.param((1, 8, 40, 23), ((2, 5), (3, 2), ((0, 1), (3, 1))), np.float16, marks=FULL),
        pytest.param((2, 6, 7, 7), (7, 1, 0), np.float64, marks=FULL),
        pytest.param((1, 32, 24, 24), (20, 1, 0), np.float32, marks=FULL),
        pytest.param((2, 8, 4, 5, 3), (2, 1, 1), np.float32, marks=FULL),
        pytest.param((2, 8, 33), (3, 2, 1), np.float32, marks=FULL),
    ],
)
def test_pooling(shape, geometry, dtype):
    window = Window.for_pooling(len(shape) - 2, *geometry)
    a = whole(*shape)
    a[0, 1].flat[3] = np.nan
    y, positions = cpu.max_pool(a, window)
    dy = whole(*y.shape)
    x, given = on_gpu(a.astype(dtype)), on_gpu(dy.astype(dtype))
    own_y, own_positions = _pooling.max_pool(x, window)
    assert_close(own_y, y, 0)
    assert_close(own_positions, positions, 0)
    expected = cpu.max_pool_backward(dy, positions, shape, window)
    assert_close(_pooling.max_pool_backward(given, own_positions, shape, window), expected, 0)
    rounding = 2**-8 if x.itemsize == 2 else 1e-6
    assert_close(_pooling.average_pool(x, window), cpu.average_pool(a, window), rounding)
    expected = cpu.average_pool_backward(dy, shape, window)
    assert_close(_pooling.average_pool_backward(given, shape, window), expected, rounding)


def test_a_broadcast_array_is_cast_once_for_each_value():
    a = whole(3, 1, 5)
    cast = _arrays.cast(on_gpu(a)._broadcast_to((3, 4, 5)), np.dtype(bfloat16))
    assert (cast.dtype, cast._strides[1]) == (bfloat16, 0)
    assert_close(cast, np.broadcast_to(a, (3, 4, 5)), 0)


def test_packs_of_arrays_that_need_64_bits(monkeypatch):
    monkeypatch.setattr(_kernel, "NARROW_INDEX_LIMIT", 0)
    monkeypatch.setattr(_kernel, "MOST_BLOCKS", 1)
    a, b = whole(2100, 8), whole(8)
    assert_close(scaled(on_gpu(a), on_gpu(b), 0.5), a * b + 0.5, 0)
