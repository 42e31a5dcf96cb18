// The hook's functions in framejit._C.
#pragma once

#include <Python.h>

namespace framejit::runtime::hook {

void add_functions(PyObject* module);

}  // namespace framejit::runtime::hook
