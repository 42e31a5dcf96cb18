#pragma once

#include <span>
#include <vector>

#include "codegen/cuda/gpu_stage.h"

namespace framejit::codegen {

enum class GpuArgument : uint8_t {
  kAligned,  // in the GPU's memory, at a multiple of the widest access
  kUnaligned,
  kOnHost,  // numbers and tensors of one element, whose values a launch copies
};

// The launches that carry out a kernel plan, in order.
struct GpuPlan {
  std::vector<GpuStage> stages;
  int64_t temporary_bytes = 0;
};

// The plan holds for these values of the kernel's symbols only. Similar values give stages with the
// same code, and other grids and parameters. If `batch_size` is more than one, stages take tables.
GpuPlan plan_for_gpu(partition::KernelPlan kernel, std::span<const int64_t> symbols,
                     std::span<const GpuArgument> arguments, size_t batch_size,
                     const GpuTarget& target);

}  // namespace framejit::codegen
