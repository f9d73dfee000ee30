"""Sharing memory with NumPy, and with a small foreign GPU library that has a stream of its own.

The simulated device runs work only when something waits for it, so a missing wait gives a wrong
value here.
"""

import ctypes
import threading
import types
import weakref

import numpy as np
import pytest
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like.core._arrays import Placeholder
from tests.support import assert_close, no_garbage_collector, normal, run_python

NUMPY_TYPES = [bool, *"bBhHiIqQ", np.float16, np.float32, np.float64]
VIEWS = [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1::2], lambda a: a[1, 2, ...]]
VIEWS += [lambda a: a[:0], lambda a: np.broadcast_to(a[0], (2, 4))]


class Old:
    """An array as a library from before DLPack 1.0 offers it."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Offer:
    """A capsule as an array."""

    def __init__(self, capsule, device=(1, 0)):
        self.__dlpack__ = lambda **options: capsule
        self.__dlpack_device__ = lambda: device


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, with the DLTensor in it spelt out."""

    _fields_ = (
        *(("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("context", ctypes.c_void_p)),
        *(("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)), ("flags", ctypes.c_uint64)),
        *(("data", ctypes.c_uint64), ("kind", ctypes.c_int32), ("device", ctypes.c_int32)),
        *(("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8)),
        *(("lanes", ctypes.c_uint16), ("shape", ctypes.POINTER(ctypes.c_int64))),
        *(("strides", ctypes.POINTER(ctypes.c_int64)), ("offset", ctypes.c_uint64)),
    )


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
pointer_in = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
rename = python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
new_capsule = python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)


def take(array, **options):
    """What a consumer holds. It lets go with `let_go`."""
    capsule = array.__dlpack__(max_version=(1, 1), **options)
    managed = Managed.from_address(pointer_in(capsule, NAME))
    rename(capsule, USED)
    return managed


def let_go(managed):
    managed.deleter(ctypes.addressof(managed))  # ctypes calls it without the GIL


KEPT = []  # A capsule points into its Foreign, and may outlive a failed test.


class Foreign:
    """Eight floats of another library, of which it offers the last six as (2, 3)."""

    def __init__(self, cuda, device=0):
        self.cuda, self.device, self.deleted = cuda, device, 0
        KEPT.append(self)
        cuda.use(device)
        self.stream = cuda.new_stream()
        self.address = cuda.upload([0] * 8)
        self.fill(5)
        deleter = dict(Managed._fields_)["deleter"](self.delete)
        shape = (ctypes.c_int64 * 2)(2, 3)
        self.managed = Managed(1, 0, None, deleter, 0, self.address, 2, device, 2, 2, 32, 1, shape)
        self.managed.offset = 8

    def fill(self, value):
        """Queued on its own stream."""
        bits = int(np.float32(value).view(np.uint32))
        self.cuda.use(self.device)
        self.cuda.cu.cuMemsetD32Async(self.address, bits, 8, self.stream)

    def delete(self, _=None):
        """As a caching allocator does, it uses the memory for something else at once."""
        self.deleted += 1
        self.fill(-1)
        self.cuda.cu.cuStreamSynchronize(self.stream)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream=None, **options):
        if stream != -1:
            self.cuda.use(self.device)
            self.cuda.cu.cuStreamWaitEvent(stream, self.cuda.record(self.stream), 0)
        return new_capsule(ctypes.addressof(self.managed), NAME, None)

    def through_the_interface(self, **changed):
        interface = {"version": 3, "shape": (2, 3), "typestr": "<f4", "stream": self.stream}
        interface |= {"data": (self.address + 8, False)} | changed
        array = type("Array", (), {"__cuda_array_interface__": interface})()
        weakref.finalize(array, self.delete)
        return array


@pytest.fixture
def cuda(simulator, pool):
    from tests.cudasim.tests import cuda

    return cuda


def queue_read(cuda, address, count, stream):
    """Queue a copy on a foreign stream, and give the function that waits for its values."""
    target = cuda.pinned(count)
    cuda.cu.cuMemcpyDtoHAsync_v2(target, address, 4 * count, stream)
    return lambda: (cuda.cu.cuStreamSynchronize(stream), list(target))[1]


def queued(*values):
    """A GPUValue whose values our stream has yet to compute."""
    return rm.GPUValue(np.array(values) / 2) * 2


# On the host


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_numpy_in_and_out_without_a_copy(dtype):
    for view in VIEWS:
        array = view(np.arange(12).reshape(3, 4).astype(dtype))
        node = rm.from_dlpack(array, copy=False)
        back = np.from_dlpack(node, copy=False)
        assert (node.dtype, back.dtype) == (dtype, dtype)
        assert np.array_equal(node, array) and np.array_equal(back, array)
        assert np.shares_memory(back, array) == bool(array.size)
        assert not back.flags.writeable


def test_legacy_and_bare_capsules():
    array = normal(2, 3).T
    for given in [Old(array), array.__dlpack__(), array.__dlpack__(max_version=(1, 0))]:
        back = np.from_dlpack(Old(rm.from_dlpack(given)))
        assert np.shares_memory(back, array) and np.array_equal(back, array)


def test_bfloat16_which_numpy_cannot_exchange():
    node = rm.Node(np.array([1.5, -2]), dtype=bfloat16)
    back = rm.from_dlpack(Old(node))
    assert back.dtype == bfloat16 and back.tolist() == [1.5, -2]
    assert np.shares_memory(back, node)


def test_copies_on_request_and_where_memory_is_read_only():
    array = normal(3)
    assert not np.shares_memory(rm.from_dlpack(array, copy=True), array)
    copy = np.from_dlpack(rm.from_dlpack(array), copy=True)
    assert copy.flags.writeable and not np.shares_memory(copy, array)
    array.flags.writeable = False
    node = rm.from_dlpack(array)
    assert not np.shares_memory(np.from_dlpack(Old(node)), array)
    with pytest.raises(BufferError, match="Read-only"):
        node.__dlpack__(copy=False)


def test_a_reversed_view_is_lent_as_a_copy_which_pytorch_needs(device):
    managed = take(rm.Node(np.arange(3))[::-1])
    assert (managed.strides[0], managed.flags) == (1, 2)
    let_go(managed)


def test_a_borrowed_array_goes_through_a_model_and_is_never_written(device):
    array = normal(2, 3, 6, 6)[:, ::-1]
    array.flags.writeable = False
    model = rm.Sequential([rm.Conv2d(2, filter=3), rm.Relu()])
    assert_close(model(rm.from_dlpack(array)), model(array))
    source = np.ones(2, np.float32)
    node = rm.from_dlpack(source)
    node.copy_from(np.zeros(2))
    assert source.tolist() == [1, 1] and node.tolist() == [0, 0]


@pytest.mark.parametrize("offer", [lambda array: array, Old])
def test_memory_lives_as_long_as_its_last_user(offer):
    with no_garbage_collector():
        array = np.arange(3.0)
        alive = weakref.ref(array)
        node = rm.from_dlpack(offer(array))
        back, unused = np.from_dlpack(offer(node)), node.__dlpack__()
        del array, node, unused
        assert alive() is not None and back.tolist() == [0, 1, 2]
        del back
        assert alive() is None


def test_what_the_host_refuses():
    capsule = np.ones(2).__dlpack__()
    rm.from_dlpack(capsule)
    node = rm.Node(np.ones(2))
    assert not hasattr(node, "__cuda_array_interface__")
    for call, error, words in [
        (lambda: rm.from_dlpack(capsule), ValueError, "only once"),
        (lambda: rm.from_dlpack([1.0]), TypeError, "not list"),
        (lambda: rm.from_dlpack(np.ones(2, complex)), TypeError, "floats, integers or bools"),
        (lambda: rm.from_dlpack(Offer(None, (8, 0))), BufferError, "device type 8"),
        (lambda: rm.from_dlpack(np.zeros(9, np.uint8)[1:].view("f4")), BufferError, "aligned"),
        (lambda: rm.from_cuda_array_interface(node), TypeError, "Is it on a GPU"),
        (lambda: node.__dlpack__(stream=1), ValueError, "no stream"),
        (lambda: node.__dlpack__(dl_device=(2, 0)), BufferError, "Move them"),
        (lambda: np.from_dlpack(rm.Node._of(Placeholder((), node.dtype))), rm.TraceError, "trace"),
    ]:
        with pytest.raises(error, match=words):
            call()


# Lending GPU memory


def test_a_gpu_array_is_described_as_it_lies(gpu):
    array = rm.GPUValue(normal(2, 3), dtype=bfloat16)
    for given in [array.T, rm.Node(array, dtype=bfloat16).T]:
        assert given.__dlpack_device__() == (2, 0)
        managed = take(given)
        assert (managed.major, managed.flags, managed.data + managed.offset) == (1, 0, array._ptr)
        assert (managed.kind, managed.code, managed.bits, managed.lanes) == (2, 4, 16, 1)
        assert (managed.ndim, managed.shape[:2], managed.strides[:2]) == (2, [3, 2], [1, 3])
        let_go(managed)
        assert given.__cuda_array_interface__ == {
            **{"version": 3, "shape": (3, 2), "strides": (2, 6), "typestr": "<V2"},
            **{"data": (array._ptr, False), "stream": gpu.stream.address},
        }
    assert array.__cuda_array_interface__["strides"] is None
    assert rm.GPUValue(shape=(0, 2)).__cuda_array_interface__["data"] == (0, False)


@pytest.mark.parametrize("shape", [(2, 3), (), (0, 2)])
def test_a_gpu_array_goes_out_and_comes_back(gpu, shape):
    values = normal(*shape)
    array = rm.GPUValue(values).T
    interface = types.SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    nodes = [rm.from_dlpack(Old(array)), rm.from_dlpack(array)]
    nodes += [rm.from_cuda_array_interface(interface), rm.from_cuda_array_interface(array)]
    copies = [rm.from_dlpack(array, copy=True), rm.from_dlpack(array.__dlpack__(copy=True))]
    array += 1
    for node in nodes:
        assert_close(node, values.T + 1)
    for node in copies:
        assert_close(node, values.T)
    assert_close(np.from_dlpack(array, device="cpu"), values.T + 1)


def test_what_a_gpu_array_refuses(gpu):
    array = queued(1)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(array, device="cpu", copy=False)
    with pytest.raises(BufferError, match="Move them"):
        array.__dlpack__(dl_device=(2, 1))
    with pytest.raises(ValueError, match="0 names no stream"):
        array.__dlpack__(stream=0)


@pytest.mark.parametrize("asked", ["own", None, 1, -1])
def test_a_consumers_stream_waits_for_our_work(cuda, simulator, asked):
    array = queued(1, 2, 3)
    stream = cuda.new_stream() if asked in ("own", -1) else 0
    with simulator.counting() as added:
        managed = take(array, stream=stream if asked == "own" else asked)
    assert added["synchronizations"] == 0
    # With -1 the consumer asks for no wait, which shows that this test can fail.
    assert (queue_read(cuda, managed.data, 3, stream)() == [1, 2, 3]) == (asked != -1)
    let_go(managed)


@pytest.mark.parametrize("is_aside", [False, True])
def test_a_consumer_that_ignores_the_interfaces_stream_reads_finished_values(cuda, is_aside):
    node, stream = rm.Node(queued(1, 2, 3)), cuda.new_stream() if is_aside else 0
    assert queue_read(cuda, node.__cuda_array_interface__["data"][0], 3, stream)() == [1, 2, 3]


def test_a_producer_is_asked_with_its_own_gpu_current(cuda, two_gpus):
    with rm.use_device(1):
        array = queued(1, 2, 3)
    current = ctypes.c_int(-1)

    def lend(**options):
        ctypes.CDLL("libcuda.so.1").cuCtxGetDevice(ctypes.byref(current))
        return array.__dlpack__(**options)

    rm.GPUValue(np.ones(1)).new_array()
    tensor = types.SimpleNamespace(__dlpack__=lend, __dlpack_device__=array.__dlpack_device__)
    assert rm.from_dlpack(tensor).tolist() == [1, 2, 3] and current.value == 1


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_memory_is_not_reused_while_a_consumers_work_is_queued(cuda, protocol):
    array, stream = queued(1, 2, 3), cuda.new_stream()
    if protocol == "dlpack":
        managed = take(array, stream=stream)
        result = queue_read(cuda, managed.data, 3, stream)
        del array
        thread = threading.Thread(target=let_go, args=(managed,))
        thread.start()
        thread.join()
    else:
        interface = array.__cuda_array_interface__
        cuda.cu.cuStreamSynchronize(interface["stream"])
        result = queue_read(cuda, interface["data"][0], 3, stream)
        del array
    others = [rm.GPUValue(np.full(3, 9.0)) for _ in range(3)]
    assert others[-1].new_array().tolist() == [9, 9, 9]
    assert result() == [1, 2, 3]


def test_a_node_keeps_what_it_lent_when_its_values_move(cuda):
    node = rm.Node(queued(1, 2))
    interface = node.__cuda_array_interface__
    node.release_gpu()
    assert queue_read(cuda, interface["data"][0], 2, interface["stream"])() == [1, 2]


def test_lending_leaks_nothing(cuda, simulator):
    def lend():
        array = queued(1)
        let_go(take(array))
        array.__dlpack__()
        rm.from_dlpack(Old(array))

    lend()
    before = simulator.live_objects()
    with no_garbage_collector():
        lend()
        assert simulator.live_objects() == before


# Borrowing GPU memory

BORROWERS = [
    lambda foreign: rm.from_dlpack(foreign),
    lambda foreign: rm.from_dlpack(foreign.__dlpack__(stream=-1)),
    lambda foreign: rm.from_cuda_array_interface(foreign.through_the_interface()),
    lambda foreign: rm.from_cuda_array_interface(
        foreign.through_the_interface(version=2, stream=None)
    ),
]


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("borrow", BORROWERS)
def test_our_work_waits_for_the_producer_and_its_memory_for_our_work(cuda, borrow, index):
    foreign = Foreign(cuda, index)
    node = borrow(foreign)
    assert (node.device_id, node.get_gpu()._ptr) == (index, foreign.address + 8)
    assert node.tolist() == [[5] * 3] * 2
    view = node.get_gpu().T
    del node
    doubled = view * 2
    assert foreign.deleted == 0
    del view
    assert foreign.deleted == 1
    assert doubled.new_array().tolist() == [[10] * 2] * 3


def test_borrowing_through_dlpack_does_not_hold_the_host(cuda, simulator):
    foreign = Foreign(cuda)
    with simulator.counting() as added:
        array = rm.from_dlpack(foreign).get_gpu()
        array += 1
    assert added["synchronizations"] == added["allocations"] == 0
    rm.cuDeviceSynchronize()
    assert cuda.download(foreign.address, 8) == [5, 5, 6, 6, 6, 6, 6, 6]
    del array


def test_read_only_gpu_memory_is_copied(cuda):
    foreign = Foreign(cuda)
    foreign.managed.flags = 1
    assert rm.from_dlpack(foreign).tolist() == [[5] * 3] * 2
    array = foreign.through_the_interface(data=(foreign.address, True))
    assert rm.from_cuda_array_interface(array).get_gpu()._ptr != foreign.address
    with pytest.raises(BufferError, match="read-only"):
        rm.from_cuda_array_interface(array, copy=False)


def test_a_capsule_of_a_later_dlpack_is_left_to_its_producer(cuda):
    foreign = Foreign(cuda)
    foreign.managed.major = 2
    capsule = foreign.__dlpack__(stream=-1)
    with pytest.raises(BufferError, match="DLPack 2"):
        rm.from_dlpack(capsule)
    assert pointer_in(capsule, NAME) and foreign.deleted == 0


@pytest.mark.parametrize(
    ("changed", "error", "words"),
    [
        ({"stream": 0}, ValueError, "0 names no stream"),
        ({"mask": object()}, BufferError, "without a mask"),
        ({"version": 4}, BufferError, "up to version 3"),
        ({"typestr": "<c8"}, TypeError, "not complex64"),
        ({"typestr": ">f4"}, TypeError, "little-endian"),
        ({"strides": (6, 2)}, BufferError, "not aligned"),
        ({"data": (4096, False)}, BufferError, "0x1000, is not on a GPU"),
    ],
)
def test_an_interface_that_cannot_be_read(cuda, changed, error, words):
    with pytest.raises(error, match=words):
        rm.from_cuda_array_interface(Foreign(cuda).through_the_interface(**changed))


def test_a_process_may_end_with_memory_lent_and_borrowed(simulator):
    """The C library calls the last deleter, after Python has ended."""
    program = """
        import ctypes
        from tests.cuda.test_exchange import Foreign, queued, take
        from tests.cudasim.tests import cuda
        lent, capsule, foreign = take(queued(1)), queued(2).__dlpack__(), Foreign(cuda)
        borrowed = rm.from_dlpack(foreign)
        doubled, on_host = borrowed * 2, np.from_dlpack(rm.from_dlpack(np.ones(2)))
        ctypes.CDLL(None).__cxa_atexit(lent.deleter, ctypes.byref(lent), None)
    """
    assert run_python(program).stderr == ""
