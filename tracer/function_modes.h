#pragma once

#include "tracer/tracer.h"

namespace framejit::tracer {

// A query of a tensor's binding. No mode sees it, since the guards must run no Python.
Value query_tensor(Tracer& t, Value binding, Value tensor);

}  // namespace framejit::tracer
