ctypedef unsigned long long Address

cdef extern from "_binding.h":
    int bind "renom::bind" (object library) except -1


cdef class Context:
    cdef void* handle
    cdef readonly int device
    # The thread that is capturing a graph, or 0, and what that graph must keep alive.
    cdef unsigned long capturer
    cdef list held
    # How many calls are under way that a capture must not begin in the middle of.
    cdef int busy
    cpdef int enter(self) except -1
    cdef int refuse_in_capture(self, str reason) except -1


cdef class Resource:
    cdef void* handle
    cdef Context context
    cdef object parents
    cdef int destroy(self) except -1 nogil


cdef class Stream(Resource):
    pass
