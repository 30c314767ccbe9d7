// DLPack tensors that hold a reference to their lease, which is a Lease of _lease.py.
#include <dlpack/dlpack.h>

#include <new>
#include <span>
#include <type_traits>
#include <vector>

#include "client/python/native.h"

namespace resident::python {
namespace {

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
  std::vector<int64_t> packed;  // The shape and then the strides of a tensor that goes as bytes.
};

template <typename Managed>
PyObject* NewCapsule(PyObject* lease, const resident_tensor& tensor, DLDevice device,
                     DLDataType type, std::span<const int64_t> packed) try {
  auto* exported = new Export<Managed>{.lease = lease, .packed = {packed.begin(), packed.end()}};
  Py_INCREF(lease);
  const size_t rank = packed.empty() ? tensor.rank : packed.size() / 2;
  Managed& managed = exported->managed;
  managed.manager_ctx = exported;
  managed.deleter = Export<Managed>::Delete;
  managed.dl_tensor = {
      .data = const_cast<void*>(tensor.data),
      .device = device,
      .ndim = static_cast<int32_t>(rank),
      .dtype = type,
      .shape = packed.empty() ? const_cast<int64_t*>(tensor.shape) : exported->packed.data(),
      .strides = packed.empty() ? const_cast<int64_t*>(tensor.strides) : &exported->packed[rank]};
  if constexpr (kVersioned<Managed>) {
    managed.version = {.major = 1, .minor = 1};
    managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  }
  PyObject* capsule =
      PyCapsule_New(&managed, kCapsule<Managed>, Export<Managed>::DeleteIfUnconsumed);
  if (!capsule) Export<Managed>::Delete(&managed);
  return capsule;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

}  // namespace

PyObject* ToDlpack(PyObject* /*module*/, PyObject* arguments) {
  PyObject* lease = nullptr;
  resident_dataset* dataset = nullptr;
  Py_ssize_t index = 0;
  DLDataType type{.lanes = 1};
  const char* bytes = nullptr;
  Py_ssize_t size = 0;
  int versioned = 0;
  if (!PyArg_ParseTuple(arguments, "OO&nbby#p", &lease, ToDataset, &dataset, &index, &type.code,
                        &type.bits, &bytes, &size, &versioned)) {
    return nullptr;
  }
  const std::span packed(reinterpret_cast<const int64_t*>(bytes), size / sizeof(int64_t));
  const resident_tensor* tensor = resident_get_tensor(dataset, index);
  if (!tensor) return PyErr_Format(PyExc_IndexError, "the lease has no tensor %zd", index);
  const int ordinal = resident_get_info(dataset)->ordinal;
  const DLDevice device = ordinal < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, ordinal};
  return versioned ? NewCapsule<DLManagedTensorVersioned>(lease, *tensor, device, type, packed)
                   : NewCapsule<DLManagedTensor>(lease, *tensor, device, type, packed);
}

}  // namespace resident::python
