"""What real cuDNN refuses or gets wrong is kept from it, and its failures leave no trace."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like.core._arrays import channels_last
from renom_like.cuda import _cudnn_call, _cudnn_ops, _cudnn_rnn, _pooling_routes, _rnn
from tests.ops import image_references as references
from tests.ops.table.recurrent import weights
from tests.support import assert_close, normal

MANY = 2**16 + 1


@pytest.fixture(autouse=True)
def handle(gpu):
    rm.config.use_cudnn = "always"
    lstm(np.ones((1, 1, 3)))  # so that no test meets the first use's trial
    with rm.cuda.cudnn_handler() as handle:
        yield handle


@pytest.fixture
def described(monkeypatch):
    """The address, type, shape and strides of each array that reaches cuDNN."""
    seen = []

    def tensor(*given):
        seen.append(given)
        return _cudnn_ops.Tensor(*given)

    monkeypatch.setattr(_cudnn_call, "Tensor", tensor)
    return seen


def results(function, values, dtype=np.float32):
    x = rm.Variable(values, dtype=dtype)
    y = function(x)
    return y, y.grad(np.cos(np.arange(y.size)).reshape(y.shape)).get(x)


def assert_as_on_the_cpu(function, values, dtype=np.float32, tolerance=1e-5):
    actual = results(function, values, dtype)
    with rm.use_cuda(False):
        for got, expected in zip(actual, results(function, values, dtype), strict=True):
            assert got.dtype == dtype
            assert_close(got, expected, tolerance)


def pooled(x):
    return rm.max_poolnd(x, 2)


def lstm(x):
    return rm.lstm_sequence(x, *weights(4))


def normalise(handle, x, inference):
    """y and the running mean, from statistics of 1 and with eps = 3."""
    y, shape = x.empty_like_me(), (1, x.shape[1], *[1] * (x.ndim - 2))
    mean, variance, w, b = (rm.GPUValue(np.ones(shape)) for _ in range(4))
    arrays = x, mean, variance, w, b, y, None, None
    rm.cuda.cuBatchNormalizationForward(handle, *arrays, 0.5, 1, inference, eps=3)
    return y, mean


@pytest.mark.parametrize("function", [pooled, lambda x: rm.log_softmax(x, 2), rm.lrn])
def test_a_large_batch_goes_in_aligned_pieces(described, function):
    assert_as_on_the_cpu(function, normal(MANY, 1, 3))
    assert max(shape[0] for _, _, shape, _ in described) <= 65535
    assert not any(address % 16 for address, *_ in described)


def test_batch_normalization_infers_on_a_large_batch(handle):
    x = normal(MANY, 3)
    assert_close(normalise(handle, rm.GPUValue(x), inference=True)[0], (x - 1) / 2 + 1)


def test_its_parameters_are_described_as_cudnn_derives_them(handle, described):
    normalise(handle, channels_last(rm.GPUValue(normal(2, 3, 4, 5))), inference=False)
    assert {strides for *_, strides in described} == {(60, 1, 15, 3), (3, 1, 1, 1)}


def test_a_view_that_starts_off_a_boundary_is_copied_in_and_out(handle, described):
    values = normal(3, 3)
    x, y = rm.GPUValue(values), rm.GPUValue(values)
    views = [each._part(0, 1, 2) for each in (x, y)]
    rm.cuda.cuActivationForward(handle, rm.cuda.ActivationDescriptor("tanh"), *views)
    assert views[0]._ptr % 16 and [address % 16 for address, *_ in described] == [0, 0]
    assert_close(y, [values[0], *np.tanh(values[1:])])


@pytest.mark.parametrize("function", [pooled, rm.tanh, rm.softmax])
def test_bfloat16_is_widened_before_ampere(gpu, monkeypatch, described, function):
    values = np.random.permutation(24).reshape(2, 3, 4) / 8
    assert_as_on_the_cpu(function, values, bfloat16, 1e-2)
    described.clear()

    class Turing(int):
        """It compares as compute capability 7.5, while kernels are built for the real one."""

        __lt__ = lambda self, other: other > 75

    monkeypatch.setattr(gpu, "capability", Turing(gpu.capability))
    assert_as_on_the_cpu(function, values, bfloat16, 1e-2)
    assert {data_type for _, data_type, *_ in described} == {rm.cuda._constants.CUDNN_DATA_FLOAT}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_maximum_of_minus_infinity_is_not_the_lowest_finite_number(monkeypatch, dtype):
    lowest, call = np.finfo(dtype).min, _pooling_routes.call

    def from_the_lowest(*arguments, reads, writes):
        call(*arguments, reads=reads, writes=writes)
        writes[0].copy_from(np.maximum(writes[0].new_array(), lowest))

    monkeypatch.setattr(_pooling_routes, "call", from_the_lowest)
    x = np.array([[[-math.inf, -math.inf, -math.inf, lowest, -math.inf, 1, -math.inf]]], dtype)
    y = rm.max_poolnd(rm.Node(x, dtype), 2, 2, ceil_mode=True)
    np.testing.assert_array_equal(y, [[[-math.inf, lowest, 1, -math.inf]]])


def test_a_large_window_with_a_large_result_is_declined(handle, monkeypatch):
    monkeypatch.setattr(_pooling_routes, "_LARGE_RESULT", 3)
    values = normal(1, 1, 10, 10)
    x, y = rm.GPUValue(values), rm.GPUValue(shape=(1, 1, 2, 2))
    arguments = handle, rm.cuda.PoolingDescriptor(9, 0, 1, 0), x, y
    with pytest.raises(rm.CudaError, match=r"not trusted with the filter \(9, 9\)"):
        rm.cuda.cuPoolingForward(*arguments)
    rm.config.use_cudnn = "auto"
    rm.cuda.cuPoolingForward(*arguments)
    assert_close(y, references.max_pool(values, 9))


@pytest.mark.parametrize("status", [4004, 5000])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("cudnnPoolingBackward", pooled),
        ("cudnnSoftmaxForward", rm.softmax),
        ("cudnnRNNForward", lstm),
        (
            "cudnnRNNBackwardWeights_v8",
            lambda x: rm.lstm_sequence(x, *map(rm.Variable, weights(4))),
        ),
    ],
)
def test_a_call_is_tried_once_more_with_the_pool_emptied(simulator, pool, name, function, status):
    rm.GPUValue(shape=1 << 20)
    with simulator.injected(f"{name}={status}@1"), simulator.counting() as added:
        assert_as_on_the_cpu(function, normal(2, 4, 3))
    assert (added[name], added["cuMemFree_v2"] > 0) == (2, True)
    with simulator.injected(f"{name}={status}"), pytest.raises(rm.CudaError, match=name):
        results(function, normal(2, 4, 3))


def test_a_weight_pass_that_fails_after_adding_starts_again_from_zeros(monkeypatch):
    failures = [rm.OutOfMemoryError("No room.", "cuDNN", code=4004)]

    class Calls(_cudnn_rnn.Calls):
        def backward_weights(self, dweights, *others):
            if failures:
                rm.GPUValue(shape=dweights[0] // 4, ptr=dweights[1])._assign(1)
                raise failures.pop()
            super().backward_weights(dweights, *others)

    monkeypatch.setattr(_rnn, "Calls", Calls)
    x, (w, *others) = normal(2, 4, 3), weights(4)
    assert_as_on_the_cpu(lambda w: rm.lstm_sequence(x, w, *others), w)
    assert not failures


@pytest.mark.parametrize(
    ("fault", "use"),
    [
        ("cudnnSoftmaxForward=3000", lambda handle, x: rm.softmax(x)),
        ("cudnnRNNBackwardData_v8=4004", lambda handle, x: results(lstm, x)),
        ("cudnnBatchNormalizationForwardTraining=4004", lambda h, x: normalise(h, x, False)),
    ],
)
def test_a_refusal_and_a_call_that_changes_its_state_are_not_repeated(
    handle, simulator, fault, use
):
    name = fault.partition("=")[0]
    with (
        simulator.injected(fault),
        simulator.counting() as added,
        pytest.raises(rm.CudaError, match=name),
    ):
        use(handle, rm.GPUValue(normal(2, 4, 3)))
    assert added[name] == 1


def test_an_rnn_has_a_dropout_descriptor_for_as_long_as_it_lives(simulator):
    before = simulator.live_objects()
    rnn = rm.cuda.RNNDescriptor("gru", 2, 2, np.float32)
    assert (simulator.live_objects() - before)["cudnn_dropout_descriptor"] == 1
    del rnn
    assert not simulator.live_objects() - before
