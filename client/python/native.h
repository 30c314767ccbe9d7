// Declarations that the extension's source files share. _native.pyi documents the functions.
#pragma once

#include "client/python/values.h"
#include "resident_streaming.h"

namespace resident::python {

// Releases the GIL for its lifetime, so that other Python threads can run.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  // If the interpreter is exiting, retaking the GIL ends a daemon thread by unwinding its stack.
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

// Returns a handle's dataset. Returns null, with an exception set, if `handle` is not a handle or
// has been abandoned.
resident_dataset* DatasetOf(PyObject* handle);

// Reads the argument `handle`, which must be the last one to be read, and returns its dataset.
// Returns null, with an exception set, if that or any other argument is invalid.
inline resident_dataset* FinishWithDataset(Arguments& arguments) {
  auto* handle = arguments.Get<PyObject*>("handle");
  return arguments.Finish() ? DatasetOf(handle) : nullptr;
}

// A resident_wait_callback whose context is a Python function.
int CallOnWait(void* function, uint64_t loaded, uint64_t size);

// Reads the argument `on_wait`, a Python function or None, into the C API's `options`.
void ReadOnWait(Arguments& arguments, auto& options) {
  auto* function = arguments.Get<PyObject*>("on_wait");
  options.on_wait = function == Py_None ? nullptr : CallOnWait;
  options.context = function;
}

inline PyObject* NoneIf(bool succeeded) { return succeeded ? Py_NewRef(Py_None) : nullptr; }

// Returns true if `error` is null. Otherwise frees it, and raises it unless an exception from
// `on_wait` caused it.
bool Succeeded(resident_error* error);

// Runs a call of the C API without the GIL. Returns false if it raised an exception.
bool Call(const auto& call) {
  resident_error* error = nullptr;
  {
    const WithoutGil unlocked;
    error = call();
  }
  return Succeeded(error);
}

PyObject* Allocate(Arguments& arguments);
PyObject* Compare(Arguments& arguments);
PyObject* Write(Arguments& arguments);
PyObject* ReportProgress(Arguments& arguments);
PyObject* Seal(Arguments& arguments);
PyObject* Await(Arguments& arguments);
PyObject* AwaitOnStream(Arguments& arguments);
PyObject* Rows(Arguments& arguments);
PyObject* ToDlpack(Arguments& arguments);
PyObject* Check(PyObject* module, PyObject* handle);
PyObject* Arrived(PyObject* module, PyObject* handle);
PyObject* LogFileOpens(PyObject* module, PyObject* is_wanted);

}  // namespace resident::python
