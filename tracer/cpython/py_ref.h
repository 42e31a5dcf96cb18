#pragma once

#include <Python.h>

#include <exception>
#include <new>
#include <span>
#include <string>
#include <utility>

namespace framejit {

// Thrown with Python's error indicator set.
struct PythonError : std::exception {
  [[nodiscard]] const char* what() const noexcept override { return "a Python call failed"; }
};

// An owned reference, or null.
class PyRef {
 public:
  PyRef() = default;
  PyRef(const PyRef& other) : object_(Py_XNewRef(other.object_)) {}
  PyRef(PyRef&& other) noexcept : object_(other.release()) {}
  PyRef& operator=(PyRef other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~PyRef() { Py_XDECREF(object_); }

  static PyRef steal(PyObject* object) { return PyRef(object); }
  static PyRef borrow(PyObject* object) { return PyRef(Py_XNewRef(object)); }
  // For the result of a call that returns null on error.
  static PyRef check(PyObject* object) {
    if (object == nullptr) throw PythonError();
    return PyRef(object);
  }

  [[nodiscard]] PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit PyRef(PyObject* object) : object_(object) {}
  PyObject* object_ = nullptr;
};

template <class T>
PyObject* as_object(T* pointer) {
  return reinterpret_cast<PyObject*>(pointer);
}

inline PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }

inline PyObject*& field_at(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

inline std::span<PyObject* const> items_of(PyObject* list_or_tuple) {
  return {PySequence_Fast_ITEMS(list_or_tuple), static_cast<size_t>(Py_SIZE(list_or_tuple))};
}

inline PyRef tuple_of(std::span<PyObject* const> items) {
  PyRef tuple = PyRef::check(PyTuple_New(std::ssize(items)));
  for (Py_ssize_t index = 0; index < std::ssize(items); ++index) {
    PyTuple_SET_ITEM(tuple.get(), index, Py_NewRef(items[index]));
  }
  return tuple;
}

inline std::string utf8(PyObject* text) {
  return PyBytes_AS_STRING(
      PyRef::check(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace")).get());
}

// Takes the current exception off the thread.
inline PyRef take_error() { return PyRef::steal(PyErr_GetRaisedException()); }

// Runs C++ for Python: its exceptions become Python's.
template <class Body>
PyObject* guarded(Body body) {
  try {
    return body().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "framejit failed: %s", error.what());
  }
}

}  // namespace framejit
