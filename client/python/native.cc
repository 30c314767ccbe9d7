// resident._native: the C API and DLPack for Python 3.10 and later. _native.pyi gives the types.
//
// It is an extension rather than ctypes because frameworks call a DLPack deleter from their own
// threads, and while an exception is on its way.
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlpack/dlpack.h>

#include <array>
#include <memory>
#include <new>
#include <type_traits>

#include "resident.h"

namespace {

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

// ---- Leases: capsules that release their dataset when the last reference goes ----

constexpr const char* kLease = "resident.lease";

resident_dataset* DatasetOf(PyObject* lease) {
  return static_cast<resident_dataset*>(PyCapsule_GetPointer(lease, kLease));
}

void ReleaseLease(PyObject* lease) {
  resident_dataset* dataset = DatasetOf(lease);
  const WithoutGil unlocked;
  resident_release(&dataset);
}

PyObject* Acquire(PyObject* /*module*/, PyObject* arguments) {
  const char* socket = nullptr;
  const char* source = nullptr;
  resident_acquire_options options{.struct_size = sizeof options};
  if (!PyArg_ParseTuple(arguments, "yyyiiKK", &socket, &source, &options.device, &options.format,
                        &options.handle_kind, &options.version, &options.timeout_ms)) {
    return nullptr;
  }
  resident_dataset* dataset = nullptr;
  std::unique_ptr<resident_error, void (*)(resident_error*)> error(nullptr, resident_error_free);
  {
    const WithoutGil unlocked;
    resident_client* client = nullptr;
    error.reset(resident_connect(socket, &client));
    if (!error) error.reset(resident_acquire(client, source, &options, &dataset));
    resident_disconnect(&client);
  }
  if (error) {
    return Py_BuildValue("iss", resident_error_code(error.get()),
                         resident_error_reason(error.get()), resident_error_message(error.get()));
  }
  PyObject* lease = PyCapsule_New(dataset, kLease, ReleaseLease);
  if (!lease) resident_release(&dataset);
  return lease;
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
  return Py_BuildValue("sKiKNN", info.name, info.version, info.ordinal, info.size,
                       TupleOf(info.tensor_count, tensor_at),
                       TupleOf(info.metadata_count, entry_at));
}

// ---- DLPack: tensors that hold a reference to their lease ----

template <typename Managed>
constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;

template <typename Managed>
constexpr const char* kCapsule = kVersioned<Managed> ? "dltensor_versioned" : "dltensor";

template <typename Managed>
struct Export {
  static void Delete(Managed* managed) {
    const std::unique_ptr<Export> self(static_cast<Export*>(managed->manager_ctx));
    if (!Py_IsInitialized()) return;  // The process is exiting, which ends the lease.
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(self->lease);
    PyGILState_Release(gil);
  }

  // A consumer renames the capsule, and calls the deleter itself.
  static void DeleteIfUnconsumed(PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kCapsule<Managed>)) return;
    Delete(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsule<Managed>)));
  }

  Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set before use.
  PyObject* lease = nullptr;
  std::array<int64_t, 2> packed{};  // The shape and stride of a tensor that is exported as bytes.
};

template <typename Managed>
PyObject* NewCapsule(PyObject* lease, const resident_tensor& tensor, DLDevice device,
                     DLDataType type, bool packed) {
  auto* exported = new (std::nothrow) Export<Managed>{.lease = lease};
  if (!exported) return PyErr_NoMemory();
  Py_INCREF(lease);
  exported->packed = {static_cast<int64_t>(tensor.size), 1};
  Managed& managed = exported->managed;
  managed.manager_ctx = exported;
  managed.deleter = Export<Managed>::Delete;
  managed.dl_tensor = {
      .data = const_cast<void*>(tensor.data),
      .device = device,
      .ndim = packed ? 1 : static_cast<int32_t>(tensor.rank),
      .dtype = type,
      .shape = packed ? exported->packed.data() : const_cast<int64_t*>(tensor.shape),
      .strides = packed ? &exported->packed[1] : const_cast<int64_t*>(tensor.strides)};
  if constexpr (kVersioned<Managed>) {
    managed.version = {.major = 1, .minor = 1};
    managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  }
  PyObject* capsule =
      PyCapsule_New(&managed, kCapsule<Managed>, Export<Managed>::DeleteIfUnconsumed);
  if (!capsule) Export<Managed>::Delete(&managed);
  return capsule;
}

PyObject* ToDlpack(PyObject* /*module*/, PyObject* arguments) {
  PyObject* lease = nullptr;
  Py_ssize_t index = 0;
  DLDataType type{.lanes = 1};
  int packed = 0;
  int versioned = 0;
  if (!PyArg_ParseTuple(arguments, "Onbbpp", &lease, &index, &type.code, &type.bits, &packed,
                        &versioned)) {
    return nullptr;
  }
  const resident_dataset* dataset = DatasetOf(lease);
  const resident_tensor* tensor = resident_get_tensor(dataset, index);
  if (!tensor) return PyErr_Format(PyExc_IndexError, "the lease has no tensor %zd", index);
  const int ordinal = resident_get_info(dataset)->ordinal;
  const DLDevice device = ordinal < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, ordinal};
  return versioned ? NewCapsule<DLManagedTensorVersioned>(lease, *tensor, device, type, packed)
                   : NewCapsule<DLManagedTensor>(lease, *tensor, device, type, packed);
}

PyObject* LibraryRelease(PyObject* /*module*/, PyObject* /*none*/) {
  return PyUnicode_FromString(resident_library_release());
}

std::array<PyMethodDef, 5> methods = {{{"acquire", Acquire, METH_VARARGS},
                                       {"describe", Describe, METH_O},
                                       {"to_dlpack", ToDlpack, METH_VARARGS},
                                       {"library_release", LibraryRelease, METH_NOARGS}}};

PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "resident._native", .m_methods = methods.data()};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python derives it from the module's name.
PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&definition); }
