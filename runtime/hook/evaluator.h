// The PEP 523 hook: compiles hot functions that do tensor work, and passes other frames on.
#pragma once

#include <Python.h>

namespace framejit::runtime::hook {

// Both may be repeated. The roles and the subjects' classes must have been set.
void install(PyTypeObject* tensor_class);
void uninstall();

}  // namespace framejit::runtime::hook
