#pragma once

#include "runtime/trace_cache.h"

namespace framejit::runtime {

// The facts behind `framejit.explain`, as the dict that _C.pyi describes.
PyRef report(const TraceCache& cache);

}  // namespace framejit::runtime
