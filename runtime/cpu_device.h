#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <span>
#include <vector>

#include "codegen/cpu_kernel.h"
#include "partition/batch.h"
#include "runtime/run_sizes.h"

// What a fused graph needs from the CPU: tensors and launches. Its arena is in a `Workspace`.
namespace framejit::runtime {

// Where a run's table of addresses holds each buffer's.
using AddressNumbers = std::map<partition::BufferId, uint32_t>;

at::Tensor allocate_on_cpu(const RunType& type, const int64_t* sizes);

// A batch of kernels, which share their code and at most one parallel region.
class CpuLaunch {
 public:
  CpuLaunch(codegen::CpuKernel code, const partition::Batch& batch, const AddressNumbers& addresses,
            ir::SizeProgram& sizes);

  // False if a check failed.
  [[nodiscard]] bool run(void* const* addresses, const int64_t* sizes) const {
    if (!is_one_call_) return run_table(addresses, sizes);
    return code_.entry(addresses, arguments_.data(), nullptr, 0, code_.task_count) == 0;
  }

  [[nodiscard]] const codegen::CpuKernel& code() const { return code_; }

 private:
  using Argument = codegen::CpuKernel::Argument;

  // What one run gives each kernel, one after another.
  struct Table {
    void* const* addresses;
    const Argument* arguments;
    const int64_t* symbols;
    c10::IntArrayRef costs;
  };

  bool run_table(void* const* addresses, const int64_t* sizes) const;
  [[nodiscard]] bool run_tasks(const Table& table, size_t kernel, int64_t begin, int64_t end) const;
  [[nodiscard]] bool run_on_threads(const Table& table, int64_t cost, int64_t threads) const;

  codegen::CpuKernel code_;
  bool is_one_call_ = false;  // a single kernel, whose sizes are constant and need no threads
  std::vector<Argument> arguments_;
  std::vector<std::pair<size_t, RunSize>> varying_offsets_;  // each with its argument
  size_t argument_count_;                                    // of each kernel
  size_t symbol_count_;
  RunShape symbols_;
  RunShape costs_;
};

// A launch for each batch. Compiles the kernels that are new to this process.
std::vector<CpuLaunch> prepare_cpu_launches(std::span<const partition::Batch* const> batches,
                                            const AddressNumbers& addresses,
                                            ir::SizeProgram& sizes);

}  // namespace framejit::runtime
