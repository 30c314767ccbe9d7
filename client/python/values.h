// Converts between Python objects and C++ values. The C++ type selects the conversion.
#pragma once

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace resident::python {

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};

// Owns one reference to an object. It is null, with an exception set, if creating the object
// failed.
using Reference = std::unique_ptr<PyObject, Decref>;

// The contents of a `bytes` object, which has no NUL in it.
struct Bytes {
  const char* data = nullptr;
};

// Reads a function's keyword arguments, or the entries of any dict, by name:
//
//   Arguments arguments(keywords);
//   const auto name = arguments.Get<const char*>("name");
//   const auto version = arguments.Get<uint64_t>("version");
//   if (!arguments.Finish()) return nullptr;
//
// The first argument that is missing or invalid sets an exception, and later reads return zero
// values. Pointers in the results are valid for as long as the dict keeps its values.
class Arguments {
 public:
  explicit Arguments(PyObject* dict) : dict_(dict) {}

  // `T` is an integer, bool, `const char*` or std::string_view (a str), Bytes, PyObject* (any
  // object), std::optional (which also accepts None) or std::vector (a tuple).
  template <typename T>
  T Get(const char* name) {
    T value{};
    Read(name, value);
    return value;
  }

  // Reads an argument into `value`, whose type is one that Get accepts.
  void Read(const char* name, auto& value) {
    PyObject* object = Find(name);
    ok_ = object && Convert(name, object, value);
  }

  // Returns whether every argument was read and was valid. Otherwise an exception is set.
  bool Finish() const;

 private:
  PyObject* Find(const char* name);

  static bool Convert(const char* name, PyObject* object, PyObject*& value);
  static bool Convert(const char* name, PyObject* object, bool& value);
  static bool Convert(const char* name, PyObject* object, int64_t& value);
  static bool Convert(const char* name, PyObject* object, uint64_t& value);
  static bool Convert(const char* name, PyObject* object, std::string_view& value);
  static bool Convert(const char* name, PyObject* object, const char*& value);
  static bool Convert(const char* name, PyObject* object, Bytes& value);

  template <std::integral T>
  static bool Convert(const char* name, PyObject* object, T& value) {
    int64_t wide = 0;
    if (!Convert(name, object, wide)) return false;
    value = static_cast<T>(wide);
    return std::in_range<T>(wide) || RaiseOutOfRange(name, object);
  }

  template <typename T>
  static bool Convert(const char* name, PyObject* object, std::optional<T>& value) {
    return object == Py_None || Convert(name, object, value.emplace());
  }

  template <typename T>
  static bool Convert(const char* name, PyObject* object, std::vector<T>& values) {
    if (!PyTuple_Check(object)) return RaiseWrongType(name, "a tuple", object);
    for (Py_ssize_t i = 0; i < PyTuple_Size(object); ++i) {
      if (!Convert(name, PyTuple_GetItem(object, i), values.emplace_back())) return false;
    }
    return true;
  }

  // Each Raise function sets an exception about the argument `name`, and returns false.
  static bool RaiseWrongType(const char* name, const char* expected, PyObject* object);
  static bool RaiseOutOfRange(const char* name, PyObject* object);
  static bool RaiseEmbeddedNul(const char* name);

  PyObject* dict_;  // Null for a call without keyword arguments.
  Py_ssize_t read_count_ = 0;
  bool ok_ = true;
};

// The functions below create objects. Each returns null if an exception is already set, so that a
// failure propagates through nested calls.

Reference ToPython(std::string_view text);

Reference ToPython(std::integral auto number) {
  if (PyErr_Occurred()) return nullptr;
  return Reference(number > 0 ? PyLong_FromUnsignedLongLong(number) : PyLong_FromLongLong(number));
}

// Returns the tuple of item(0) to item(size - 1). `item` returns a Reference.
Reference TupleOf(size_t size, const auto& item) {
  if (PyErr_Occurred()) return nullptr;
  Reference tuple(PyTuple_New(static_cast<Py_ssize_t>(size)));
  for (size_t i = 0; tuple && i < size; ++i) {
    Reference next = item(i);
    if (!next) return nullptr;
    PyTuple_SetItem(tuple.get(), static_cast<Py_ssize_t>(i), next.release());
  }
  return tuple;
}

Reference DictOf(std::initializer_list<std::pair<const char*, Reference>> entries);

// Returns an instance of `type`, a struct sequence (a named tuple), with `fields` in order.
Reference NamedTupleOf(PyTypeObject* type, std::initializer_list<Reference> fields);

// Returns function(arguments...).
Reference CallPython(PyObject* function, const std::same_as<Reference> auto&... arguments) {
  if (PyErr_Occurred()) return nullptr;
  return Reference(PyObject_CallFunctionObjArgs(function, arguments.get()..., nullptr));
}

}  // namespace resident::python
