"""Each route to the GPU, forward and backward, against the CPU in float64."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import renom_like as rm
from renom_like import _dtypes, _random, cpu
from renom_like._check import _training
from renom_like._layout import Shape
from renom_like._window import Window
from renom_like.core._product import RectifiedDot, dot
from renom_like.cuda import _cudnn
from renom_like.cuda._convolution import FIRST_WITH_SOUND_3D
from renom_like.cuda._generator import draw_words
from renom_like.cuda._switches import current_device
from renom_like.cuda._trials import difference
from renom_like.layers._convolution import Convolution
from renom_like.layers._fused_convolution import FusedConvolution

# TF32 is off by about 3e-4, so float32's tolerance also shows that nothing uses it unasked.
_TOLERANCES: dict[np.dtype, float] = {
    _dtypes.FLOAT32: 5e-5,
    _dtypes.FLOAT64: 1e-11,
    _dtypes.FLOAT16: 1e-2,
    _dtypes.BFLOAT16: 6e-2,
}
_IMAGES = (4, 8, 9, 10)
_LABELS = np.arange(37) % 11 - 1
_LENGTHS = np.array([5, 2, 4])
_REGIONS = np.array([[0, 1, 1, 6, 7], [3, 0, 2, 9, 4]])


class _Route(NamedTuple):
    """A function of arrays with the given shapes. `engines` are named for `config.use_cudnn`."""

    name: str
    function: Callable[..., Any]
    shapes: Sequence[Shape]
    engines: dict[str, str]
    every_type: bool = False


def _stepped(make: Callable[[], rm.Optimizer]) -> Callable[[rm.Node], rm.Node]:
    def steps(x: rm.Node) -> rm.Node:
        w, optimizer = rm.Variable(x, dtype=x.dtype), make()
        for _ in range(3):
            rm.sum(w * w).grad().update(optimizer)
        return rm.Node(w, w.dtype)

    return steps


def _convolved(window: Window, groups: int = 1) -> Callable[..., rm.Node]:
    return lambda x, w: Convolution(x, w, None, window, groups)


def _two_layers(x: rm.Node, w: rm.Node, b: rm.Node, v: rm.Node, c: rm.Node) -> rm.Node:
    """Each epilogue. The square takes the kink out, where a rounding would change a gradient."""
    hidden = RectifiedDot._apply(x / 8, w, b)
    return dot._apply(hidden * hidden, v, c)


def _with_epilogue(*operands: rm.Node) -> rm.Node:
    settings = {"window": Window.of(2, 3, 1, 1), "groups": 1, "flip": True, "axes": None}
    y = FusedConvolution._apply(*operands, relu=True, pool=None, **settings)
    return y * y


_OURS = {"auto": "kernel"}
_CUBLAS = {"auto": "cuBLAS"}
_EITHER = {"always": "cuDNN", "never": "kernel"}
_CONVOLUTION = {"always": "cuDNN", "never": "cuBLAS"}
_ROUTES = [
    _Route("arithmetic", lambda a, b: (a * b - a) / (b * b + 1), [(37, 50), (50,)], _OURS, True),
    _Route("matrix product", rm.dot, [(37, 300), (300, 50)], _CUBLAS, True),
    _Route("convolution", lambda x, w, b: rm.conv2d(x, w, b, 3, 1, 1),
           [_IMAGES, (16, 8, 3, 3), (1, 16, 1, 1)], _CONVOLUTION, True),
    _Route("dense layers", _two_layers, [(37, 64), (64, 48), (1, 48), (48, 10), (1, 10)],
           {"auto": "cuBLASLt"}, True),
    _Route("convolution with an epilogue", _with_epilogue,
           [_IMAGES, (16, 8, 3, 3), (1, 16, 1, 1), (4, 16, 9, 10)], {"always": "cuDNN"}),
    _Route("convolution, one channel", lambda x, w: rm.conv2d(x, w, None),
           [(4, 1, 12, 12), (5, 1, 3, 3)], _CONVOLUTION),
    _Route("convolution, strided and dilated", lambda x, w: rm.conv2d(x, w, None, (2, 3), 2, 1, 2),
           [_IMAGES, (3, 8, 2, 3)], _CONVOLUTION),
    _Route("convolution, 1x1", lambda x, w: rm.conv2d(x, w, None, 1),
           [(3, 8, 1, 1), (4, 8, 1, 1)], _CONVOLUTION),
    _Route("convolution, transposed", lambda x, w: rm.deconv2d(x, w, None, 3, 2, 1),
           [_IMAGES, (8, 4, 3, 3)], _CONVOLUTION),
    _Route("convolution, grouped, 1-D", _convolved(Window.of(1, 3, 1, [(2, 0)]), groups=2),
           [(3, 8, 11), (6, 4, 3)], _CONVOLUTION),
    _Route("convolution, 3-D", _convolved(Window.of(3, 2, 1, 1)),
           [(2, 3, 4, 5, 4), (4, 3, 2, 2, 2)], _CONVOLUTION),
    _Route("average pooling", lambda x: rm.average_pool2d(x, 3, 2, 1, True), [_IMAGES], _EITHER),
    _Route("ROI pooling", lambda x: rm.roi_pool2d(x, _REGIONS, 2, 3, 1), [_IMAGES], _OURS),
    _Route("sigmoid and tanh", lambda x: rm.sigmoid(x) * rm.tanh(x), [_IMAGES], _EITHER),
    _Route("other activations", lambda x: rm.mish(x) + rm.elu(x), [_IMAGES], _OURS),
    _Route("softmax", lambda x: rm.softmax(x) + rm.log_softmax(x, -1), [_IMAGES], _EITHER, True),
    _Route("LRN", lambda x: rm.lrn(x, 5, 2, 0.1), [_IMAGES], _EITHER),
    _Route("LSTM", lambda x, w, wr, b: rm.lstm_sequence(x, w / 4, wr / 4, b, lengths=_LENGTHS),
           [(3, 5, 8), (8, 64), (16, 64), (1, 64)], _EITHER),
    _Route("GRU", lambda x, w, u, b, bu: rm.gru_sequence(x, w / 4, u / 4, b, bu, reverse=True),
           [(3, 5, 8), (8, 48), (16, 48), (1, 48), (1, 48)], _EITHER),
    _Route("embedding", lambda w: rm.embedding(_LABELS[None] + 1, w), [(11, 7)], _OURS),
    _Route("batch normalisation", lambda x: rm.BatchNormalize(mode="feature")(x), [_IMAGES], _OURS),
    _Route("layer normalisation", lambda x: rm.LayerNormalize()(x), [_IMAGES], _OURS),
    _Route("batched product", rm.matmul, [(3, 1, 5, 7), (2, 7, 4)], _CUBLAS),
    _Route("maximum and joining", lambda x: rm.amax(rm.concat(x, -x / 2), 1), [(9, 70)], _OURS),
    _Route("max pooling", lambda x: rm.max_pool2d(x, 3, 2, 1), [_IMAGES], _EITHER),
    _Route("relu", rm.relu, [_IMAGES], _EITHER),
    _Route("sums", lambda x: rm.sum(x, 0) + rm.sum(x), [(20_000, 3)], _OURS),
    _Route("indexing", lambda x: x[[0, 0, 2], ::-2], [(5, 9)], _OURS),
    _Route("dropout", rm.dropout, [_IMAGES], {"auto": "cuRAND"}),
    _Route("cross entropy", lambda x: rm.softmax_cross_entropy(x, _LABELS), [(37, 70)], _OURS),
    _Route("Sgd", _stepped(rm.Sgd), [(37, 5)], _OURS),
    _Route("Adam", _stepped(lambda: rm.Adam(0.1)), [(37, 5)], _OURS),
]  # fmt: skip


def _results(route: _Route, dtype: np.dtype, rounded_to: np.dtype) -> list[np.ndarray]:
    """The output and the gradients. Both devices get the same numbers, exact in `rounded_to`."""
    generator = np.random.default_rng(0)

    def draw(shape: Shape) -> np.ndarray:
        return np.asarray(generator.standard_normal(shape)).astype(rounded_to).astype(dtype)

    rm.set_renom_seed(0)
    with rm.config.using(precision=dtype):
        inputs = [rm.Variable(draw(shape)) for shape in route.shapes]
        y = route.function(*inputs)
        grads = y.grad(draw(y.shape))
        return [rm.to_value(each) for each in (y, *(grads.get(each, 0) for each in inputs))]


def _difference(route: _Route, use_cudnn: str, dtype: np.dtype) -> float:
    with rm.config.using(use_cudnn=use_cudnn):
        actual = _results(route, dtype, dtype)
    with rm.use_cuda(False):
        expected = _results(route, _dtypes.FLOAT64, dtype)
    return difference(actual, expected)


def _unequal_words() -> float:
    """The share of cuRAND's words that differ from ours, at odd places along the stream."""
    unequal = []
    for seed, offset, count in [(0, 0, 1000), (1234, 3, 300_001), (2**63 + 5, 2**34 + 1, 77)]:
        _random.restart(seed)
        _random.reserve(offset)
        # The later draws go on from where the one before them stopped.
        words = np.concatenate([draw_words(current_device(), (n,)) for n in (count, 5, count)])
        unequal.append(np.mean(words != cpu.random_words(seed, offset, words.size)))
    return float(max(unequal))


def _lost_nans() -> float:
    """The share of NaNs that a fused ReLU turns into numbers."""
    settings = {"window": Window.of(2, 3, 1, 1), "groups": 1, "flip": False, "axes": None}
    lost = []
    for dtype in (_dtypes.FLOAT32, _dtypes.FLOAT16):
        x = rm.Node(np.full(_IMAGES, np.nan), dtype)
        w, m, b = (rm.Node(np.ones(shape), dtype) for shape in ((8, 8, 3, 3), (40, 8), (1, 8)))
        operands = x, w, b.reshape(1, 8, 1, 1), None
        images = FusedConvolution._apply(*operands, relu=True, pool=None, **settings)
        rows = RectifiedDot._apply(x.reshape(-1, 40), m, b)
        lost += [np.mean(~np.isnan(np.asarray(each))) for each in (images, rows)]
    return float(max(lost))


def _joint_update_difference() -> float:
    """So many Variables that a launch's parameters pass 4,096 bytes, where the driver allows it."""
    results = []
    for on_gpu in (True, False):
        with rm.use_cuda(on_gpu):
            weights = [rm.Variable(np.full(5, 1 + at / 64), dtype=np.float32) for at in range(64)]
            rm.sum(rm.concat(*weights, axis=0) ** 2).grad().update(rm.Sgd(0.1))
            results.append(np.array([np.asarray(each) for each in weights]))
    return difference(results[:1], results[1:])


def _changed_by_copies() -> float:
    """The share of values that change on a trip through several pinned buffers and back."""
    values = np.arange(5_000_000, dtype=np.int32)
    return float(np.mean(rm.GPUValue(values).copy().new_array() != values))


def comparisons(brief: bool) -> Iterator[tuple[str, Callable[[], float], float]]:
    """Each comparison's name, the function that measures its difference, and its tolerance."""
    yield "copies", _changed_by_copies, 0
    yield "cuRAND: the stream of words", _unequal_words, 0
    for route in _ROUTES[:3] if brief else _ROUTES:
        dtypes = list(_TOLERANCES) if route.every_type and not brief else [_dtypes.FLOAT32]
        for use_cudnn, engine in route.engines.items():
            for dtype in dtypes:
                if use_cudnn == "always" and _is_beyond_cudnn(route, dtype):
                    continue
                compare = functools.partial(_difference, route, use_cudnn, dtype)
                yield f"{engine}: {route.name}, {dtype}", compare, _TOLERANCES[dtype]
    if not brief:
        yield "cuBLASLt and cuDNN: NaN through ReLU", _lost_nans, 0
        yield "kernel: an update of 64 Variables", _joint_update_difference, 1e-6
    for name in () if brief else _training.MODELS:
        compare = functools.partial(_training.captured_difference, name)
        yield f"CUDA graph: fit and predict, {name}", compare, _TOLERANCES[_dtypes.FLOAT32]


def _is_beyond_cudnn(route: _Route, dtype: np.dtype) -> bool:
    """What "auto" never asks of cuDNN here. Only the first device is tried in bfloat16."""
    if dtype == _dtypes.BFLOAT16:
        return bool(rm.cuGetDeviceProperty(0)["major"] < 8)
    return len(route.shapes[0]) == 5 and _cudnn.version() < FIRST_WITH_SOUND_3D
