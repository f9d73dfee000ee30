"""A call like an earlier one takes a short way. Nothing that has changed since may be missed."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.core._op import Op
from tests.support import assert_close, normal


def test_the_short_way_is_taken_and_records(device, monkeypatch):
    a, b = rm.Variable(normal(2, 3)), rm.Variable(normal(3))
    for _ in range(2):  # the first moves the operands
        rm.relu(a * b + 2)
    monkeypatch.delattr(Op, "_apply_in_full")
    readers = a._readers, b._readers
    y = rm.relu(a * b + 3)
    expected = np.maximum(a.as_ndarray() * b.as_ndarray() + 3, 0)
    assert_close(y, expected)
    assert_close(y.grad(1).get(a), (expected > 0) * b.as_ndarray())
    assert (a._readers, b._readers) == readers


def test_settings_are_checked_at_every_call(device):
    x = rm.Node(normal(1, 1, 4, 4))
    for _ in range(3):
        rm.max_pool2d(x, 2)
    with pytest.raises(rm.ShapeError):
        rm.max_pool2d(x, 5)


def test_numbers_precision_and_layout_may_change(device):
    values, counts = normal(3, 3), rm.Node(np.arange(3), np.int64)
    x = rm.Node(values)
    for number in (1.0, 2.0, 2.0, 1e300):
        assert_close(x * number, values * np.float32(number if number < 3 else np.inf))
    for _ in range(3):
        assert_close(x - x.T, values - values.T)
        assert_close(x - x, 0 * values)
        assert_close(x[1:] + x[:2], values[1:] + values[:2])
        for precision in (np.float32, np.float64):
            with rm.config.using(precision=precision):
                assert (counts / counts).dtype == precision


def test_the_switch_may_be_flipped_between_calls_and_before_grad(gpu):
    x = rm.Variable(normal(3))
    for on in (True, True, True, False, False, False, True):
        with rm.use_cuda(on):
            y = x * x
        assert (y._gpu is not None) == on
        with rm.use_cuda(not on):
            assert_close(y.grad(1).get(x), 2 * x.as_ndarray())
        with rm.use_cuda(on):
            x + 0


def test_the_route_may_change(simulator):
    x = rm.Node(normal(3))
    for route in ("never", "never", "never", "always", "always"):
        with rm.config.using(use_cudnn=route), simulator.counting() as added:
            rm.relu(x)
        assert any(name.startswith("cudnn") for name in added) == (route == "always")


def test_each_gpu_has_its_own_launch(two_gpus):
    for device_id in (0, 0, 1, 1):
        with rm.use_device(device_id):
            x = rm.Node(rm.GPUValue(np.ones(3)))
        y = x + x
        assert (y.device_id, y.as_ndarray().tolist()) == (device_id, [2, 2, 2])
