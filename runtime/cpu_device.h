#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <span>
#include <vector>

#include "codegen/cpu_kernel.h"
#include "partition/fuse.h"
#include "runtime/run_sizes.h"

// What a fused graph needs from the CPU: tensors and launches. Its arena is in a `Workspace`.
namespace framejit::runtime {

// Where a run's table of addresses holds each buffer's.
using AddressNumbers = std::map<partition::BufferId, uint32_t>;

at::Tensor allocate_on_cpu(const RunType& type, const int64_t* sizes);

class CpuLaunch {
 public:
  CpuLaunch(codegen::CpuKernel code, const partition::FusedKernel& kernel,
            const AddressNumbers& addresses, ir::SizeProgram& sizes);

  // False if a check failed.
  [[nodiscard]] bool run(void* const* addresses, const int64_t* sizes) const {
    if (has_varying_sizes_) return run_at_sizes(addresses, sizes);
    return run_tasks(addresses, arguments_.data(), nullptr, cost_.in(sizes));
  }

 private:
  using Argument = codegen::CpuKernel::Argument;

  bool run_tasks(void* const* addresses, const Argument* arguments, const int64_t* symbols,
                 int64_t cost) const {
    return code_.task_count > 1 && codegen::useful_threads(cost) > 1
               ? run_on_threads(addresses, arguments, symbols, cost)
               : code_.entry(addresses, arguments, symbols, 0, code_.task_count) == 0;
  }
  bool run_at_sizes(void* const* addresses, const int64_t* sizes) const;
  bool run_on_threads(void* const* addresses, const Argument* arguments, const int64_t* symbols,
                      int64_t cost) const;

  codegen::CpuKernel code_;
  std::vector<Argument> arguments_;
  std::vector<std::pair<size_t, RunSize>> varying_offsets_;  // each with its argument
  RunShape symbols_;
  RunSize cost_;
  bool has_varying_sizes_ = false;
};

// A launch for each kernel. Compiles those that are new to this process.
std::vector<CpuLaunch> prepare_cpu_launches(std::span<const partition::FusedKernel* const> kernels,
                                            const AddressNumbers& addresses,
                                            ir::SizeProgram& sizes);

}  // namespace framejit::runtime
