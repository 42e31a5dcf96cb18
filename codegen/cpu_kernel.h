#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codegen/jit.h"
#include "partition/kernel_plan.h"

namespace framejit::codegen {

struct CpuKernel {
  // Runs tasks `begin` to `end`, and returns nonzero if a check failed. Argument i is at
  // `addresses[slots[i]]`, so that a launch copies nothing.
  using Entry = int (*)(void* const* addresses, const uint32_t* slots, int64_t begin, int64_t end);

  Entry entry = nullptr;
  int64_t task_count = 1;
  int64_t tasks_per_thread = 1;  // at least
  std::shared_ptr<MachineCode> code;
};

// Compiles the plans as one module.
std::vector<CpuKernel> compile_kernels(std::span<const partition::KernelPlan* const> plans);

}  // namespace framejit::codegen
