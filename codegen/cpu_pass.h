#pragma once

#include "codegen/cpu_frame.h"

namespace framejit::codegen {

// Emits a pass's remaining loops. Each instruction stands in the outermost loop that can hold it.
void emit_pass(const KernelFrame& frame, size_t pass);

}  // namespace framejit::codegen
