#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <vector>

#include "codegen/cpu_plan.h"

namespace framejit::codegen {

// What the passes of one kernel share while it is emitted.
struct KernelFrame {
  llvm::IRBuilder<>& builder;
  const CpuPlan& plan;
  std::vector<llvm::Value*> buffers;
  std::vector<llvm::Value*> counters;  // of the loops that are already open
  llvm::Value* block = nullptr;        // the task's, if the plan has blocks
  llvm::AllocaInst* failed = nullptr;

  // A variable on the stack, or in a register if it has one element.
  [[nodiscard]] llvm::AllocaInst* allocate(llvm::Type* type, int64_t count = 1) const;
  // Emits a loop whose counter goes from `begin` to `end` by `step`. It runs at least once.
  void loop(llvm::Value* begin, llvm::Value* end, int64_t step,
            const std::function<void(llvm::Value*)>& body) const;
  void only_if(llvm::Value* condition, const std::function<void()>& body) const;
};

// Emits a pass's remaining loops. Each instruction stands in the outermost loop that can hold it.
void emit_pass(const KernelFrame& frame, size_t pass);

}  // namespace framejit::codegen
