#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include <stdexcept>
#include "codegen/cuda/gpu_plan.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/kernel_call.h"

namespace framejit::runtime::cuda {

struct PlanningFault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A kernel plan's launches for given sizes and alignments, with their code loaded.
class KernelVariant {
 public:
  KernelVariant(Gpu& gpu, const codegen::GpuPlan& plan);

  [[nodiscard]] size_t launch_count() const { return stages_.size(); }
  [[nodiscard]] int64_t temporary_bytes() const { return temporary_bytes_; }
  [[nodiscard]] size_t table_rows(size_t launch) const { return stages_[launch].table_rows; }
  // Copies the values of those arguments that are in the host's memory.
  [[nodiscard]] KernelCall call(size_t launch, std::byte* const* arguments,
                                std::byte* temporary) const;

 private:
  struct Stage {
    KernelCall call;  // with the sizes among its parameters filled in
    std::vector<std::pair<codegen::GpuBuffer, size_t>> buffers;  // each with its element's bytes
    size_t table_rows = 0;
  };

  std::vector<Stage> stages_;
  int64_t temporary_bytes_;
};

// The variants of one kernel plan on one GPU. Thread-safe.
class KernelVariants {
 public:
  // The values of the plan's symbols, then the numbers of the arguments that are not aligned.
  using Key = c10::SmallVector<int64_t, 8>;

  KernelVariants(Gpu& gpu, partition::KernelPlan plan, std::vector<bool> is_on_host,
                 size_t batch_size)
      : gpu_(gpu),
        plan_(std::move(plan)),
        is_on_host_(std::move(is_on_host)),
        batch_size_(batch_size) {}

  // Plans a new key, but compiles only if its launches need code that the GPU has not loaded.
  // Throws PlanningFault.
  std::shared_ptr<const KernelVariant> find(const Key& key);
  [[nodiscard]] codegen::GpuPlan plan(const Key& key) const;

 private:
  Gpu& gpu_;
  partition::KernelPlan plan_;
  std::vector<bool> is_on_host_;  // by argument
  size_t batch_size_;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const KernelVariant>> variants_;
};

}  // namespace framejit::runtime::cuda
