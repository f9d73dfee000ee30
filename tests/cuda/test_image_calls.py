"""The low-level calls for convolution, pooling and regions of interest."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import cuda
from tests.ops import image_references as references
from tests.support import assert_close, normal

F4 = np.float32


@pytest.fixture
def handle(gpu):
    with cuda.cudnn_handler() as handle:
        yield handle


def empty(*shape, dtype=F4):
    return rm.GPUValue(shape=shape, dtype=dtype)


def grouped():
    description = cuda.ConvolutionDescriptor((1, (0, 2)), (2, 1), (1, 2), F4)
    cuda.GroupConvolutionDescriptor(description, 2)
    geometry = {"padding": (1, (0, 2)), "stride": (2, 1), "dilation": (1, 2), "groups": 2}
    return description, cuda.FilterDescriptor((6, 2, 3, 2), F4), (2, 4, 5, 4), geometry


def in_three_axes():
    description = cuda.ConvolutionNDescriptor(np.int32([0, 1, 0]), np.int32([1, 2, 1]), F4)
    geometry = {"padding": (0, 1, 0), "stride": (1, 2, 1)}
    return description, cuda.NdFilterDescriptor((3, 2, 2, 2, 2), F4), (1, 2, 3, 4, 3), geometry


@pytest.mark.parametrize("problem", [grouped, in_three_axes])
def test_the_convolution_calls_give_what_the_layer_does(route, handle, problem):
    conv_desc, filter_desc, x_shape, geometry = problem()
    layer = rm.ConvNd(filter_desc.shape[0], filter_desc.shape[2:], **geometry)
    with rm.use_cuda(False), layer.train():
        node = rm.Variable(normal(*x_shape))
        expected = layer(node)
        upstream = normal(*expected.shape)
        grads = expected.grad(upstream)
    nodes = layer.params.w, layer.params.b, node
    (w, _, x), dy = (rm.GPUValue(each.as_ndarray()) for each in nodes), rm.GPUValue(upstream)

    y = dy.empty_like_me()
    cuda.cuConvolutionForward(handle, conv_desc, filter_desc, x, w, y)
    assert_close(y, expected)
    together, apart = ([empty(*each.shape) for each in nodes] for _ in range(2))
    cuda.cuConvolutionBackward(handle, conv_desc, filter_desc, x, w, dy, *together)
    cuda.cuConvolutionBackwardFilter(handle, conv_desc, filter_desc, x, dy, apart[0])
    cuda.cuConvolutionBackwardBias(handle, dy, apart[1])
    cuda.cuConvolutionBackwardData(handle, conv_desc, filter_desc, w, dy, apart[2])
    # With no db, and with the results written over the operands.
    cuda.cuConvolutionBackward(handle, conv_desc, filter_desc, x, w, dy, w, None, x)
    for results in together, apart, (w, apart[1], x):
        for result, each in zip(results, nodes, strict=True):
            assert_close(result, grads.get(each))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("size", [(6,), (6, 4), (4, 3, 4)])
@pytest.mark.parametrize("pool_mode", [0, 1])
def test_the_pooling_calls(route, handle, pool_mode, size, ceil_mode):
    kind = cuda.PoolingDescriptor if len(size) == 2 else cuda.PoolingNDescriptor
    pool_desc = kind(*(np.full(len(size), n, np.int32) for n in (3, 1, 2)), pool_mode)
    values, geometry = normal(2, 2, *size), (3, 2, 1, ceil_mode)
    expected = (references.max_pool, references.average_pool)[pool_mode](values, *geometry)
    x, y, dy = rm.GPUValue(values), empty(*expected.shape), normal(*expected.shape)
    cuda.cuPoolingForward(handle, pool_desc, x, y)
    assert_close(y, expected)
    cuda.cuPoolingBackward(handle, pool_desc, x, y, rm.GPUValue(dy), x)
    spread = (references.max_unpool, references.average_unpool)[pool_mode]
    assert_close(x, spread(dy, values, *geometry))


def test_the_calls_use_cudnn_by_default(handle, simulator):
    conv_desc, filter_desc, x_shape, _ = grouped()
    x, w = rm.GPUValue(normal(*x_shape)), rm.GPUValue(normal(*filter_desc.shape))
    with simulator.counting() as added:
        cuda.cuConvolutionForward(handle, conv_desc, filter_desc, x, w, empty(2, 6, 3, 4))
        cuda.cuPoolingForward(handle, cuda.PoolingDescriptor(2, 0, 2, 0), x, empty(2, 4, 2, 2))
    assert (added["cudnnBackendExecute"], added["cudnnPoolingForward"]) == (1, 1)


@pytest.mark.parametrize("dtype", [F4, np.int32])
def test_the_roi_calls(gpu, dtype):
    x = rm.GPUValue(np.arange(16.0).reshape(1, 1, 4, 4))
    rois = rm.GPUValue(np.float32([[0, 0, 0, 6, 2], [0, 4, 4, 10, 6]]))
    z, positions = empty(2, 1, 1, 2), empty(2, 1, 1, 2, dtype=dtype)
    cuda.curoi_pool2d_forward(rois, x, 0.5, 1, 4, 4, 1, 2, z, positions)
    assert_close(z.reshape(4), [5, 7, 15, 0])
    assert_close(positions.reshape(4), [5, 7, 15, -1])
    dx = x.empty_like_me()
    cuda.curoi_pool2d_backward(z, positions, rois, 0.5, 1, 4, 4, 1, 2, dx)
    assert_close(dx.reshape(16), [n * (n in (5, 7, 15)) for n in range(16)])
    outside = rm.GPUValue(positions + 16, dtype=dtype)  # all but the -1
    cuda.curoi_pool2d_backward(z, outside, rois, 0.5, 1, 4, 4, 1, 2, dx)
    assert_close(dx, np.zeros(dx.shape))


def convolve(handle, **changes):
    arguments = {
        "handle": handle,
        "conv_desc": cuda.ConvolutionDescriptor((0, 0), (1, 1), (1, 1), F4),
        "filter_desc": cuda.FilterDescriptor((4, 3, 3, 3), F4),
        "x": empty(2, 3, 5, 5),
        "w": empty(4, 3, 3, 3),
        "dy": empty(2, 4, 3, 3),
        "dw": empty(4, 3, 3, 3),
        "db": empty(4),
        "dx": empty(2, 3, 5, 5),
    }
    cuda.cuConvolutionBackward(**arguments | changes)


def pool(handle, **changes):
    x, y = empty(2, 3, 4, 4), empty(2, 3, 2, 2)
    arguments = {"pool_desc": cuda.PoolingDescriptor(2, 0, 2, 0), "x": x, "y": y, "dy": y, "dx": x}
    cuda.cuPoolingBackward(handle, **arguments | changes)


def pool_regions(handle, **changes):
    arguments = {"x": empty(1, 3, 4, 4), "rois": empty(2, 5), "z": empty(2, 3, 2, 2)}
    arguments |= {"spatial_scale": 1, "positions": empty(2, 3, 2, 2, dtype=np.int32)}
    arguments |= {"channels": 3, "height": 4, "width": 4, "out_h": 2, "out_w": 2}
    cuda.curoi_pool2d_forward(**arguments | changes)


@pytest.mark.parametrize(
    ("call", "name", "make", "error", "words"),
    [
        (convolve, "x", lambda: normal(2, 3, 5, 5), TypeError, "x must be a GPUValue"),
        (convolve, "w", lambda: empty(4, 3, 3, 3, dtype="f8"), TypeError, "one type"),
        (convolve, "dx", lambda: empty(2, 3, 5, 5, dtype="i4"), TypeError, "dx must hold floats"),
        (convolve, "conv_desc", lambda: None, TypeError, "must be a ConvolutionDescriptor"),
        (convolve, "filter_desc", lambda: cuda.TensorDesc(3, F4), TypeError, "FilterDescriptor"),
        (
            convolve,
            "filter_desc",
            lambda: cuda.FilterDescriptor((4, 3, 3, 3), "f2"),
            TypeError,
            "filter_desc for float16",
        ),
        (convolve, "w", lambda: empty(4, 3, 2, 2), rm.ShapeError, "as filter_desc says"),
        (convolve, "x", lambda: empty(2, 6, 5, 5), rm.ShapeError, "channels / groups"),
        (convolve, "x", lambda: empty(2, 3, 5), rm.ShapeError, "2 spatial axes"),
        (convolve, "x", lambda: empty(2, 3, 2, 5), rm.ShapeError, "smaller than the filter"),
        (convolve, "dy", lambda: empty(2, 4, 5, 5), rm.ShapeError, r"must have \(2, 4, 3, 3\)"),
        (convolve, "dw", lambda: empty(4, 3, 3), rm.ShapeError, "as w does"),
        (convolve, "db", lambda: empty(2, 2), rm.ShapeError, "each channel of dy"),
        (pool, "pool_desc", lambda: 0, TypeError, "must be a PoolingDescriptor"),
        (pool, "y", lambda: empty(2, 3, 3, 3), rm.ShapeError, r"must have \(2, 3, 2, 2\)"),
        (pool, "dy", lambda: empty(2, 3, 2), rm.ShapeError, "as y does"),
        (pool, "dx", lambda: empty(1, 3, 4, 4), rm.ShapeError, "as x does"),
        (pool_regions, "rois", lambda: np.zeros((2, 5)), TypeError, "rois must be a GPUValue"),
        (pool_regions, "rois", lambda: empty(2, 4), rm.ShapeError, r"\(regions, 5\)"),
        (pool_regions, "z", lambda: empty(1, 3, 2, 2), rm.ShapeError, r"must be \(2, 3, 2, 2\)"),
        (pool_regions, "positions", lambda: empty(2, 3, 2, 2, dtype="u1"), TypeError, "int32"),
        (pool_regions, "height", lambda: 5, rm.ShapeError, r"are \(3, 5, 4\)"),
        (pool_regions, "spatial_scale", lambda: None, ValueError, "positive number"),
    ],
)
def test_a_bad_argument_is_refused_before_any_work(
    handle, simulator, call, name, make, error, words
):
    with simulator.counting() as added, pytest.raises(error, match=words):
        call(handle, **{name: make()})
    assert not added["kernel_launches"] and not added["library_calls"]


def test_the_handle_and_the_arrays_are_on_one_gpu(two_gpus, handle):
    with pytest.raises(TypeError, match="cudnn_handler"):
        convolve(None)
    with rm.use_device(1):
        x = empty(2, 3, 5, 5)
        with pytest.raises(ValueError, match="handle is for GPU 0, but the arrays are on GPU 1"):
            convolve(handle)
    with pytest.raises(ValueError, match="on GPU 1 and another on GPU 0"):
        convolve(handle, x=x)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: cuda.TensorDesc((2, 0), F4), rm.ShapeError, "1 to 8 sizes of 1 or more"),
        (lambda: cuda.TensorDesc((2, 3), np.int32), TypeError, "dtype is float16"),
        (lambda: cuda.FilterDescriptor((2, 3, 3), F4), rm.ShapeError, "takes 4 sizes"),
        (lambda: cuda.ConvolutionDescriptor((0, 0), (1, 0), (1, 1), F4), ValueError, "stride"),
        (lambda: cuda.ConvolutionNDescriptor(0, 1, F4), ValueError, "1 to 3 spatial axes"),
        (lambda: cuda.GroupConvolutionDescriptor(None, 2), TypeError, "ConvolutionDescriptor"),
        (lambda: cuda.PoolingDescriptor(2, 0, 2, 2), ValueError, "pool_mode is 0"),
        (lambda: cuda.PoolingDescriptor(2, 2, 2, 0), ValueError, "smaller than the filter"),
    ],
)
def test_bad_descriptors(make, error, words):
    with pytest.raises(error, match=words):
        make()
