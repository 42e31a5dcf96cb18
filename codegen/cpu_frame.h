#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <optional>
#include <vector>

#include "codegen/cpu_plan.h"
#include "codegen/size_emitter.h"

namespace framejit::codegen {

// Some of a loop's iterations. It starts inside the loop, and may end past it.
struct Window {
  llvm::Value* begin;
  llvm::Value* end;
};

// What the passes of one kernel share while it is emitted.
struct KernelFrame {
  llvm::IRBuilder<>& builder;
  const CpuPlan& plan;
  SizeEmitter sizes;
  std::vector<llvm::Value*> buffers;
  std::vector<llvm::Value*> counters;  // of the loops that are already open
  std::optional<Window> block;         // the task's part of the vector loop, if the plan has blocks
  llvm::AllocaInst* failed = nullptr;

  // Emits a loop whose counter goes from `begin` to `end` by `step`. It runs at least once.
  void loop(llvm::Value* begin, llvm::Value* end, int64_t step,
            const std::function<void(llvm::Value*)>& body) const;

  [[nodiscard]] llvm::Value* min(llvm::Value* a, llvm::Value* b) const;
  [[nodiscard]] llvm::Value* max(llvm::Value* a, llvm::Value* b) const;
  // Of positive numbers.
  [[nodiscard]] llvm::Value* ceil_div(llvm::Value* a, llvm::Value* b) const;
};

// A variable on the stack, or in a register if it has one element.
llvm::AllocaInst* allocate(llvm::IRBuilder<>& builder, llvm::Type* type, int64_t count = 1);

}  // namespace framejit::codegen
