#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <span>
#include <vector>

#include "runtime/compiled_graph.h"
#include "runtime/cpu_device.h"
#include "runtime/cuda/call_table.h"
#include "runtime/cuda/kernel_variants.h"
#include "runtime/cuda/launch_graph.h"

namespace framejit::runtime::cuda {

// The launches that one run has put off, to issue them as a graph. It must be flushed before
// anything else uses the GPU, and at the end of the run.
class LaunchQueue {
 public:
  [[nodiscard]] bool is_empty() const { return calls_.empty(); }
  // Memory must outlive the issue of its last kernel, or another thread could be given it first.
  void keep_until_flushed(c10::IValue tensor) { tensors_.push_back(std::move(tensor)); }
  void flush() {
    if (!is_empty()) issue();
  }

 private:
  friend class Launch;

  void issue();

  Gpu* gpu_ = nullptr;
  LaunchGraph* graph_ = nullptr;  // the first launch's
  std::vector<KernelCall> calls_;
  std::vector<c10::IValue> tensors_;
  std::vector<c10::DataPtr> temporaries_;
};

// One batch of a schedule. Running it never waits for the GPU.
class Launch {
 public:
  Launch(Gpu& gpu, std::shared_ptr<KernelVariants> variants, const partition::Batch& batch,
         const AddressNumbers& addresses, ir::SizeProgram& sizes, bool uses_graph);

  // Compiles the variants that the hints ask for.
  void prepare();
  void run(void* const* addresses, const int64_t* sizes, LaunchQueue& queue) const;
  // Of its first kernel, for the hints.
  [[nodiscard]] std::string print_code(CodeForm form) const;

 private:
  struct Argument {
    uint32_t address;
    RunSize byte_offset;
    bool is_on_host;
  };
  struct Kernel {
    RunShape symbols;
    std::vector<Argument> arguments;
    KernelVariants::Key expected_key;
    std::shared_ptr<const KernelVariant> expected;
  };
  // What one run asks of the driver, in order, and the memory that is needed until then.
  struct Work {
    c10::SmallVector<KernelCall, 2> calls;
    CallTables tables;
    c10::SmallVector<c10::DataPtr, 1> temporaries;
  };

  void add_calls(const Kernel& kernel, void* const* addresses, const int64_t* sizes,
                 Work& work) const;

  Gpu* gpu_;
  std::shared_ptr<KernelVariants> variants_;
  std::vector<Kernel> kernels_;
  std::unique_ptr<LaunchGraph> graph_;  // of the launches from this one on; null to launch at once
};

// A launch for each batch, whose device must be one that `Gpu::find` finds.
std::vector<Launch> prepare_launches(std::span<const partition::Batch* const> batches,
                                     const AddressNumbers& addresses, ir::SizeProgram& sizes,
                                     bool uses_graphs);

}  // namespace framejit::runtime::cuda
