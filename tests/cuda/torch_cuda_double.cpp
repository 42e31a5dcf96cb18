#include "tests/cuda/torch_cuda_double.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <algorithm>
#include <array>

#include "tests/cuda/driver_double.h"

namespace framejit::simulator {
namespace {

constexpr int kDevices = 6;

thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kDevices> current_streams{};
std::vector<Allocation> allocations;
std::optional<std::vector<void*>> pool;
int live = 0;
int negations = 0;
int allocations_until_failure = -1;

void* handle_of(int device, c10::StreamId stream) {
  return stream == 0 ? nullptr : double_stream(device, stream);
}

class DeviceState final : public c10::impl::DeviceGuardImplInterface {
 public:
  [[nodiscard]] c10::DeviceType type() const override { return c10::kCUDA; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  [[nodiscard]] c10::Device getDevice() const override { return {c10::kCUDA, current_device}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }

  // Like torch, it leaves the context alone if the device is the same.
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.index() != current_device) double_set_device(current_device = device.index());
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, current_streams.at(device.index()));
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = getStream(stream.device());
    current_streams.at(stream.device_index()) = stream.id();
    return previous;
  }
  [[nodiscard]] void* getStreamNativeHandle(const c10::Stream stream) const override {
    return handle_of(stream.device_index(), stream.id());
  }
};

class DeviceAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK(allocations_until_failure-- != 0, "out of memory");
    allocations.push_back(
        {current_device, handle_of(current_device, current_streams[current_device])});
    ++live;
    void* memory = double_allocate(bytes, current_device);
    const auto release = [](void* released) {
      --live;
      pool ? pool->push_back(released) : double_free(released);
    };
    return {memory, memory, release, {c10::kCUDA, current_device}};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

DeviceAllocator allocator;

at::Tensor negate(const at::Tensor& tensor) {
  ++negations;
  return to_device(on_host(tensor).neg().contiguous(), tensor.device().index());
}

}  // namespace

// Torch looks the class up by this name.
struct CUDAHooks final : at::CUDAHooksInterface {
  explicit CUDAHooks(at::CUDAHooksArgs /*unused*/) {}
  [[nodiscard]] c10::Allocator* getCUDADeviceAllocator() const override { return &allocator; }
};

C10_REGISTER_GUARD_IMPL(CUDA, DeviceState)

std::vector<Allocation> take_allocations() { return std::exchange(allocations, {}); }
int live_allocations() { return live; }
int dispatched_negations() { return negations; }
void fail_allocation_after(int count) { allocations_until_failure = count; }

PrivatePool::PrivatePool() { pool.emplace(); }
PrivatePool::~PrivatePool() {
  std::ranges::for_each(*std::exchange(pool, std::nullopt), double_free);
}

at::Tensor to_device(const at::Tensor& contiguous, int device) {
  const c10::DeviceGuard guard(c10::Device(c10::kCUDA, device));
  at::Tensor tensor = at::detail::empty_generic(contiguous.sizes(), &allocator,
                                                c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                                contiguous.scalar_type(), std::nullopt);
  on_host(tensor).copy_(contiguous);
  return tensor;
}

at::Tensor on_host(const at::Tensor& tensor) {
  return at::from_blob(
      tensor.data_ptr(), tensor.sizes(), tensor.strides(), [tensor](void*) {},
      at::TensorOptions().dtype(tensor.dtype()));
}

}  // namespace framejit::simulator

namespace at {
using framejit::simulator::CUDAHooks;
REGISTER_CUDA_HOOKS(CUDAHooks)
}  // namespace at

TORCH_LIBRARY_IMPL(aten, CUDA, library) { library.impl("neg", &framejit::simulator::negate); }
