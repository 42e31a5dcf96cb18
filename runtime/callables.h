// The Python types Compiled and Disabled.
#pragma once

#include "runtime/trace_cache.h"

namespace framejit::runtime {

void add_callable_types(PyObject* module);

// Null, with TypeError set, if the object is not a Compiled.
const TraceCache* cache_of(PyObject* object);

}  // namespace framejit::runtime
