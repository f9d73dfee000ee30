"""The CUDA driver: contexts, streams and memory, and the owner of every handle."""

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

import atexit
import os
import time
import warnings

from renom_like.cuda import _constants as c
from renom_like.cuda._loader import DRIVER
from renom_like.errors import CudaError, CudaUnavailableError, _CaptureError

# The symbols are those of CUDA 12, which every later driver keeps. The header renames many of
# them to _v2, and the bare names are older functions with other arguments.
cdef extern from "_binding.h" nogil:
    int cuInit "CHECKED(cuInit)" (unsigned flags) except -1
    int cuDriverGetVersion "CHECKED(cuDriverGetVersion)" (int*) except -1
    int cuGetErrorName "RETURNS(int, cuGetErrorName)" (int, const char**) except *
    int cuGetErrorString "RETURNS(int, cuGetErrorString)" (int, const char**) except *
    int cuDeviceGetCount "CHECKED(cuDeviceGetCount)" (int*) except -1
    int cuDeviceGet "CHECKED(cuDeviceGet)" (int*, int ordinal) except -1
    int cuDeviceGetName "CHECKED(cuDeviceGetName)" (char*, int length, int) except -1
    int cuDeviceGetAttribute "CHECKED(cuDeviceGetAttribute)" (int*, int name, int) except -1
    int cuDeviceTotalMem "CHECKED(cuDeviceTotalMem_v2)" (size_t*, int) except -1
    int cuDevicePrimaryCtxRetain "CHECKED(cuDevicePrimaryCtxRetain)" (void**, int) except -1
    int cuCtxSetCurrent "CHECKED(cuCtxSetCurrent)" (void*) except -1
    int cuCtxPushCurrent "CHECKED(cuCtxPushCurrent_v2)" (void*) except -1
    int cuCtxPopCurrent "CHECKED(cuCtxPopCurrent_v2)" (void**) except -1
    int cuCtxSynchronize "CHECKED(cuCtxSynchronize)" () except -1
    int cuMemGetInfo "CHECKED(cuMemGetInfo_v2)" (size_t* free, size_t* total) except -1
    int cuMemAlloc "CHECKED(cuMemAlloc_v2)" (Address*, size_t) except -1
    int cuMemFree "CHECKED(cuMemFree_v2)" (Address) except -1
    int cuPointerGetAttribute "CHECKED(cuPointerGetAttribute)" (void*, int, Address) except -1
    int cuMemHostAlloc "CHECKED(cuMemHostAlloc)" (void**, size_t, unsigned flags) except -1
    int cuMemFreeHost "CHECKED(cuMemFreeHost)" (void*) except -1
    int cuMemcpyHtoD "CHECKED(cuMemcpyHtoDAsync_v2)" (Address, void*, size_t, void*) except -1
    int cuMemcpyDtoH "CHECKED(cuMemcpyDtoHAsync_v2)" (void*, Address, size_t, void*) except -1
    int cuMemcpyDtoD "CHECKED(cuMemcpyDtoDAsync_v2)" (Address, Address, size_t, void*) except -1
    int cuMemcpyPeer "CHECKED(cuMemcpyPeerAsync)" (
        Address, void* context, Address source, void* source_context, size_t, void*) except -1
    int cuMemsetD8 "CHECKED(cuMemsetD8Async)" (Address, unsigned char, size_t, void*) except -1
    int cuStreamCreate "CHECKED(cuStreamCreate)" (void**, unsigned flags) except -1
    int cuStreamDestroy "CHECKED(cuStreamDestroy_v2)" (void*) except -1
    int cuStreamSynchronize "CHECKED(cuStreamSynchronize)" (void*) except -1
    int cuStreamWaitEvent "CHECKED(cuStreamWaitEvent)" (void*, void* event, unsigned) except -1
    int cuEventCreate "CHECKED(cuEventCreate)" (void**, unsigned flags) except -1
    int cuEventDestroy "CHECKED(cuEventDestroy_v2)" (void*) except -1
    int cuEventRecord "CHECKED(cuEventRecord)" (void*, void* stream) except -1
    int cuEventQuery "RETURNS(int, cuEventQuery)" (void*) except *
    int cuEventSynchronize "CHECKED(cuEventSynchronize)" (void*) except -1

bind(DRIVER)

cdef bint started = False
cdef bint forked = False
cdef bint exiting = False

cdef str WAITS = "has an op that waits for the GPU"
cdef str LEAVES = "has an op that works with another stream or another GPU"


def _describe(int status):
    cdef const char* name = NULL
    cdef const char* text = NULL
    if cuGetErrorName(status, &name) != 0 or cuGetErrorString(status, &text) != 0:
        return "", ""
    detail = text.decode(errors="replace")
    if status == c.CUDA_ERROR_ILLEGAL_ADDRESS:
        detail += ". An earlier kernel is at fault, and this process cannot use the GPU again."
    elif status == c.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        detail += " Update NVIDIA's driver."
    return name.decode(), detail


def _note_fork():
    global forked
    forked = started


def _note_exit():
    global exiting
    exiting = True


DRIVER.describe = _describe
os.register_at_fork(after_in_child=_note_fork)
atexit.register(_note_exit)


cpdef int refuse_after_fork() except -1:
    """Raise in a process that was forked after the driver had started."""
    if forked:
        raise CudaUnavailableError(
            "CUDA cannot be used in a process that was forked after its parent had started it. "
            'Start workers with multiprocessing.get_context("spawn"), or call '
            "rm.set_cuda_active(False) in them to compute on the CPU.",
            DRIVER.title,
        )
    return 0


def start():
    """Start the driver, and return the number of devices."""
    global started
    cdef int count = 0
    refuse_after_fork()
    with nogil:
        cuInit(<unsigned>0)
    started = True
    cuDeviceGetCount(&count)
    return count


def version():
    """The newest CUDA that the driver supports, as (major, minor)."""
    cdef int number = 0
    cuDriverGetVersion(&number)
    return number // 1000, number % 1000 // 10


cdef int device_at(int ordinal) except? -1:
    cdef int device = 0
    refuse_after_fork()
    cuDeviceGet(&device, ordinal)
    return device


def device_name(int ordinal):
    cdef char name[256]
    cuDeviceGetName(&name[0], <int>sizeof(name), device_at(ordinal))
    return name.decode(errors="replace")


def device_attribute(int ordinal, int attribute):
    cdef int value = 0
    cuDeviceGetAttribute(&value, attribute, device_at(ordinal))
    return value


def device_memory(int ordinal):
    cdef size_t total = 0
    cuDeviceTotalMem(&total, device_at(ordinal))
    return total


cdef class Context:
    """A device's primary context, which NVIDIA's libraries share. It lasts until exit.

    All threads share one stream, so while one of them captures it, the others wait in `enter`.
    A call that queues work or waits for it does so within `with context:`.
    """

    def __init__(self, int ordinal):
        self.device = device_at(ordinal)
        with nogil:
            cuDevicePrimaryCtxRetain(&self.handle, self.device)

    cpdef int enter(self) except -1:
        """Make it current. Every call does so, as any thread or library may have come between."""
        refuse_after_fork()
        while self.capturer and self.capturer != <unsigned long>PyThread_get_thread_ident():
            time.sleep(0.001)
        return cuCtxSetCurrent(self.handle)

    def __enter__(self):
        self.enter()
        self.busy += 1

    def __exit__(self, kind, error, traceback):
        self.busy -= 1

    def reserve(self, list held not None):
        """Keep other threads out until `give_back`. `held` gets what a graph must keep alive."""
        self.enter()
        self.held, self.capturer = held, PyThread_get_thread_ident()
        while self.busy:
            time.sleep(0.001)

    def give_back(self):
        self.capturer, self.held = 0, None

    def hold(self, used):
        """In a capture, have the graph keep something that it uses alive.

        That includes a call's descriptors, since no library says that a graph can do without them.
        """
        if self.held is not None:
            self.held.append(used)

    @property
    def is_capturing(self):
        """Whether this thread is."""
        return self.capturer == <unsigned long>PyThread_get_thread_ident()

    cdef int refuse_in_capture(self, str reason) except -1:
        if self.is_capturing:
            raise _CaptureError(reason)
        return 0

    def memory_info(self):
        """The free and the total bytes of the device."""
        cdef size_t free = 0, total = 0
        self.enter()
        cuMemGetInfo(&free, &total)
        return free, total

    def device_of(self, Address address):
        """The ordinal of the device that holds an address, whichever library allocated it."""
        cdef int ordinal = 0
        self.enter()
        cuPointerGetAttribute(<void*>&ordinal, <int>c.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        return ordinal

    def synchronize(self):
        """Wait for every stream of the device, those of other libraries too."""
        self.refuse_in_capture(WAITS)
        with self, nogil:
            cuCtxSynchronize()

    def synchronize_foreign(self, uintptr_t stream):
        """Wait for another library's stream."""
        self.refuse_in_capture(WAITS)
        with self, nogil:
            cuStreamSynchronize(<void*>stream)


# Without the cycle collector, `parents` is released only after the handle has been destroyed.
@cython.no_gc
cdef class Resource:
    """Owns one handle, and destroys it once, under its context, before its `parents`.

    `destroy` runs during deallocation, so it may use no field of a subclass.
    """

    cdef int destroy(self) except -1 nogil:
        return 0

    def __dealloc__(self):
        cdef void* popped = NULL
        cdef Resource heir
        # Calls at exit or in a forked child are undefined; the system takes everything back.
        if self.handle == NULL or exiting or (forked and self.context is not None):
            return
        try:
            if self.context is None:
                self.destroy()
                return
            if self.context.held is not None:
                # Destroying may wait, which would spoil a capture. The graph may need it, too.
                heir = type(self).__new__(type(self))
                heir.handle, heir.context, heir.parents = self.handle, self.context, self.parents
                self.context.held.append(heir)
                return
            cuCtxPushCurrent(self.context.handle)
            self.context.busy += 1
            try:
                with nogil:
                    self.destroy()
            finally:
                self.context.busy -= 1
                cuCtxPopCurrent(&popped)
        except CudaError as error:
            warnings.warn(f"A CUDA resource was not released. {error}", RuntimeWarning)


cdef class Memory(Resource):
    """One allocation on a device."""

    cdef readonly Address address
    cdef readonly size_t size

    def __init__(self, Context context not None, size_t size):
        self.context = context
        self.size = size
        context.enter()
        with nogil:
            cuMemAlloc(&self.address, size)
        self.handle = <void*><uintptr_t>self.address

    cdef int destroy(self) except -1 nogil:
        # Queued work may still use the memory, and cuMemFree does not promise to wait for it.
        cuCtxSynchronize()
        return cuMemFree(<Address><uintptr_t>self.handle)


@cython.no_gc
cdef class Part(Memory):
    """A range within `whole`, which it keeps. It has no handle of its own."""

    def __init__(self, Memory whole not None, Address address, size_t size):
        self.parents = whole
        self.address = address
        self.size = size

    @property
    def whole(self):
        return self.parents


@cython.no_gc
cdef class ForeignMemory(Memory):
    """Another library's memory, which `owner` keeps.

    That library may reuse it on a stream of its own at once, so it is held until our work is done.
    """

    def __init__(self, Context context not None, Address address, owner):
        self.context = context
        self.parents = owner
        self.address = address
        self.handle = <void*><uintptr_t>address

    cdef int destroy(self) except -1 nogil:
        return cuCtxSynchronize()

    def __dealloc__(self):
        if exiting or forked:  # nothing can wait for our work then, so it is never given back
            Py_INCREF(self.parents)


@cython.no_gc
cdef class Lease:
    """The use of a `Memory`, which goes back on `shelf` when the last array lets go of it.

    It is compiled because a Python finalizer would swallow a Ctrl-C that arrived during it.
    """

    cdef Memory memory
    cdef list shelf
    cdef readonly Address address

    def __init__(self, Memory memory not None, list shelf):
        self.memory = memory
        self.shelf = shelf
        self.address = memory.address

    def leave_pool(self):
        """Have the memory freed in the end, which waits for every stream, and not reused."""
        self.shelf = None

    def __dealloc__(self):
        if self.shelf is not None:
            self.shelf.append(self.memory)


cdef class PinnedMemory(Resource):
    """Page-locked host memory, from which a copy can run while the host goes on."""

    cdef Py_ssize_t size

    def __init__(self, Context context not None, size_t size):
        self.context = context
        self.size = size
        cdef void* handle = NULL
        context.enter()
        with nogil:
            cuMemHostAlloc(&handle, size, <unsigned>0)
        self.handle = handle

    def write(self, Py_ssize_t offset, const unsigned char[::1] data):
        """Put bytes at an offset."""
        refuse_after_fork()
        if not 0 <= offset <= self.size - data.shape[0]:
            raise ValueError("The bytes do not fit into the pinned memory.")
        with nogil:
            memcpy(<char*>self.handle + offset, &data[0], data.shape[0])

    cdef int destroy(self) except -1 nogil:
        cuCtxSynchronize()
        return cuMemFreeHost(self.handle)


cdef class Event(Resource):
    """The point that a stream has been given work up to."""

    def __init__(self, Stream stream not None):
        cdef void* handle = NULL
        self.context = stream.context
        self.context.refuse_in_capture(LEAVES)
        self.context.enter()
        cuEventCreate(&handle, <unsigned>c.CU_EVENT_DISABLE_TIMING)
        self.handle = handle
        with self.context, nogil:
            cuEventRecord(self.handle, stream.handle)

    def has_passed(self):
        self.context.enter()
        cdef int status = cuEventQuery(self.handle)
        if status not in (0, c.CUDA_ERROR_NOT_READY):
            DRIVER.fail("cuEventQuery", status)
        return status == 0

    def synchronize(self):
        self.context.enter()
        with nogil:
            cuEventSynchronize(self.handle)

    cdef int destroy(self) except -1 nogil:
        return cuEventDestroy(self.handle)


cdef class Stream(Resource):
    """A queue of work. Only `synchronize` and `download` wait for it."""

    def __init__(self, Context context not None):
        cdef void* handle = NULL
        self.context = context
        context.enter()
        cuStreamCreate(&handle, <unsigned>c.CU_STREAM_NON_BLOCKING)
        self.handle = handle

    def synchronize(self):
        self.context.refuse_in_capture(WAITS)
        with self.context, nogil:
            cuStreamSynchronize(self.handle)

    def wait(self, Event event not None):
        """Hold later work back until the event has passed."""
        self.context.refuse_in_capture(LEAVES)
        with self.context, nogil:
            cuStreamWaitEvent(self.handle, event.handle, <unsigned>0)

    @property
    def address(self):
        """The handle, as the protocols for exchanging arrays pass it."""
        return <uintptr_t>self.handle

    def hold_back(self, uintptr_t foreign):
        """Make later work on another library's stream wait for what this one has been given."""
        cdef Event event = Event(self)
        cuStreamWaitEvent(<void*>foreign, event.handle, <unsigned>0)

    def upload(self, Address target, PinnedMemory source not None, size_t offset, size_t size):
        with self.context, nogil:
            cuMemcpyHtoD(target, <void*>(<char*>source.handle + offset), size, self.handle)

    def download(self, unsigned char[::1] target, Address source):
        """Copy and wait in one call, so that no Ctrl-C can free `target` in between."""
        self.context.refuse_in_capture(WAITS)
        with self.context, nogil:
            cuMemcpyDtoH(<void*>&target[0], source, <size_t>target.shape[0], self.handle)
            cuStreamSynchronize(self.handle)

    def copy(self, Address target, Address source, size_t size):
        with self.context, nogil:
            cuMemcpyDtoD(target, source, size, self.handle)

    def copy_from_peer(self, Address target, Context peer not None, Address source, size_t size):
        with self.context, nogil:
            cuMemcpyPeer(target, self.context.handle, source, peer.handle, size, self.handle)

    def clear(self, Address target, size_t size):
        with self.context, nogil:
            cuMemsetD8(target, <unsigned char>0, size, self.handle)

    cdef int destroy(self) except -1 nogil:
        return cuStreamDestroy(self.handle)
