#pragma once

#include "ir/trace.h"

namespace framejit::ir {

// Throws std::logic_error, naming the instruction, unless the trace can be scheduled: values are
// defined before use, hoisted instructions read nothing that their segment makes later, and every
// call is followed by a segment.
void verify(const Trace& trace);

}  // namespace framejit::ir
