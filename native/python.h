// Ownership of Python's objects, and of its lock.
#pragma once
#define Py_LIMITED_API 0x030b0000  // so that one build suits every version
#include <Python.h>

#include <memory>

struct Release {
    void operator()(PyObject *object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

// Taking the lock back can mean a wait, so short work keeps it.
class WithoutGil {
  public:
    explicit WithoutGil(bool is_long) : state_(is_long ? PyEval_SaveThread() : nullptr) {}
    WithoutGil(const WithoutGil &) = delete;
    ~WithoutGil() {
        if (state_) PyEval_RestoreThread(state_);
    }

  private:
    PyThreadState *state_;
};
