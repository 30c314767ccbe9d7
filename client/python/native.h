// What the extension's sources share. _native.pyi describes the functions.
#pragma once

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <memory>
#include <vector>

#include "resident_streaming.h"

namespace resident::python {

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Decref>;

// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  // When the interpreter is exiting, this ends a daemon thread by unwinding it.
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

// Null, with an exception set, unless it is a lease that lasts.
resident_dataset* DatasetOf(PyObject* lease);

// The same for PyArg_ParseTuple's "O&".
inline int ToDataset(PyObject* lease, resident_dataset** dataset) {
  *dataset = DatasetOf(lease);
  return *dataset != nullptr;
}

inline PyObject* NoneIf(bool succeeded) { return succeeded ? Py_BuildValue("") : nullptr; }

// The last argument of `acquire`, which must outlive it.
struct Streaming {
  bool Read(PyObject* given);

  decltype(&resident_acquire_early) acquire = nullptr;  // For None.
  resident_streaming_options options{.struct_size = sizeof options};
  std::vector<const char*> first;
};

// Raises the error, unless an exception from OnWait caused it, and frees it. True for none.
bool Succeeded(resident_error* error);

// A resident_wait_callback, whose context is a Python function. None stands for no callback.
resident_wait_callback OnWait(PyObject* function);

PyObject* Allocate(PyObject* module, PyObject* arguments);
PyObject* Write(PyObject* module, PyObject* arguments);
PyObject* ReportProgress(PyObject* module, PyObject* arguments);
PyObject* Seal(PyObject* module, PyObject* arguments);
PyObject* Check(PyObject* module, PyObject* lease);
PyObject* Arrived(PyObject* module, PyObject* lease);
PyObject* Await(PyObject* module, PyObject* arguments);
PyObject* AwaitOnStream(PyObject* module, PyObject* arguments);
PyObject* Rows(PyObject* module, PyObject* arguments);
PyObject* ToDlpack(PyObject* module, PyObject* arguments);
PyObject* LogFileOpens(PyObject* module, PyObject* is_wanted);

// Runs a call of the C API without the GIL. False if it has raised.
bool Call(const auto& call) {
  resident_error* error = nullptr;
  {
    const WithoutGil unlocked;
    error = call();
  }
  return Succeeded(error);
}

}  // namespace resident::python
