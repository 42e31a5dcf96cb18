// The Python types Compiled and Disabled.
#pragma once

#include "runtime/trace_cache.h"

namespace framejit::runtime {

void add_callable_types(PyObject* module);

// Null, with TypeError set, if the object is not a Compiled.
const TraceCache* cache_of(PyObject* object);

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

}  // namespace framejit::runtime
