#pragma once

#include <Python.h>

namespace framejit::runtime {

// `_C.assign_pieces`: partition/splitters.h for the FX adaptor.
PyObject* assign_pieces(PyObject* module, PyObject* arguments);

}  // namespace framejit::runtime
