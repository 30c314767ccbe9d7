// resident._native: the C API and DLPack for Python 3.10 and later. _native.pyi gives the types.
//
// It is an extension rather than ctypes because frameworks call a DLPack deleter from their own
// threads, and while an exception is on its way.
#include "client/python/native.h"

#include <array>

namespace resident::python {
namespace {

// A lease is a capsule, which releases its dataset when the last reference goes.
constexpr const char* kLease = "resident.lease";

// A tuple of item(0) to item(size - 1).
PyObject* TupleOf(size_t size, const auto& item) {
  Reference tuple(PyTuple_New(static_cast<Py_ssize_t>(size)));
  for (size_t i = 0; tuple && i < size; ++i) {
    PyObject* next = item(i);
    if (!next) return nullptr;
    PyTuple_SetItem(tuple.get(), static_cast<Py_ssize_t>(i), next);
  }
  return tuple.release();
}

void Release(resident_dataset* dataset) {
  const WithoutGil unlocked;
  resident_release(&dataset);
}

bool CallServer(const char* socket, const auto& call) {
  return Call([&] {
    resident_client* client = nullptr;
    resident_error* error = resident_connect(socket, &client);
    if (!error) error = call(client);
    resident_disconnect(&client);
    return error;
  });
}

PyObject* Acquire(PyObject* /*module*/, PyObject* arguments) {
  const char* socket = nullptr;
  const char* source = nullptr;
  PyObject* on_wait = nullptr;
  resident_acquire_options options{.struct_size = sizeof options};
  const char* packed_shape = nullptr;
  Py_ssize_t packed_size = 0;
  PyObject* how = nullptr;
  Streaming streaming;
  if (!PyArg_ParseTuple(arguments, "yyy(isy#K)iKzK(iIK)KOO", &socket, &source, &options.device,
                        &options.format, &options.dtype, &packed_shape, &packed_size,
                        &options.offset, &options.handle_kind, &options.version, &options.key,
                        &options.flags, &options.priority, &options.deadline_ms,
                        &options.private_bytes, &options.timeout_ms, &on_wait, &how) ||
      !streaming.Read(how)) {
    return nullptr;
  }
  options.shape = reinterpret_cast<const int64_t*>(packed_shape);  // A bytes object is aligned.
  options.rank = packed_size / sizeof(int64_t);
  options.on_wait = OnWait(on_wait);
  options.context = on_wait;
  resident_dataset* dataset = nullptr;
  const auto acquire = [&](resident_client* client) {
    if (!streaming.acquire) return resident_acquire(client, source, &options, &dataset);
    return streaming.acquire(client, source, &options, &streaming.options, &dataset);
  };
  if (!CallServer(socket, acquire)) return nullptr;
  PyObject* lease =
      PyCapsule_New(dataset, kLease, [](PyObject* last) { Release(DatasetOf(last)); });
  if (!lease) Release(dataset);
  return lease;
}

PyObject* Abandon(PyObject* /*module*/, PyObject* lease) {
  resident_dataset* dataset = DatasetOf(lease);
  if (!dataset) return nullptr;
  PyCapsule_SetDestructor(lease, nullptr);
  PyCapsule_SetName(lease, "resident.abandoned");
  Release(dataset);
  Py_RETURN_NONE;
}

PyObject* Describe(PyObject* /*module*/, PyObject* lease) {
  const resident_dataset* dataset = DatasetOf(lease);
  if (!dataset) return nullptr;
  const auto tensor_at = [dataset](size_t index) {
    const resident_tensor& tensor = *resident_get_tensor(dataset, index);
    const auto by_axis = [&](const int64_t* values) {
      return TupleOf(tensor.rank, [values](size_t i) { return PyLong_FromLongLong(values[i]); });
    };
    return Py_BuildValue("ssNNKK", tensor.name, tensor.dtype, by_axis(tensor.shape),
                         by_axis(tensor.strides), reinterpret_cast<uintptr_t>(tensor.data),
                         tensor.size);
  };
  const auto entry_at = [dataset](size_t index) {
    const resident_metadata& entry = *resident_get_metadata(dataset, index);
    return Py_BuildValue("s#s#", entry.key, entry.key_size, entry.value, entry.value_size);
  };
  const resident_dataset_info& info = *resident_get_info(dataset);
  return Py_BuildValue(
      "sKsiiiKNN", info.name, info.version, info.device, info.ordinal, info.handle_kind, info.role,
      info.size, TupleOf(info.tensor_count, tensor_at), TupleOf(info.metadata_count, entry_at));
}

PyObject* Watch(PyObject* /*module*/, PyObject* arguments) {
  const char* socket = nullptr;
  const char* name = nullptr;
  uint64_t version = 0;
  PyObject* on_wait = nullptr;
  resident_call_options options{.struct_size = sizeof options};
  if (!PyArg_ParseTuple(arguments, "ysKKO", &socket, &name, &version, &options.timeout_ms,
                        &on_wait)) {
    return nullptr;
  }
  options.on_wait = OnWait(on_wait);
  options.context = on_wait;
  resident_summary summary{.struct_size = sizeof summary};
  const auto watch = [&](resident_client* client) {
    return resident_watch(client, name, version, &options, &summary);
  };
  return CallServer(socket, watch) ? PyLong_FromUnsignedLongLong(summary.version) : nullptr;
}

PyObject* CurrentVersion(PyObject* /*module*/, PyObject* arguments) {
  const char* socket = nullptr;
  const char* name = nullptr;
  if (!PyArg_ParseTuple(arguments, "ys", &socket, &name)) return nullptr;
  resident_summary summary{.struct_size = sizeof summary};
  const auto summarize = [&](resident_client* client) {
    return resident_summarize(client, name, nullptr, &summary);
  };
  return CallServer(socket, summarize) ? PyLong_FromUnsignedLongLong(summary.version) : nullptr;
}

PyObject* Unregister(PyObject* /*module*/, PyObject* arguments) {
  const char* socket = nullptr;
  const char* name = nullptr;
  if (!PyArg_ParseTuple(arguments, "ys", &socket, &name)) return nullptr;
  const auto remove = [&](resident_client* client) {
    return resident_unregister(client, name, nullptr);
  };
  if (!CallServer(socket, remove)) return nullptr;
  Py_RETURN_NONE;
}

PyObject* Reclaim(PyObject* /*module*/, PyObject* arguments) {
  const char* socket = nullptr;
  uint64_t bytes = 0;
  PyObject* on_wait = nullptr;
  resident_reclaim_options options{.struct_size = sizeof options};
  if (!PyArg_ParseTuple(arguments, "yy(iIK)pO", &socket, &options.device, &options.priority,
                        &options.deadline_ms, &bytes, &options.promise, &on_wait)) {
    return nullptr;
  }
  options.on_wait = OnWait(on_wait);
  options.context = on_wait;
  uint64_t freed = 0;
  const auto reclaim = [&](resident_client* client) {
    return resident_reclaim(client, bytes, &options, &freed);
  };
  return CallServer(socket, reclaim) ? PyLong_FromUnsignedLongLong(freed) : nullptr;
}

PyObject* LibraryRelease(PyObject* /*module*/, PyObject* /*none*/) {
  return PyUnicode_FromString(resident_library_release());
}

std::array<PyMethodDef, 20> methods = {{{"abandon", Abandon, METH_O},
                                        {"acquire", Acquire, METH_VARARGS},
                                        {"allocate", Allocate, METH_VARARGS},
                                        {"arrived", Arrived, METH_O},
                                        {"await_on_stream", AwaitOnStream, METH_VARARGS},
                                        {"check", Check, METH_O},
                                        {"current_version", CurrentVersion, METH_VARARGS},
                                        {"describe", Describe, METH_O},
                                        {"library_release", LibraryRelease, METH_NOARGS},
                                        {"log_file_opens", LogFileOpens, METH_O},
                                        {"reclaim", Reclaim, METH_VARARGS},
                                        {"report_progress", ReportProgress, METH_VARARGS},
                                        {"rows", Rows, METH_VARARGS},
                                        {"seal", Seal, METH_VARARGS},
                                        {"to_dlpack", ToDlpack, METH_VARARGS},
                                        {"unregister", Unregister, METH_VARARGS},
                                        {"wait", Await, METH_VARARGS},
                                        {"watch", Watch, METH_VARARGS},
                                        {"write", Write, METH_VARARGS}}};

PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "resident._native", .m_methods = methods.data()};

}  // namespace

resident_dataset* DatasetOf(PyObject* lease) {
  return static_cast<resident_dataset*>(PyCapsule_GetPointer(lease, kLease));
}

bool Succeeded(resident_error* error) {
  if (!error) return true;
  const std::unique_ptr<resident_error, void (*)(resident_error*)> owner(error,
                                                                         resident_error_free);
  if (PyErr_Occurred()) return false;
  if (const Reference errors{PyImport_ImportModule("resident._errors")}) {
    const Reference exception(
        PyObject_CallMethod(errors.get(), "exception", "iss", resident_error_code(error),
                            resident_error_reason(error), resident_error_message(error)));
    if (exception)
      PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception.get());
  }
  return false;
}

resident_wait_callback OnWait(PyObject* function) {
  if (function == Py_None) return nullptr;
  return [](void* context, uint64_t loaded, uint64_t size) -> int {
    const PyGILState_STATE gil = PyGILState_Ensure();
    const bool failed =
        PyErr_Occurred() || PyErr_CheckSignals() != 0 ||
        !Reference(PyObject_CallFunction(static_cast<PyObject*>(context), "KK", loaded, size));
    PyGILState_Release(gil);
    return failed;
  };
}

}  // namespace resident::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python derives it from the module's name.
PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&resident::python::definition); }
