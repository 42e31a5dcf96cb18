#pragma once

#include <Python.h>

namespace framejit::tracer {

// The functions through which traces build and change objects in ways that Python code cannot.
// They trust their arguments, so the module is reachable only as framejit._C._natives.
PyObject* create_natives_module();

}  // namespace framejit::tracer
