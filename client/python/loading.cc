// The loader role. The arguments are tuples, so what they point to cannot change without the GIL.
#include <vector>

#include "client/python/native.h"

namespace resident::python {
namespace {

bool ReadIntegers(PyObject* tuple, std::vector<int64_t>& values) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i) {
    values.push_back(PyLong_AsLongLong(PyTuple_GetItem(tuple, i)));
  }
  return !PyErr_Occurred();
}

}  // namespace

PyObject* Allocate(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  PyObject* given = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&O!", ToDataset, &dataset, &PyTuple_Type, &given))
    return nullptr;
  std::vector<resident_tensor> tensors(PyTuple_Size(given), {sizeof(resident_tensor)});
  std::vector<std::vector<int64_t>> numbers(tensors.size());  // A shape, and then any strides.
  for (size_t i = 0; i < tensors.size(); ++i) {
    resident_tensor& tensor = tensors[i];
    PyObject* shape = nullptr;
    PyObject* strides = nullptr;
    if (!PyArg_ParseTuple(PyTuple_GetItem(given, i), "ssOO", &tensor.name, &tensor.dtype, &shape,
                          &strides) ||
        !ReadIntegers(shape, numbers[i]) || !ReadIntegers(strides, numbers[i])) {
      return nullptr;
    }
    tensor.rank = PyTuple_Size(shape);
    tensor.shape = numbers[i].data();
    if (numbers[i].size() == 2 * tensor.rank) tensor.strides = tensor.shape + tensor.rank;
  }
  return NoneIf(Call([&] { return resident_allocate(dataset, tensors.data(), tensors.size()); }));
}

PyObject* Write(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  Py_ssize_t index = 0;
  uint64_t start = 0;
  uint64_t address = 0;
  uint64_t size = 0;
  if (!PyArg_ParseTuple(arguments, "O&nKKK", ToDataset, &dataset, &index, &start, &address,
                        &size)) {
    return nullptr;
  }
  const resident_tensor* tensor = resident_get_tensor(dataset, index);
  if (!tensor) return PyErr_Format(PyExc_IndexError, "the lease has no tensor %zd", index);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how frameworks give their pointers.
  const auto* bytes = reinterpret_cast<const void*>(address);
  return NoneIf(Call([&] { return resident_write(dataset, tensor->offset + start, bytes, size); }));
}

PyObject* ReportProgress(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  uint64_t bytes = 0;
  return NoneIf(PyArg_ParseTuple(arguments, "O&K", ToDataset, &dataset, &bytes) &&
                Call([&] { return resident_report_progress(dataset, bytes); }));
}

PyObject* Seal(PyObject* /*module*/, PyObject* arguments) {
  resident_dataset* dataset = nullptr;
  PyObject* given = nullptr;
  PyObject* on_wait = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&O!O", ToDataset, &dataset, &PyTuple_Type, &given, &on_wait)) {
    return nullptr;
  }
  std::vector<resident_metadata> entries(PyTuple_Size(given), {sizeof(resident_metadata)});
  for (size_t i = 0; i < entries.size(); ++i) {
    resident_metadata& entry = entries[i];
    if (!PyArg_ParseTuple(PyTuple_GetItem(given, i), "s#s#", &entry.key, &entry.key_size,
                          &entry.value, &entry.value_size)) {
      return nullptr;
    }
  }
  const resident_seal_options options{.struct_size = sizeof options,
                                      .metadata = entries.data(),
                                      .metadata_count = entries.size(),
                                      .on_wait = OnWait(on_wait),
                                      .context = on_wait};
  return NoneIf(Call([&] { return resident_seal(dataset, &options); }));
}

}  // namespace resident::python
