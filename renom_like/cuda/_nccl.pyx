"""NCCL: sums over the GPUs of one process, or of many."""

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from renom_like.cuda._driver cimport Context, Stream, bind

from renom_like.cuda import _constants as c
from renom_like.cuda._loader import NCCL

cdef struct UniqueId:
    char internal[128]

cdef extern from "_binding.h" nogil:
    const char* ncclGetErrorString "RETURNS(const char*, ncclGetErrorString)" (int) except *
    const char* ncclGetLastError "RETURNS(const char*, ncclGetLastError)" (void*) except *
    int ncclGetVersion "CHECKED(ncclGetVersion)" (int*) except -1
    int ncclGetUniqueId "CHECKED(ncclGetUniqueId)" (UniqueId*) except -1
    int ncclCommInitRank "CHECKED(ncclCommInitRank)" (void**, int, UniqueId, int rank) except -1
    int ncclCommGetAsyncError "CHECKED(ncclCommGetAsyncError)" (void*, int*) except -1
    int ncclGroupStart "CHECKED(ncclGroupStart)" () except -1
    int ncclGroupEnd "CHECKED(ncclGroupEnd)" () except -1
    int ncclAllReduce "CHECKED(ncclAllReduce)" (
        void* source, void* target, size_t count, int data_type, int operation,
        void* communicator, void* stream) except -1

bind(NCCL)


def _describe(int status):
    detail = ncclGetLastError(<void*>NULL).decode(errors="replace")
    advice = "NCCL_DEBUG=WARN in the environment shows more."
    return ncclGetErrorString(status).decode(), f"{detail} {advice}".strip()


NCCL.describe = _describe


def version():
    cdef int number = 0
    ncclGetVersion(&number)
    return number // 10000, number % 10000 // 100, number % 100


def unique_id():
    """The bytes by which the ranks of a new communicator find each other."""
    cdef UniqueId made
    with nogil:
        ncclGetUniqueId(&made)
    return made.internal[:sizeof(UniqueId)]


# One thread's calls for several GPUs must form a group. The loops are compiled, so that no Ctrl-C
# can end a group early: the GPUs in it would wait for ever for the rest.
def communicators(list contexts not None):
    """A Communicator for each of this process's GPUs, among these alone."""
    cdef list made = []  # NCCL may write to them until the group ends
    meeting = unique_id()
    ncclGroupStart()
    try:
        for rank, context in enumerate(contexts):
            made.append(Communicator(context, meeting, rank, len(contexts)))
    finally:
        with nogil:
            ncclGroupEnd()
    return made


def sum_together(list ranks not None, list arguments not None):
    """Call `sum` of each of those Communicators, with its tuple of arguments."""
    ncclGroupStart()
    try:
        for communicator, own in zip(ranks, arguments):
            communicator.sum(*own)
    finally:
        with nogil:
            ncclGroupEnd()


cdef class Communicator:
    """One GPU's place among `count` ranks. Making it waits for them all, or for the group's end.

    It lasts until exit, since destroying one can wait for ever for a peer.
    """

    cdef void* handle
    cdef Context context

    def __init__(self, Context context not None, bytes meeting not None, int rank, int count):
        cdef UniqueId identity
        if len(meeting) != <Py_ssize_t>sizeof(UniqueId):
            raise ValueError("These bytes are not what unique_id gave.")
        memcpy(identity.internal, <const char*>meeting, sizeof(UniqueId))
        self.context = context
        context.enter()
        # In a group, the handle may be written as late as the group's end.
        with nogil:
            ncclCommInitRank(&self.handle, count, identity, rank)

    def sum(self, Stream stream not None, uintptr_t address, size_t count, int data_type):
        """Queue the replacement of `count` elements by their sums over the ranks."""
        cdef int operation = c.ncclSum
        self.context.enter()
        with nogil:
            ncclAllReduce(
                <void*>address, <void*>address, count, data_type, operation,
                self.handle, stream.handle)

    def check(self):
        """Raise if queued work has failed, as when a peer is gone. It does not wait."""
        cdef int status = 0
        self.context.enter()
        with nogil:
            ncclCommGetAsyncError(self.handle, &status)
        if status not in (0, c.ncclInProgress):
            NCCL.fail("ncclAllReduce", status)
