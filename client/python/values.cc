#include "client/python/values.h"

namespace resident::python {

bool Arguments::Finish() const {
  if (!ok_) return false;
  if (!dict_ || PyDict_Size(dict_) == read_count_) return true;
  PyErr_SetString(PyExc_TypeError, "got an unexpected keyword argument");
  return false;
}

PyObject* Arguments::Find(const char* name) {
  if (!ok_) return nullptr;
  ++read_count_;
  PyObject* object = dict_ ? PyDict_GetItemString(dict_, name) : nullptr;
  return object ? object : PyErr_Format(PyExc_TypeError, "missing keyword argument '%s'", name);
}

bool Arguments::Convert(const char* /*name*/, PyObject* object, PyObject*& value) {
  value = object;
  return true;
}

bool Arguments::Convert(const char* /*name*/, PyObject* object, bool& value) {
  const int truth = PyObject_IsTrue(object);
  value = truth > 0;
  return truth >= 0;
}

bool Arguments::Convert(const char* name, PyObject* object, int64_t& value) {
  if (!PyIndex_Check(object)) return RaiseWrongType(name, "an integer", object);
  int overflow = 0;
  value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow ? RaiseOutOfRange(name, object) : !PyErr_Occurred();
}

bool Arguments::Convert(const char* name, PyObject* object, uint64_t& value) {
  if (!PyIndex_Check(object)) return RaiseWrongType(name, "an integer", object);
  const Reference number(PyNumber_Index(object));
  if (!number) return false;
  value = PyLong_AsUnsignedLongLong(number.get());
  return !PyErr_Occurred() || RaiseOutOfRange(name, object);
}

bool Arguments::Convert(const char* name, PyObject* object, std::string_view& value) {
  if (!PyUnicode_Check(object)) return RaiseWrongType(name, "a str", object);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  if (text) value = std::string_view(text, size);
  return text != nullptr;
}

bool Arguments::Convert(const char* name, PyObject* object, const char*& value) {
  std::string_view text;
  if (!Convert(name, object, text)) return false;
  value = text.data();  // Python ends it with a NUL.
  return !text.contains('\0') || RaiseEmbeddedNul(name);
}

bool Arguments::Convert(const char* name, PyObject* object, Bytes& value) {
  if (!PyBytes_Check(object)) return RaiseWrongType(name, "bytes", object);
  value.data = PyBytes_AsString(object);
  const std::string_view all(value.data, PyBytes_Size(object));
  return !all.contains('\0') || RaiseEmbeddedNul(name);
}

bool Arguments::RaiseWrongType(const char* name, const char* expected, PyObject* object) {
  PyErr_Format(PyExc_TypeError, "%s must be %s, not %R", name, expected, Py_TYPE(object));
  return false;
}

bool Arguments::RaiseOutOfRange(const char* name, PyObject* object) {
  PyErr_Clear();
  PyErr_Format(PyExc_OverflowError, "%s is out of range: %R", name, object);
  return false;
}

bool Arguments::RaiseEmbeddedNul(const char* name) {
  PyErr_Format(PyExc_ValueError, "%s has an embedded null character", name);
  return false;
}

Reference ToPython(std::string_view text) {
  if (PyErr_Occurred()) return nullptr;
  return Reference(PyUnicode_FromStringAndSize(text.data(), static_cast<Py_ssize_t>(text.size())));
}

Reference DictOf(std::initializer_list<std::pair<const char*, Reference>> entries) {
  if (PyErr_Occurred()) return nullptr;
  Reference dict(PyDict_New());
  for (const auto& [key, value] : entries) {
    if (!dict || PyDict_SetItemString(dict.get(), key, value.get()) != 0) return nullptr;
  }
  return dict;
}

Reference NamedTupleOf(PyTypeObject* type, std::initializer_list<Reference> fields) {
  if (PyErr_Occurred()) return nullptr;
  Reference tuple(PyStructSequence_New(type));
  if (!tuple) return nullptr;
  for (Py_ssize_t i = 0; const Reference& field : fields) {
    PyStructSequence_SetItem(tuple.get(), i++, Py_NewRef(field.get()));
  }
  return tuple;
}

}  // namespace resident::python
