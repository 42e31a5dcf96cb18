#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/cuda/gpu.h"
#include "runtime/run_sizes.h"

namespace framejit::runtime::cuda {

// Makes a GPU the current device for as long as one of eager's operators would. It reaches torch's
// CUDA state only through interfaces that every build of torch has.
class DeviceScope {
 public:
  explicit DeviceScope(const Gpu& gpu);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  // Gives a thread that has not used CUDA the primary context. False if the user has made another
  // context current, in which the GPU's kernels are not loaded.
  [[nodiscard]] bool enter_context() const;
  [[nodiscard]] Stream current_stream() const;

  // These come from torch's allocator, which ties them to the current stream.
  [[nodiscard]] c10::DataPtr allocate(int64_t bytes) const;
  [[nodiscard]] at::Tensor allocate(const RunType& type, const int64_t* sizes) const;

 private:
  [[nodiscard]] c10::Allocator* allocator() const;

  const Gpu& gpu_;
  c10::Device device_;
  c10::Device previous_;
};

// Where torch has a tensor that a graph has on this device.
c10::Device torch_device(ir::Device device);

}  // namespace framejit::runtime::cuda
