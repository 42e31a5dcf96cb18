#pragma once

#include "codegen/cpu_frame.h"

namespace framejit::codegen {

// Emits the loops over the plan's tasks from `begin` to `end`, and the passes inside them.
void emit_tasks(KernelFrame& frame, llvm::Value* begin, llvm::Value* end);

}  // namespace framejit::codegen
