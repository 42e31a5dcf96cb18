// framejit for programs that embed CPython.
//
// This forwards to the Python package, so the host and the Python code that it runs share one hook
// and one set of traces. The interpreter must be initialised; the GIL need not be held.
#pragma once

#include <Python.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace framejit {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

// Returns the error's description, or nothing if there is none.
inline std::string call_with_gil(const char* function) {
  const Object module(PyImport_ImportModule("framejit"), Py_DecRef);
  if (module && Object(PyObject_CallMethod(module.get(), function, nullptr), Py_DecRef)) return {};
  const Object error(PyErr_GetRaisedException(), Py_DecRef);
  const Object message(PyObject_Str(error.get()), Py_DecRef);
  const char* text = message ? PyUnicode_AsUTF8(message.get()) : nullptr;
  PyErr_Clear();
  return std::string(Py_TYPE(error.get())->tp_name) + ": " + (text != nullptr ? text : "");
}

inline void call(const char* function) {
  std::string problem = "Python is not initialised";
  if (Py_IsInitialized() != 0) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    problem = call_with_gil(function);
    PyGILState_Release(gil);
  }
  if (!problem.empty()) throw Error(std::string("framejit::") + function + " failed: " + problem);
}

}  // namespace detail

// From now on, compiles the hot Python functions and modules that do tensor work, in every thread.
// Imports torch. Throws Error if that fails, or if the package is not on `sys.path`.
inline void install() { detail::call("install"); }

// Undoes `install`. Finalising the interpreter does so too.
inline void uninstall() { detail::call("uninstall"); }

}  // namespace framejit
