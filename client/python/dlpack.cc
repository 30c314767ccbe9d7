// Exports DLPack tensors. Each holds a reference to its Lease object from _lease.py.
#include <dlpack/dlpack.h>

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

  // A consumer renames the capsule, and later calls the deleter itself.
  static void DeleteIfUnconsumed(PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kCapsule<Managed>)) return;
    Delete(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsule<Managed>)));
  }

  Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set before use.
  PyObject* lease = nullptr;
  // A replacement shape and then strides, for a tensor that is exported as bytes.
  std::vector<int64_t> layout;
};

template <typename Managed>
PyObject* NewCapsule(PyObject* lease, const resident_tensor& tensor, DLDevice device,
                     DLDataType type, std::span<const int64_t> layout) {
  auto* exported = new Export<Managed>{.lease = lease, .layout = {layout.begin(), layout.end()}};
  Py_INCREF(lease);
  const size_t rank = layout.empty() ? tensor.rank : layout.size() / 2;
  Managed& managed = exported->managed;
  managed.manager_ctx = exported;
  managed.deleter = Export<Managed>::Delete;
  managed.dl_tensor = {
      .data = const_cast<void*>(tensor.data),
      .device = device,
      .ndim = static_cast<int32_t>(rank),
      .dtype = type,
      .shape = layout.empty() ? const_cast<int64_t*>(tensor.shape) : exported->layout.data(),
      .strides = layout.empty() ? const_cast<int64_t*>(tensor.strides) : &exported->layout[rank]};
  if constexpr (kVersioned<Managed>) {
    managed.version = {.major = 1, .minor = 1};
    managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  }
  PyObject* capsule =
      PyCapsule_New(&managed, kCapsule<Managed>, Export<Managed>::DeleteIfUnconsumed);
  if (!capsule) Export<Managed>::Delete(&managed);
  return capsule;
}

}  // namespace

PyObject* ToDlpack(Arguments& arguments) {
  auto* lease = arguments.Get<PyObject*>("lease");
  const auto index = arguments.Get<Py_ssize_t>("index");
  DLDataType type{.lanes = 1};
  arguments.Read("code", type.code);
  arguments.Read("bits", type.bits);
  const auto layout = arguments.Get<std::vector<int64_t>>("layout");
  const bool versioned = arguments.Get<bool>("versioned");
  const resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  const resident_tensor* tensor = resident_get_tensor(dataset, index);
  if (!tensor) return PyErr_Format(PyExc_IndexError, "the lease has no tensor %zd", index);
  const int ordinal = resident_get_info(dataset)->ordinal;
  const DLDevice device = ordinal < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, ordinal};
  return versioned ? NewCapsule<DLManagedTensorVersioned>(lease, *tensor, device, type, layout)
                   : NewCapsule<DLManagedTensor>(lease, *tensor, device, type, layout);
}

}  // namespace resident::python
