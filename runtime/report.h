#pragma once

#include "runtime/trace_cache.h"

namespace framejit::runtime {

// The facts behind `framejit.explain`, as the dicts that _C.pyi describes.
PyRef report(const TraceCache& cache, CodeForm form);
PyRef report(const CompiledTrace& trace, CodeForm form = CodeForm::kNone);

}  // namespace framejit::runtime
