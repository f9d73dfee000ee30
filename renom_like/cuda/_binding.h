// Calls into an NVIDIA library that the module is not linked to.
//
// A binding declares each C function on one line, whose C name is one of the two macros below:
//
//     int cuInit "CHECKED(cuInit)" (unsigned flags) except -1
//
// The symbol is looked up at the first call. The function's type is that of the arguments at the
// call, so they must have exactly the declared types: cast literals. tests/judges compiles every
// call against NVIDIA's headers, by defining RENOM_CHECK_CALL.
#pragma once

#include <Python.h>

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#ifndef RENOM_CHECK_CALL
#define RENOM_CHECK_CALL(name, Result, arguments)
#endif

namespace renom {

// The module's `_loader.Library`, which finds symbols and turns a status into an exception.
static PyObject* library = nullptr;

// The libraries take themselves apart at exit, which crashes a daemon thread that is inside one.
// So exit waits for the calls that are running, and no other begins. All modules share one Gate.
struct Gate {
    std::atomic<int> inside{0};
    std::atomic<bool> is_closed{false};
};

static Gate* gate = nullptr;

// A call may wait for a peer that is gone, so this gives up after ten seconds.
static inline void close_gate() {
    gate->is_closed = true;
    for (int waits = 0; gate->inside > 0 && waits < 10000; ++waits) usleep(1000);
}

struct Call {
    Call() {
        ++gate->inside;
        if (!gate->is_closed) return;
        --gate->inside;
        for (;;) pause();
    }
    ~Call() { --gate->inside; }
};

// Returns -1 with a Python exception set if it fails.
static inline int bind(PyObject* loaded) {
    library = Py_NewRef(loaded);
    PyObject* owner = reinterpret_cast<PyObject*>(Py_TYPE(loaded));
    PyObject* shared = PyObject_GetAttrString(owner, "gate");
    if (!shared) return -1;
    if (shared == Py_None) {
        Py_SETREF(shared, PyLong_FromVoidPtr(new Gate));
        if (!shared) return -1;
        PyObject_SetAttrString(owner, "gate", shared);
        Py_AtExit(close_gate);
        pthread_atfork(nullptr, nullptr, [] { gate->inside = 0; });
    }
    gate = static_cast<Gate*>(PyLong_AsVoidPtr(shared));
    Py_DECREF(shared);
    return PyErr_Occurred() ? -1 : 0;
}

// Returns null with a Python exception set if the library or the symbol is missing.
static inline void* find(std::atomic<void*>& symbol, const char* name) {
    if (void* known = symbol.load()) return known;
    PyGILState_STATE state = PyGILState_Ensure();
    if (PyObject* address = PyObject_CallMethod(library, "address", "s", name)) {
        symbol.store(PyLong_AsVoidPtr(address));
        Py_DECREF(address);
    }
    PyGILState_Release(state);
    return symbol.load();
}

static inline int fail(const char* name, int status) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_XDECREF(PyObject_CallMethod(library, "fail", "si", name, status));
    PyGILState_Release(state);
    return -1;
}

template <class Result, class... Arguments>
static Result unchecked(void* symbol, Arguments... arguments) {
    Call call;
    return symbol ? reinterpret_cast<Result (*)(Arguments...)>(symbol)(arguments...) : Result();
}

template <class... Arguments>
static int checked(void* symbol, const char* name, Arguments... arguments) {
    if (!symbol) return -1;
    int status = unchecked<int>(symbol, arguments...);
    return status == 0 ? 0 : fail(name, status);
}

}  // namespace renom

// A function that returns a status: 0, or -1 with the exception set. Declare it `except -1`.
#define CHECKED(name)                                                          \
    [](auto... arguments) {                                                    \
        RENOM_CHECK_CALL(name, int, arguments);                                \
        static std::atomic<void*> symbol;                                      \
        return renom::checked(renom::find(symbol, #name), #name, arguments...); \
    }

// A function whose result the caller reads. Declare it `except *`.
#define RETURNS(Result, name)                                                    \
    [](auto... arguments) {                                                      \
        RENOM_CHECK_CALL(name, Result, arguments);                               \
        static std::atomic<void*> symbol;                                        \
        return renom::unchecked<Result>(renom::find(symbol, #name), arguments...); \
    }
