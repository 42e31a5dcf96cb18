// Why a call needs a new trace, in the program's own terms.
#pragma once

#include <string>

#include "runtime/program.h"

namespace framejit::runtime {

struct Change {
  std::string where;  // empty if nothing has changed
  std::string subject;
  std::string old_value;
  std::string new_value;
};

// What made a run stop at a guard or a residual call. Must be asked before any other code runs.
Change describe_change(const tracer::Recording& recording, const RunResult& result);

// For the `old_value` and `new_value` of a call that passes its arguments differently.
std::string describe_arguments(size_t count, PyObject* keywords);

}  // namespace framejit::runtime
