#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "codegen/cuda/gpu_stage.h"
#include "runtime/cuda/driver.h"

namespace framejit::runtime::cuda {

// One device, with the kernels that are loaded into its primary context. They stay for the life of
// the process, since a graph that the user has captured may run them at any time. Thread-safe.
class Gpu {
 public:
  // Null if kernels cannot run there: there is no driver, or it or the GPU is too old.
  static Gpu* find(int index);

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] const Driver& driver() const { return driver_; }
  [[nodiscard]] Context context() const { return context_; }
  [[nodiscard]] const codegen::GpuTarget& target() const { return target_; }

  // Compiles and loads the stage's code, unless an earlier stage had the same.
  Function function_for(const codegen::GpuStage& stage);

 private:
  Gpu(const Driver& driver, int index) : driver_(driver), index_(index) {}
  static Gpu* create(const Driver& driver, int index, int ordinal);
  [[nodiscard]] Function load(const codegen::GpuStage& stage) const;

  const Driver& driver_;
  int index_;
  Context context_ = nullptr;
  codegen::GpuTarget target_;
  std::mutex mutex_;
  std::unordered_map<std::string, Function> functions_;  // by the stage's text
};

}  // namespace framejit::runtime::cuda
