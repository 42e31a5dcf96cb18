#include "runtime/cuda/device_scope.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "runtime/cuda/simulation.h"

namespace framejit::runtime::cuda {
namespace {

const c10::impl::DeviceGuardImplInterface& torch_cuda() {
  return *c10::impl::getDeviceGuardImpl(c10::kCUDA);
}

}  // namespace

c10::Device torch_device(ir::Device device) {
  if (is_simulated(device.index)) return c10::kCPU;
  return {static_cast<c10::DeviceType>(device.kind), device.index};
}

DeviceScope::DeviceScope(const Gpu& gpu)
    : gpu_(gpu),
      device_(torch_device({ir::DeviceKind::kCuda, static_cast<int8_t>(gpu.index())})),
      previous_(device_.is_cuda() ? torch_cuda().exchangeDevice(device_) : device_) {
  if (!device_.is_cuda()) gpu.driver().must(gpu.driver().set_context, gpu.context());
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) torch_cuda().uncheckedSetDevice(previous_);
}

// Torch sets the context only when it changes the device.
bool DeviceScope::enter_context() const {
  const Driver& driver = gpu_.driver();
  Context current = nullptr;
  driver.must(driver.get_context, &current);
  if (current == nullptr) driver.must(driver.set_context, gpu_.context());
  return current == nullptr || current == gpu_.context();
}

Stream DeviceScope::current_stream() const {
  if (!device_.is_cuda()) return nullptr;
  return static_cast<Stream>(torch_cuda().getStreamNativeHandle(torch_cuda().getStream(device_)));
}

// Asked for each time, since the user may plug in another.
c10::Allocator* DeviceScope::allocator() const {
  return device_.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                           : c10::GetCPUAllocator();
}

c10::DataPtr DeviceScope::allocate(int64_t bytes) const { return allocator()->allocate(bytes); }

at::Tensor DeviceScope::allocate(const RunType& type, const int64_t* sizes) const {
  const Geometry geometry(type, sizes);
  const c10::DispatchKeySet keys(device_.is_cuda() ? c10::DispatchKey::CUDA
                                                   : c10::DispatchKey::CPU);
  return at::detail::empty_strided_generic(geometry.sizes, geometry.strides, allocator(), keys,
                                           static_cast<c10::ScalarType>(type.dtype));
}

}  // namespace framejit::runtime::cuda
