// The functions of the loader role.
#include <bit>
#include <vector>

#include "client/python/native.h"

namespace resident::python {
namespace {

// One element of the argument `tensors` of `allocate`.
struct TensorSpec {
  bool Read(PyObject* dict) {
    Arguments fields(dict);
    fields.Read("name", name);
    fields.Read("dtype", dtype);
    fields.Read("shape", shape);
    fields.Read("strides", strides);
    return fields.Finish();
  }

  // The result points into this object.
  resident_tensor ToTensor() const {
    return {.struct_size = sizeof(resident_tensor),
            .name = name,
            .dtype = dtype,
            .rank = shape.size(),
            .shape = shape.data(),
            .strides = strides.size() == shape.size() ? strides.data() : nullptr};
  }

  const char* name = nullptr;
  const char* dtype = nullptr;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // Empty for a row-major tensor.
};

}  // namespace

PyObject* Allocate(Arguments& arguments) {
  const auto dicts = arguments.Get<std::vector<PyObject*>>("tensors");
  auto* base_handle = arguments.Get<PyObject*>("base");
  const auto unchanged = arguments.Get<std::vector<const char*>>("unchanged");
  resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  std::vector<TensorSpec> specs(dicts.size());
  std::vector<resident_tensor> tensors(dicts.size());
  for (size_t i = 0; i < dicts.size(); ++i) {
    if (!specs[i].Read(dicts[i])) return nullptr;
    tensors[i] = specs[i].ToTensor();
  }
  if (base_handle == Py_None) {
    return NoneIf(Call([&] { return resident_allocate(dataset, tensors.data(), tensors.size()); }));
  }
  const resident_dataset* base = DatasetOf(base_handle);
  return NoneIf(base && Call([&] {
                  return resident_allocate_changes(dataset, tensors.data(), tensors.size(), base,
                                                   unchanged.data(), unchanged.size());
                }));
}

PyObject* Compare(Arguments& arguments) {
  const auto index = arguments.Get<Py_ssize_t>("index");
  const auto* bytes = std::bit_cast<const void*>(arguments.Get<uintptr_t>("address"));
  const auto size = arguments.Get<uint64_t>("nbytes");
  const resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  const resident_tensor* tensor = resident_get_tensor(dataset, index);
  if (!tensor) return PyErr_Format(PyExc_IndexError, "the lease has no tensor %zd", index);
  int32_t equal = 0;
  const auto compare = [&] {
    return resident_compare(dataset, tensor->offset, bytes, size, &equal);
  };
  return Call(compare) ? PyBool_FromLong(equal) : nullptr;
}

PyObject* Write(Arguments& arguments) {
  const auto index = arguments.Get<Py_ssize_t>("index");
  const auto start = arguments.Get<uint64_t>("start");
  const auto* bytes = std::bit_cast<const void*>(arguments.Get<uintptr_t>("address"));
  const auto size = arguments.Get<uint64_t>("nbytes");
  resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  const resident_tensor* tensor = resident_get_tensor(dataset, index);
  if (!tensor) return PyErr_Format(PyExc_IndexError, "the lease has no tensor %zd", index);
  return NoneIf(Call([&] { return resident_write(dataset, tensor->offset + start, bytes, size); }));
}

PyObject* ReportProgress(Arguments& arguments) {
  const auto bytes = arguments.Get<uint64_t>("nbytes");
  resident_dataset* dataset = FinishWithDataset(arguments);
  return NoneIf(dataset && Call([&] { return resident_report_progress(dataset, bytes); }));
}

// The entries come in tuples of alternating keys and values, so that no other thread can change
// them while the GIL is released.
PyObject* Seal(Arguments& arguments) {
  const auto entries_of = [&](const char* name) {
    const auto texts = arguments.Get<std::vector<std::string_view>>(name);
    std::vector<resident_metadata> entries;
    for (size_t i = 0; i + 1 < texts.size(); i += 2) {
      entries.push_back({sizeof(resident_metadata), texts[i].data(), texts[i].size(),
                         texts[i + 1].data(), texts[i + 1].size()});
    }
    return entries;
  };
  const std::vector<resident_metadata> metadata = entries_of("metadata");
  const std::vector<resident_metadata> labels = entries_of("labels");
  resident_seal_options options{.struct_size = sizeof options,
                                .metadata = metadata.data(),
                                .metadata_count = metadata.size(),
                                .labels = labels.data(),
                                .label_count = labels.size()};
  ReadOnWait(arguments, options);
  resident_dataset* dataset = FinishWithDataset(arguments);
  if (!dataset) return nullptr;
  return NoneIf(Call([&] { return resident_seal(dataset, &options); }));
}

}  // namespace resident::python
