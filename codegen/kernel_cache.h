#pragma once

#include <span>
#include <vector>

#include "codegen/cpu_kernel.h"

namespace framejit::codegen {

// A kernel for each plan. Those that this process has not compiled before are compiled now, on up
// to `threads` threads. Thread-safe.
std::vector<CpuKernel> find_or_compile(std::span<const partition::KernelPlan* const> plans,
                                       size_t threads);

// Frees the code of the kernels that no graph uses.
void forget_kernels();

}  // namespace framejit::codegen
