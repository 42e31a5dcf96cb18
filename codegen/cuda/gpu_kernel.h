#pragma once

#include "codegen/cuda/gpu_stage.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace framejit::codegen {

// Adds the stage's kernel to the module.
llvm::Function* emit_gpu_kernel(llvm::Module& module, const GpuStage& stage,
                                const GpuTarget& target);

}  // namespace framejit::codegen
