#pragma once

#include "codegen/cuda/gpu_stage.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace framejit::codegen {

// Adds the stage's kernel to the module. Every parameter has 64 bits: one for each buffer that is
// not in registers, then one for each of the stage's sizes.
llvm::Function* emit_gpu_kernel(llvm::Module& module, const GpuStage& stage,
                                const GpuTarget& target);

}  // namespace framejit::codegen
