#pragma once

#include <llvm/IR/IRBuilder.h>

#include <vector>

#include "codegen/cuda/gpu_stage.h"

// How a kernel gets its parameters. A call's have 64 bits each: one for each buffer that is not in
// registers, then one for each of the stage's sizes.
namespace framejit::codegen {

// Those of the call that this block works for.
struct GpuParameters {
  std::vector<llvm::Value*> buffers;  // null for those in registers
  std::vector<llvm::Value*> sizes;
  llvm::Value* block = nullptr;  // counted from the call's first
};

llvm::Function* declare_kernel(llvm::Module& module, llvm::StringRef name, const GpuStage& stage);
GpuParameters read_parameters(llvm::IRBuilder<>& builder, const GpuStage& stage);

}  // namespace framejit::codegen
