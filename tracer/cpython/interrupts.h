#pragma once

#include <Python.h>

namespace framejit {

// Forgets the error of a call that the program did not make, or will make again. Even `str` and
// `repr` run signal handlers, and Ctrl-C must not be lost with it.
inline void dismiss_error() {
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) PyErr_SetInterrupt();
  PyErr_Clear();
}

}  // namespace framejit
