// Even `str` and `repr` run signal handlers, whose errors belong to the program.
#pragma once

#include "tracer/cpython/py_ref.h"

namespace framejit {

// Forgets the error of a call that the program did not make, or will make again, but not Ctrl-C.
inline void dismiss_error() {
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) PyErr_SetInterrupt();
  PyErr_Clear();
}

// The main thread raises it when it next looks for signals between instructions.
inline void raise_later(PyRef error) {
  const auto raise = [](void* pending) {
    PyErr_SetRaisedException(static_cast<PyObject*>(pending));
    return -1;
  };
  if (Py_AddPendingCall(raise, error.get()) == 0) error.release();
}

// For a call without effects, which gives a PyRef. An error that does not come again was a
// handler's.
template <class Call>
PyRef call_past_signals(Call call) {
  if (PyRef result = call()) [[likely]]
    return result;
  if (PyErr_ExceptionMatches(PyExc_MemoryError) != 0) return {};
  PyRef first = take_error();
  PyRef result = call();
  if (PyErr_Occurred() != as_object(Py_TYPE(first.get()))) raise_later(std::move(first));
  return result;
}

}  // namespace framejit
