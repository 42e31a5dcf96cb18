#pragma once

#include <string>

#include "codegen/cuda/gpu_stage.h"

namespace framejit::codegen {

// The oldest driver that reads the PTX made here, as cuDriverGetVersion counts: CUDA 12.1.
inline constexpr int kOldestDriver = 12010;

// A module of one kernel, whose parameters are as gpu_parameters.h says.
struct PtxKernel {
  std::string name;
  std::string text;
};

// Thread-safe.
PtxKernel compile_to_ptx(const GpuStage& stage, const GpuTarget& target);

std::string print_llvm_ir(const GpuStage& stage, const GpuTarget& target);

}  // namespace framejit::codegen
