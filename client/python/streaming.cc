// The functions for early and paged datasets. A tensor index of -1 means the whole dataset.
#include <bit>

#include "client/python/native.h"

namespace resident::python {
namespace {

uint64_t MilestoneAt(const resident_dataset* dataset, Py_ssize_t index) {
  return resident_get_milestone(dataset, resident_get_tensor(dataset, index));
}

}  // namespace

PyObject* Check(PyObject* /*module*/, PyObject* handle) {
  resident_dataset* dataset = DatasetOf(handle);
  return NoneIf(dataset && Succeeded(resident_check(dataset)));
}

PyObject* Arrived(PyObject* /*module*/, PyObject* handle) {
  const resident_dataset* dataset = DatasetOf(handle);
  return dataset ? PyLong_FromUnsignedLongLong(resident_get_arrived(dataset)) : nullptr;
}

PyObject* Await(Arguments& arguments) {
  const auto index = arguments.Get<Py_ssize_t>("index");
  resident_call_options options{.struct_size = sizeof options};
  arguments.Read("timeout_ms", options.timeout_ms);
  ReadOnWait(arguments, options);
  resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  const uint64_t milestone = MilestoneAt(dataset, index);
  return NoneIf(Call([&] { return resident_await(dataset, milestone, &options); }));
}

PyObject* AwaitOnStream(Arguments& arguments) {
  const auto index = arguments.Get<Py_ssize_t>("index");
  auto* stream = std::bit_cast<void*>(arguments.Get<uintptr_t>("stream"));
  resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  const uint64_t milestone = MilestoneAt(dataset, index);
  return NoneIf(Call([&] { return resident_await_on_stream(dataset, milestone, stream); }));
}

PyObject* Rows(Arguments& arguments) {
  const auto index = arguments.Get<Py_ssize_t>("index");
  resident_rows rows{.struct_size = sizeof rows};
  rows.ids = std::bit_cast<const void*>(arguments.Get<uintptr_t>("ids"));
  arguments.Read("id_size", rows.id_size);
  arguments.Read("count", rows.count);
  const auto to = arguments.Get<std::optional<uintptr_t>>("to");
  auto* stream = std::bit_cast<void*>(arguments.Get<uintptr_t>("stream"));
  const auto gather = arguments.Get<bool>("checked") ? resident_gather_checked : resident_gather;
  resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  rows.tensor = resident_get_tensor(dataset, index);
  return NoneIf(Call([&] {
    return to ? gather(dataset, &rows, std::bit_cast<void*>(*to), stream)
              : resident_prefetch_rows(dataset, &rows, stream);
  }));
}

}  // namespace resident::python
