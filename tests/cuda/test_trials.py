"""cuDNN routes that NVIDIA promises little of give the right values, whatever cuDNN does."""

import gc
import tracemalloc

import numpy as np
import pytest

import renom_like as rm
from renom_like.cuda import (
    _cudnn_batch_norm,
    _cudnn_call,
    _cudnn_ops,
    _cudnn_rnn,
    _epilogues,
    _pooling_routes,
    _rnn,
    _trials,
)
from tests.ops import image_references as references
from tests.ops.table.recurrent import weights
from tests.support import assert_close, normal


@pytest.fixture(autouse=True)
def handle(gpu, monkeypatch):
    monkeypatch.setattr(_trials, "_differences", {})
    with rm.cuda.cudnn_handler() as handle:
        yield handle


def on_the_cpu(function, *arguments):
    with rm.use_cuda(False):
        return function(*arguments)


def pooled(handle, values, size):
    """The maxima and their gradient, by the low-level calls."""
    rank = values.ndim - 2
    descriptor = rm.cuda.PoolingNDescriptor([size] * rank, [0] * rank, [1] * rank, 0)
    shape = (*values.shape[:2], *(each - size + 1 for each in values.shape[2:]))
    x, y, dx = rm.GPUValue(values), rm.GPUValue(shape=shape), rm.GPUValue(shape=values.shape)
    rm.cuda.cuPoolingForward(handle, descriptor, x, y)
    rm.cuda.cuPoolingBackward(handle, descriptor, x, y, y, dx)
    return y.new_array(), dx.new_array()


@pytest.mark.parametrize("function", [_cudnn_ops.pooling_forward, _cudnn_ops.pooling_backward])
@pytest.mark.parametrize(("shape", "size"), [((2, 3, 6, 7), 4), ((2, 3, 3, 4, 3), 2)])
def test_pooling_that_cudnn_gets_wrong_goes_to_our_kernels(
    handle, monkeypatch, function, shape, size
):
    def wrong_at_the_end(called, *settings, reads, writes):
        _cudnn_call.call(called, *settings, reads=reads, writes=writes)
        if called is function:
            writes[0][-1, -1] = 0

    values = normal(*shape)
    expected = pooled(handle, values, size)
    assert_close(expected[0], references.max_pool(values, size))
    _trials._differences.clear()
    monkeypatch.setattr(_pooling_routes, "call", wrong_at_the_end)
    for actual, right in zip(pooled(handle, values, size), expected, strict=True):
        assert_close(actual, right)
    rm.config.use_cudnn = "always"
    with pytest.raises(rm.CudaError, match=r"differs from our kernels by .* in a trial of pooling"):
        pooled(handle, values, size)


def test_pooling_is_tried_in_the_layout_that_it_will_have(handle, monkeypatch):
    def wrong_if_channels_last(called, *settings, reads, writes):
        _cudnn_call.call(called, *settings, reads=reads, writes=writes)
        if called is _cudnn_ops.pooling_forward and not reads[0]._is_dense():
            writes[0][-1, -1] = 0

    monkeypatch.setattr(_pooling_routes, "call", wrong_if_channels_last)
    values, y = normal(2, 4, 4, 3), rm.GPUValue(shape=(2, 3, 1, 1))
    descriptor = rm.cuda.PoolingNDescriptor([4, 4], [0, 0], [1, 1], 0)
    channels_last = rm.GPUValue(values).transpose(0, 3, 1, 2)
    for x in rm.GPUValue(values.transpose(0, 3, 1, 2).copy()), channels_last:
        rm.cuda.cuPoolingForward(handle, descriptor, x, y)
        assert_close(y.reshape(2, 3), values.max(axis=(1, 2)))


def test_a_trial_is_made_once_and_a_common_window_has_none(handle, simulator):
    for size, calls in [(3, 1), (4, 2), (4, 1)]:
        with simulator.counting() as added:
            pooled(handle, normal(2, 3, 6, 7), size)
        assert added["cudnnPoolingForward"] == calls


def lstm(x):
    x = rm.Variable(x)
    y = rm.lstm_sequence(x, *weights(4))
    return y, rm.sum(y).grad().get(x)


@pytest.mark.parametrize("name", ["forward", "backward_weights"])
def test_an_rnn_that_is_slightly_off_goes_to_our_kernels(monkeypatch, simulator, name):
    def with_other_weights(self, *arguments):
        size, address = next(each for each in arguments if isinstance(each, tuple))
        space = rm.GPUValue(shape=size // 4, ptr=address)
        space *= 1.0001
        getattr(_cudnn_rnn.Calls, name)(self, *arguments)
        space *= 1.0001

    monkeypatch.setattr(_rnn, "Calls", type("Off", (_cudnn_rnn.Calls,), {name: with_other_weights}))
    x = normal(2, 4, 3)
    lstm(x)
    assert all(1e-5 < each < 1e-3 for each in _trials._differences.values())
    with simulator.counting() as added:
        for actual, expected in zip(lstm(x), on_the_cpu(lstm, x), strict=True):
            assert_close(actual, expected)
    assert added["cudnnRNNForward"] == 0


def test_an_rnn_is_given_no_batch_over_65535(simulator):
    x = normal(2**16, 1, 1)
    one_unit = normal(1, 4), normal(1, 4)
    rm.lstm_sequence(x[:1], *one_unit)
    with simulator.counting() as added:
        assert_close(rm.lstm_sequence(x, *one_unit), on_the_cpu(rm.lstm_sequence, x, *one_unit))
    assert added["cudnnRNNForward"] == 0


def test_a_convolution_that_cudnn_fails_to_run_goes_to_our_kernels(simulator):
    x, w = normal(2, 3, 7, 5), normal(2, 3, 3, 3)
    with (
        simulator.injected("cudnnBackendExecute=5000"),
        pytest.warns(RuntimeWarning, match="own kernels take over.*cudnnBackendExecute") as seen,
    ):
        for _ in range(2):
            assert_close(rm.conv2d(x, w, None), on_the_cpu(rm.conv2d, x, w, None))
    assert len(seen) == 1


def batch_norm(handle, x, dy, mode, saves):
    small = (1, x.shape[1], 1) if mode else (1, *x.shape[1:])
    size = np.prod(small)
    mean, variance, w, b, dw, db, *saved = (
        rm.GPUValue(np.arange(at, at + size).reshape(small) / 4) for at in range(1, 9)
    )
    saved = saved if saves else [None, None]
    x, dy, y, dx = map(rm.GPUValue, (x, dy, x, x))
    rm.cuda.cuBatchNormalizationForward(handle, x, mean, variance, w, b, y, *saved, 0.25, mode)
    rm.cuda.cuBatchNormalizationBackward(handle, x, w, dy, *saved, dx, dw, db, mode)
    return y, mean, variance, dx, dw, db, *(saved if saves else ())


@pytest.mark.parametrize(("mode", "saves"), [(1, True), (None, False)])
def test_our_batch_norm_for_large_batches_is_cudnns(handle, monkeypatch, mode, saves):
    arguments = handle, normal(7, 3, 2) + 3, normal(7, 3, 2), mode, saves
    expected = batch_norm(*arguments)
    monkeypatch.setattr(_cudnn_batch_norm, "_LARGEST_BATCH", 6)
    monkeypatch.setattr(_cudnn_batch_norm, "call", None)
    for actual, right in zip(batch_norm(*arguments), expected, strict=True):
        assert_close(actual, right)


@pytest.mark.parametrize(
    ("mode", "samples"), [pytest.param(1, 880_802, marks=pytest.mark.full), (None, 131_071)]
)
def test_batch_norm_trains_on_more_samples_than_cudnn_takes(handle, mode, samples):
    x, dy = normal(samples, 1, 1) + 3, normal(samples, 1, 1)
    y, *_, db = batch_norm(handle, x, dy, mode, False)
    assert_close(y, 0.75 * (x - x.mean()) / np.sqrt(x.var() + 1e-5) + 1)
    assert_close(db.new_array().item(), dy.sum(dtype=np.float64), 1e-4)


@pytest.mark.parametrize(
    ("loses", "keeps"),
    [
        (lambda w, b: np.zeros((3, 2), bool), True),
        (lambda w, b: np.arange(6).reshape(3, 2) == 5, False),
        (lambda w, b: np.isnan(w).any(), False),
        (lambda w, b: np.signbit(b), False),
    ],
    ids=["none", "one element", "from the product", "a negative one"],
)
def test_a_relu_must_keep_every_nan(loses, keeps):
    y = rm.GPUValue(shape=(3, 2))

    def run(w, b):
        w, b = w.new_array(), b.new_array()
        y.copy_from(np.where(loses(w, b), 0, np.ones((3, 2)) * w.sum() + b))

    assert _epilogues.keeps_nan(run, rm.GPUValue(normal(4, 2)), y) == keeps


def test_the_relus_trial_needs_no_more_host_memory_than_the_weights():
    w, y = rm.GPUValue(shape=(512, 512)), rm.GPUValue(shape=(3, 512))
    _epilogues.keeps_nan(lambda w, b: y.copy_from(np.full(y.shape, np.nan)), w, y)
    tracemalloc.start()
    assert _epilogues.keeps_nan(lambda w, b: y.copy_from(np.full(y.shape, np.nan)), w, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * w.nbytes


def test_softmax_and_lrn_reach_cudnn_in_c_order(handle, monkeypatch):
    strides = []

    def tensor(*given):
        strides.append(given[-1])
        return _cudnn_ops.Tensor(*given)

    monkeypatch.setattr(_cudnn_call, "Tensor", tensor)
    values = normal(2, 4, 5, 3)
    x = rm.GPUValue(values).transpose(0, 3, 1, 2)
    rm.cuda.cuSoftmaxForward(handle, x, x, mode=1)
    assert_close(x.transpose(0, 2, 3, 1), np.exp(values) / np.exp(values).sum(3, keepdims=True))
    rm.cuda.cuLocalResponseNormalizationForward(handle, rm.cuda.LRNDescriptor(3, 1, 1, 1), x, x)
    assert strides == [(60, 20, 5, 1)] * 4


def test_a_graph_keeps_the_descriptors_of_its_calls(simulator):
    def descriptors():
        gc.collect()
        live = simulator.live_objects()
        return np.array([live[f"cudnn_{kind}_descriptor"] for kind in ("rnn", "pooling")])

    rm.config.use_cudnn = "always"
    before = descriptors()
    model = rm.Sequential([rm.ChainedLSTM(4), lambda x: rm.max_poolnd(x.reshape(-1, 1, 4), 2)])
    model.predict(normal(8, 3, 3), batch_size=2, verbose=0)
    assert (descriptors() > before).all()
    del model
    assert (descriptors() == before).all()
