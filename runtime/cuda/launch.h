#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <span>
#include <vector>

#include "runtime/cpu_device.h"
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

// One fused kernel of a schedule. Running it never waits for the GPU.
class Launch {
 public:
  Launch(Gpu& gpu, std::shared_ptr<KernelVariants> variants, const partition::FusedKernel& kernel,
         const AddressNumbers& addresses, ir::SizeProgram& sizes, bool uses_graph);

  // Compiles the variant that the hints ask for.
  void prepare() { expected_ = variants_->find(expected_key_); }
  void run(void* const* addresses, const int64_t* sizes, LaunchQueue& queue) const;

 private:
  struct Argument {
    uint32_t address;
    RunSize byte_offset;
    bool is_on_host;
  };

  Gpu* gpu_;
  std::shared_ptr<KernelVariants> variants_;
  std::vector<Argument> arguments_;
  RunShape symbols_;
  KernelVariants::Key expected_key_;
  std::shared_ptr<const KernelVariant> expected_;
  std::unique_ptr<LaunchGraph> graph_;  // of the launches from this one on; null to launch at once
};

// A launch for each kernel, whose device must be one that `Gpu::find` finds.
std::vector<Launch> prepare_launches(std::span<const partition::FusedKernel* const> kernels,
                                     const AddressNumbers& addresses, ir::SizeProgram& sizes,
                                     bool uses_graphs);

}  // namespace framejit::runtime::cuda
