// Early and paged datasets. A tensor is given by its index, where -1 stands for all of them.
#include <bit>

#include "client/python/native.h"

namespace resident::python {
namespace {

uint64_t MilestoneAt(const resident_dataset* dataset, Py_ssize_t index) {
  return resident_get_milestone(dataset, resident_get_tensor(dataset, index));
}

}  // namespace

bool Streaming::Read(PyObject* given) {
  if (given == Py_None) return true;
  int paged = 0;
  PyObject* names = nullptr;
  if (!PyArg_ParseTuple(given, "pO!KK", &paged, &PyTuple_Type, &names, &options.cache_bytes,
                        &options.wait_timeout_ms)) {
    return false;
  }
  for (Py_ssize_t i = 0; i < PyTuple_Size(names); ++i) {
    if (!first.emplace_back(PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, i), nullptr)))
      return false;
  }
  options.first = first.data();
  options.first_count = first.size();
  acquire = paged ? resident_acquire_paged : resident_acquire_early;
  return true;
}

PyObject* Check(PyObject* /*module*/, PyObject* lease) {
  resident_dataset* dataset = DatasetOf(lease);
  return NoneIf(dataset && Succeeded(resident_check(dataset)));
}

PyObject* Arrived(PyObject* /*module*/, PyObject* lease) {
  const resident_dataset* dataset = DatasetOf(lease);
  return dataset ? PyLong_FromUnsignedLongLong(resident_get_arrived(dataset)) : nullptr;
}

PyObject* Await(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  Py_ssize_t index = 0;
  PyObject* on_wait = nullptr;
  resident_call_options options{.struct_size = sizeof options};
  if (!PyArg_ParseTuple(arguments, "O&nKO", ToDataset, &dataset, &index, &options.timeout_ms,
                        &on_wait)) {
    return nullptr;
  }
  options.on_wait = OnWait(on_wait);
  options.context = on_wait;
  return NoneIf(
      Call([&] { return resident_await(dataset, MilestoneAt(dataset, index), &options); }));
}

PyObject* AwaitOnStream(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  Py_ssize_t index = 0;
  uint64_t stream = 0;
  return NoneIf(PyArg_ParseTuple(arguments, "O&nK", ToDataset, &dataset, &index, &stream) &&
                Call([&] {
                  return resident_await_on_stream(dataset, MilestoneAt(dataset, index),
                                                  std::bit_cast<void*>(stream));
                }));
}

PyObject* Rows(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  Py_ssize_t index = 0;
  uint64_t ids = 0;
  PyObject* target = nullptr;
  uint64_t stream = 0;
  int checked = 0;
  resident_rows rows{.struct_size = sizeof rows};
  if (!PyArg_ParseTuple(arguments, "O&nKKKOKp", ToDataset, &dataset, &index, &ids, &rows.id_size,
                        &rows.count, &target, &stream, &checked)) {
    return nullptr;
  }
  rows.tensor = resident_get_tensor(dataset, index);
  rows.ids = std::bit_cast<const void*>(ids);
  const bool gathers = target != Py_None;
  void* to = gathers ? PyLong_AsVoidPtr(target) : nullptr;
  const auto gather = checked ? resident_gather_checked : resident_gather;
  return NoneIf(!PyErr_Occurred() && Call([&] {
    return gathers ? gather(dataset, &rows, to, std::bit_cast<void*>(stream))
                   : resident_prefetch_rows(dataset, &rows, std::bit_cast<void*>(stream));
  }));
}

}  // namespace resident::python
