// resident._native: the C API and DLPack for Python 3.10 and later. _native.pyi gives the types.
//
// It is an extension rather than ctypes because frameworks call a DLPack deleter from their own
// threads, even while an exception is propagating.
#include "client/python/native.h"

#include <array>
#include <bit>
#include <new>

#include "common/format.h"
#include "common/text.h"

namespace resident::python {
namespace {

// A handle is a capsule with this name. It releases its dataset when its last reference is dropped.
constexpr const char* kLease = "resident.lease";

// The named tuple TensorInfo. DescribeTensor fills the fields in this order.
std::array<PyStructSequence_Field, 7> tensor_fields = {
    {{"name"}, {"dtype"}, {"shape"}, {"strides"}, {"address"}, {"nbytes"}}};
PyStructSequence_Desc tensor_description = {.name = "resident._native.TensorInfo",
                                            .doc = "One tensor of a dataset.",
                                            .fields = tensor_fields.data(),
                                            .n_in_sequence = tensor_fields.size() - 1};
PyTypeObject* tensor_type = nullptr;

Reference DescribeTensor(const resident_tensor& tensor) {
  const auto by_axis = [&](const int64_t* values) {
    return TupleOf(tensor.rank, [values](size_t axis) { return ToPython(values[axis]); });
  };
  return NamedTupleOf(tensor_type,
                      {ToPython(tensor.name), ToPython(tensor.dtype), by_axis(tensor.shape),
                       by_axis(tensor.strides), ToPython(std::bit_cast<uintptr_t>(tensor.data)),
                       ToPython(tensor.size)});
}

Reference DescribeMetadata(const resident_dataset* dataset) {
  if (PyErr_Occurred()) return nullptr;
  Reference metadata(PyDict_New());
  for (size_t i = 0; metadata && i < resident_get_info(dataset)->metadata_count; ++i) {
    const resident_metadata& entry = *resident_get_metadata(dataset, i);
    const Reference key = ToPython({entry.key, entry.key_size});
    const Reference value = ToPython({entry.value, entry.value_size});
    if (!value || PyDict_SetItem(metadata.get(), key.get(), value.get()) != 0) return nullptr;
  }
  return metadata;
}

void Release(resident_dataset* dataset) {
  const WithoutGil unlocked;
  resident_release(&dataset);
}

bool CallServer(Bytes socket, const auto& call) {
  return Call([&] {
    resident_client* client = nullptr;
    resident_error* error = resident_connect(socket.data, &client);
    if (!error) error = call(client);
    resident_disconnect(&client);
    return error;
  });
}

PyObject* Acquire(Arguments& arguments) {
  const auto socket = arguments.Get<Bytes>("socket");
  const char* source = arguments.Get<Bytes>("source").data;

  resident_acquire_options options{.struct_size = sizeof options};
  options.device = arguments.Get<Bytes>("device").data;
  options.key = arguments.Get<std::optional<const char*>>("key").value_or(nullptr);
  arguments.Read("handle_kind", options.handle_kind);
  arguments.Read("version", options.version);
  arguments.Read("flags", options.flags);
  arguments.Read("timeout_ms", options.timeout_ms);
  arguments.Read("priority", options.priority);
  arguments.Read("deadline_ms", options.deadline_ms);
  arguments.Read("private_bytes", options.private_bytes);
  arguments.Read("gpu_bytes", options.gpu_bytes);
  arguments.Read("format", options.format);
  arguments.Read("dtype", options.dtype);
  arguments.Read("offset", options.offset);
  const auto shape = arguments.Get<std::vector<int64_t>>("shape");
  options.shape = shape.data();
  options.rank = shape.size();
  ReadOnWait(arguments, options);

  const bool early = arguments.Get<bool>("early");
  const bool paged = arguments.Get<bool>("paged");
  resident_streaming_options streaming{.struct_size = sizeof streaming};
  arguments.Read("cache_bytes", streaming.cache_bytes);
  arguments.Read("wait_timeout_ms", streaming.wait_timeout_ms);
  streaming.may_spill = arguments.Get<bool>("may_spill");
  const auto first = arguments.Get<std::vector<const char*>>("first");
  streaming.first = first.data();
  streaming.first_count = first.size();
  if (!arguments.Finish()) return nullptr;

  resident_dataset* dataset = nullptr;
  const auto acquire = [&](resident_client* client) {
    if (paged) return resident_acquire_paged(client, source, &options, &streaming, &dataset);
    if (early) return resident_acquire_early(client, source, &options, &streaming, &dataset);
    return resident_acquire(client, source, &options, &dataset);
  };
  if (!CallServer(socket, acquire)) return nullptr;
  PyObject* handle =
      PyCapsule_New(dataset, kLease, [](PyObject* last) { Release(DatasetOf(last)); });
  if (!handle) Release(dataset);
  return handle;
}

PyObject* Abandon(PyObject* /*module*/, PyObject* handle) {
  resident_dataset* dataset = DatasetOf(handle);
  if (!dataset) return nullptr;
  PyCapsule_SetDestructor(handle, nullptr);
  PyCapsule_SetName(handle, "resident.abandoned");
  Release(dataset);
  Py_RETURN_NONE;
}

PyObject* Suspend(PyObject* /*module*/, PyObject* handle) {
  resident_dataset* dataset = DatasetOf(handle);
  return NoneIf(dataset && Call([&] { return resident_suspend(dataset); }));
}

PyObject* Resume(Arguments& arguments) {
  resident_resume_options options{.struct_size = sizeof options};
  arguments.Read("priority", options.priority);
  arguments.Read("deadline_ms", options.deadline_ms);
  arguments.Read("private_bytes", options.private_bytes);
  arguments.Read("timeout_ms", options.timeout_ms);
  ReadOnWait(arguments, options);
  resident_dataset* dataset = FinishWithDataset(arguments);
  return NoneIf(dataset && Call([&] { return resident_resume(dataset, &options); }));
}

PyObject* Describe(PyObject* /*module*/, PyObject* handle) {
  const resident_dataset* dataset = DatasetOf(handle);
  if (!dataset) return nullptr;
  const auto tensor_at = [dataset](size_t index) {
    return DescribeTensor(*resident_get_tensor(dataset, index));
  };
  const resident_dataset_info& info = *resident_get_info(dataset);
  return DictOf({
                    {"name", ToPython(info.name)},
                    {"version", ToPython(info.version)},
                    {"device", ToPython(info.device)},
                    {"ordinal", ToPython(info.ordinal)},
                    {"handle_kind", ToPython(info.handle_kind)},
                    {"role", ToPython(info.role)},
                    {"nbytes", ToPython(info.size)},
                    {"dropped_durable_copy", ToPython(info.dropped_durable_copy)},
                    {"tensors", TupleOf(info.tensor_count, tensor_at)},
                    {"metadata", DescribeMetadata(dataset)},
                })
      .release();
}

PyObject* Watch(Arguments& arguments) {
  const auto socket = arguments.Get<Bytes>("socket");
  const auto* name = arguments.Get<const char*>("name");
  const auto version = arguments.Get<uint64_t>("version");
  resident_call_options options{.struct_size = sizeof options};
  arguments.Read("timeout_ms", options.timeout_ms);
  ReadOnWait(arguments, options);
  if (!arguments.Finish()) return nullptr;
  resident_summary summary{.struct_size = sizeof summary};
  const auto watch = [&](resident_client* client) {
    return resident_watch(client, name, version, &options, &summary);
  };
  return CallServer(socket, watch) ? PyLong_FromUnsignedLongLong(summary.version) : nullptr;
}

PyObject* CurrentVersion(Arguments& arguments) {
  const auto socket = arguments.Get<Bytes>("socket");
  const auto* name = arguments.Get<const char*>("name");
  if (!arguments.Finish()) return nullptr;
  resident_summary summary{.struct_size = sizeof summary};
  const auto summarize = [&](resident_client* client) {
    return resident_summarize(client, name, nullptr, &summary);
  };
  return CallServer(socket, summarize) ? PyLong_FromUnsignedLongLong(summary.version) : nullptr;
}

PyObject* Unregister(Arguments& arguments) {
  const auto socket = arguments.Get<Bytes>("socket");
  const auto* name = arguments.Get<const char*>("name");
  if (!arguments.Finish()) return nullptr;
  const auto remove = [&](resident_client* client) {
    return resident_unregister(client, name, nullptr);
  };
  if (!CallServer(socket, remove)) return nullptr;
  Py_RETURN_NONE;
}

PyObject* Reclaim(Arguments& arguments) {
  const auto socket = arguments.Get<Bytes>("socket");
  const auto bytes = arguments.Get<uint64_t>("nbytes");
  resident_reclaim_options options{.struct_size = sizeof options};
  options.device = arguments.Get<Bytes>("device").data;
  options.promise = arguments.Get<bool>("promise");
  arguments.Read("priority", options.priority);
  arguments.Read("deadline_ms", options.deadline_ms);
  ReadOnWait(arguments, options);
  if (!arguments.Finish()) return nullptr;
  uint64_t freed = 0;
  const auto reclaim = [&](resident_client* client) {
    return resident_reclaim(client, bytes, &options, &freed);
  };
  return CallServer(socket, reclaim) ? PyLong_FromUnsignedLongLong(freed) : nullptr;
}

PyObject* LibraryRelease(PyObject* /*module*/, PyObject* /*none*/) {
  return PyUnicode_FromString(resident_library_release());
}

PyObject* NoticeOfRawBytes(PyObject* /*module*/, PyObject* location) try {
  const char* text = PyBytes_AsString(location);
  return text ? ToPython(RawBytesNotice(text)).release() : nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

PyObject* MakePrintable(PyObject* /*module*/, PyObject* bytes) try {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0) return nullptr;
  return ToPython(Printable(std::string_view(data, size), SIZE_MAX)).release();
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

// Defines a function that takes only keyword arguments.
template <PyObject* (*kFunction)(Arguments&)>
PyMethodDef WithKeywords(const char* name) {
  const PyCFunctionWithKeywords entry = [](PyObject* /*module*/, PyObject* positional,
                                           PyObject* keywords) -> PyObject* {
    if (PyTuple_Size(positional) > 0) {
      return PyErr_Format(PyExc_TypeError, "this function takes only keyword arguments");
    }
    try {
      Arguments arguments(keywords);
      return kFunction(arguments);
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
  };
  // Python casts the function back to the type that the flags imply.
  const auto generic = reinterpret_cast<void (*)()>(entry);
  return {name, reinterpret_cast<PyCFunction>(generic), METH_VARARGS | METH_KEYWORDS};
}

auto methods = std::to_array<PyMethodDef>({
    {"abandon", Abandon, METH_O},
    WithKeywords<Acquire>("acquire"),
    WithKeywords<Allocate>("allocate"),
    {"arrived", Arrived, METH_O},
    WithKeywords<AwaitOnStream>("await_on_stream"),
    {"check", Check, METH_O},
    WithKeywords<Compare>("compare"),
    WithKeywords<CurrentVersion>("current_version"),
    {"describe", Describe, METH_O},
    {"library_release", LibraryRelease, METH_NOARGS},
    {"log_file_opens", LogFileOpens, METH_O},
    {"printable", MakePrintable, METH_O},
    {"raw_bytes_notice", NoticeOfRawBytes, METH_O},
    WithKeywords<Reclaim>("reclaim"),
    WithKeywords<ReportProgress>("report_progress"),
    WithKeywords<Resume>("resume"),
    WithKeywords<Rows>("rows"),
    WithKeywords<Seal>("seal"),
    {"suspend", Suspend, METH_O},
    WithKeywords<ToDlpack>("to_dlpack"),
    WithKeywords<Unregister>("unregister"),
    WithKeywords<Await>("wait"),
    WithKeywords<Watch>("watch"),
    WithKeywords<Write>("write"),
    {},
});

PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "resident._native", .m_methods = methods.data()};

PyObject* CreateModule() {
  if (!tensor_type) tensor_type = PyStructSequence_NewType(&tensor_description);
  if (!tensor_type) return nullptr;
  Reference module(PyModule_Create(&definition));
  return module && PyModule_AddType(module.get(), tensor_type) == 0 ? module.release() : nullptr;
}

}  // namespace

resident_dataset* DatasetOf(PyObject* handle) {
  return static_cast<resident_dataset*>(PyCapsule_GetPointer(handle, kLease));
}

bool Succeeded(resident_error* error) {
  if (!error) return true;
  const std::unique_ptr<resident_error, void (*)(resident_error*)> owner(error,
                                                                         resident_error_free);
  if (PyErr_Occurred()) return false;
  const Reference errors(PyImport_ImportModule("resident._errors"));
  const Reference create(errors ? PyObject_GetAttrString(errors.get(), "exception") : nullptr);
  const Reference exception =
      CallPython(create.get(), ToPython(resident_error_code(error)),
                 ToPython(resident_error_reason(error)), ToPython(resident_error_message(error)));
  if (exception) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception.get());
  }
  return false;
}

int CallOnWait(void* function, uint64_t loaded, uint64_t size) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  const bool failed =
      PyErr_Occurred() || PyErr_CheckSignals() != 0 ||
      !CallPython(static_cast<PyObject*>(function), ToPython(loaded), ToPython(size));
  PyGILState_Release(gil);
  return failed;
}

}  // namespace resident::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python derives it from the module's name.
PyMODINIT_FUNC PyInit__native() { return resident::python::CreateModule(); }
