"""The array operations on Nodes, where the table's values and gradients leave something open."""

import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import renom_like as rm
from tests.support import assert_close, normal

NAN, INF = np.nan, np.inf


def gradient(function, x, upstream=1):
    x = rm.Variable(np.array(x, float))
    return function(x).grad(upstream).get(x).as_ndarray()


def test_numpy_values_on_the_left_stay_in_the_graph(device):
    a = normal(2, 3)
    assert_array_equal(gradient(lambda x: np.float64(2) * x, [1, 5]), [2, 2])
    assert_close(gradient(lambda x: a @ x, np.ones((3, 1))), a.sum(0)[:, None])
    assert_close(gradient(lambda x: np.stack([a, a]) @ x, np.ones(3)), 2 * a.sum(0))


def test_a_mean_over_axes_divides_by_the_product_of_their_lengths(device):
    assert_close(
        gradient(lambda x: rm.mean(x, (0, 2)), normal(3, 2, 4)), np.full((3, 2, 4), 1 / 12)
    )


def test_a_sum_takes_its_axes_in_any_order(device):
    dx = gradient(lambda x: rm.sum(x, (2, 0)), normal(2, 3, 4), np.array([1, 2, 3]))
    assert_array_equal(dx, np.broadcast_to([[1], [2], [3]], (2, 3, 4)))


def test_where_sends_a_gradient_to_its_last_operand_and_none_through_the_other(device):
    assert_array_equal(gradient(lambda x: rm.where(x > 0, NAN, x), [-1, 2], 3), [3, 0])
    assert_array_equal(gradient(lambda x: rm.where(x, 2 * x, 0), [0, 5], INF), [0, INF])


def test_a_broadcast_operand_of_a_power_gets_a_gradient_of_its_shape(device):
    base = np.array([[2.0, 3.0], [4.0, 5.0]])
    assert_close(gradient(lambda x: base**x, [1, 1]), (base * np.log(base)).sum(0))
    assert_close(gradient(lambda x: x**base, [1, 1]), base.sum(0))


def test_the_gradient_of_abs_follows_the_upstream_one(device):
    assert_array_equal(gradient(abs, [-2, 0, 2], np.array([3, 4, 5])), [-3, 0, 5])


def test_the_transpose_of_a_vector_is_the_vector(device):
    assert_array_equal(rm.Node(np.array([1, 2, 3])).T + 0, [1, 2, 3])
    x = normal(2, 3, 4)
    assert_array_equal(rm.transpose(x), x.T)
    assert_array_equal(rm.transpose(x, (1, 0, 2)), x.transpose(1, 0, 2))


@pytest.mark.parametrize(
    "function",
    [getattr(operator, name) for name in ("lshift", "rshift", "and_", "or_")],
)
def test_shifts_and_bit_operators_raise(function):
    x = rm.Node(np.ones(2), np.int64)
    for operands in [(x, 2), (2, x), (x, x), (x, np.ones(2, int))]:
        with pytest.raises(TypeError, match="Compute it in NumPy"):
            function(*operands)
    with pytest.raises(TypeError, match="only bools, not int64"):
        _ = ~x


@pytest.mark.parametrize(("function", "sign"), [(rm.amax, 1), (rm.amin, -1)])
def test_the_first_of_a_tie_or_the_first_nan_takes_the_gradient(device, function, sign):
    x = sign * np.array([[1, 3, 3], [-INF, -INF, -INF], [INF, NAN, NAN]])
    assert_array_equal(function(x, 1), sign * np.array([3, -INF, NAN]))
    assert_array_equal(gradient(lambda x: function(x, 1), x), [[0, 1, 0], [1, 0, 0], [0, 1, 0]])
    # First means first in C order, whatever the order in memory or among the axes given.
    tied = sign * np.array([[0, 1], [1, 0]])
    assert_array_equal(gradient(lambda x: function(x.T, (1, 0)), tied), [[0, 0], [1, 0]])


def test_the_extremes_are_classes_in_core_and_keep_integers(device):
    x = rm.Node(np.array([2**60, 2**60 + 1]), np.int64)
    assert isinstance(rm.amax(x), rm.core.Amax)
    assert (int(rm.Amax(x)), int(rm.Amin(x))) == (2**60 + 1, 2**60)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_a_16_bit_mean_does_not_overflow(device, dtype):
    mean = rm.mean(rm.Node(np.full(1000, 100), dtype))
    assert (float(mean), mean.dtype) == (100, dtype)


def test_the_16_bit_terms_of_a_broadcast_gradient_are_not_rounded_before_their_sum(device):
    scale = rm.Variable(1, dtype=np.float16)
    y = scale * np.array([300, -300, 1])
    assert float(y.grad(300).get(scale)) == 300


def test_the_mean_of_nothing_is_nan_and_that_of_bools_a_share(device):
    assert_array_equal(rm.mean(np.zeros((0, 2)), 0), [NAN, NAN])
    assert float(rm.mean(rm.Node(np.arange(4)) > 0)) == 0.75


@pytest.mark.parametrize("shape", [(70_000, 2), (2, 70_000)])
def test_long_and_many_searches(device, shape):
    x = normal(*shape)
    assert_array_equal(rm.amax(x, 1), x.max(1))
    assert_array_equal(gradient(lambda x: rm.amax(x, 1), x).argmax(1), x.argmax(1))


def test_concat_takes_a_list_and_joins_axis_1_by_default(device):
    a, b = normal(2, 1), normal(2, 3)
    assert_array_equal(rm.concat([a, rm.Node(b)]), np.hstack([a, b]))
    with pytest.raises(TypeError, match="axis=0"):
        rm.concat([a, a], 0)


def test_concat_keeps_integers_unless_there_are_floats(device):
    big = np.array([2**60 + 1])
    assert_array_equal(rm.concat(big, np.array([1], np.int8), axis=0), [2**60 + 1, 1])
    assert rm.concat(big, rm.Node(np.ones(1), np.float16), axis=0).dtype == np.float16


def test_concat_keeps_images_channels_last(gpu):
    x = rm.Node(rm.GPUValue(normal(2, 4, 5, 3)).transpose(0, 3, 1, 2))
    assert rm.concat(x, x).get_gpu()._order == (0, 2, 3, 1)


def test_a_batched_product_is_one_call(simulator):
    a, b = rm.Node(rm.GPUValue(normal(2, 3, 4, 5))), rm.Node(rm.GPUValue(normal(2, 3, 4, 5)))
    with simulator.counting() as added:
        a @ b.transpose(0, 1, 3, 2)
    assert (added["cublasGemmStridedBatchedEx"], added["kernel_launches"]) == (1, 0)


def test_the_cpu_multiplies_stacks_with_our_kernel(monkeypatch):
    calls, original = [], rm.cpu.matmul
    monkeypatch.setattr(rm.cpu, "matmul", lambda *a: calls.append(a[0].shape) or original(*a))
    rm.matmul(normal(2, 3, 4), normal(2, 4, 5))
    rm.matmul(normal(2, 3, 4), normal(4, 5))
    assert calls == [(3, 4), (3, 4), (6, 4)]
