#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/jit.h"
#include "partition/kernel_plan.h"

namespace framejit::codegen {

struct CpuKernel {
  // Relative to an entry in the run's table of addresses, so that a launch copies nothing.
  struct Argument {
    int64_t address;
    int64_t byte_offset;
  };
  // Runs tasks `begin` to `end`, and returns nonzero if a check failed.
  using Entry = int (*)(void* const* addresses, const Argument* arguments, const int64_t* symbols,
                        int64_t begin, int64_t end);

  Entry entry = nullptr;
  int64_t task_count = 1;
  std::shared_ptr<MachineCode> code;
  std::shared_ptr<const partition::KernelPlan> plan;
};

// How many threads a kernel of this cost has enough work to wake.
constexpr int64_t useful_threads(int64_t cost) { return cost >> 17; }

// Compiles the plans as one module.
std::vector<CpuKernel> compile_kernels(std::span<const partition::KernelPlan* const> plans);

// Emits it again, from its plan.
std::string print_llvm_ir(const CpuKernel& kernel);

}  // namespace framejit::codegen
