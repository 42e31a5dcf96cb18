#include "runtime/cuda/gpu.h"

#include <array>
#include <map>

#include "codegen/cuda/ptx.h"
#include "runtime/cuda/simulation.h"

namespace framejit::runtime::cuda {
namespace {

// The newest architecture that kernels are written for and the GPU can run, or zero.
int architecture_for(int capability) {
  for (const int architecture : {90, 80, 75}) {
    if (capability >= architecture) return architecture;
  }
  return 0;
}

}  // namespace

Gpu* Gpu::find(int index) {
  // Never destroyed, since another thread may be launching during exit.
  static auto* const mutex = new std::mutex;
  static auto* const gpus = new std::map<int, Gpu*>;
  const std::scoped_lock lock(*mutex);
  if (const auto known = gpus->find(index); known != gpus->end()) return known->second;
  if (is_simulated(index)) {
    return (*gpus)[index] = create(simulated_driver(), index, index - kFirstSimulatedIndex);
  }
  static const Driver* const driver = Driver::open("libcuda.so.1").release();
  return (*gpus)[index] = driver != nullptr ? create(*driver, index, index) : nullptr;
}

Gpu* Gpu::create(const Driver& driver, int index, int ordinal) {
  int device = 0;
  driver.must(driver.get_device, &device, ordinal);
  const auto attribute = [&](DeviceAttribute name) {
    int value = 0;
    driver.must(driver.get_attribute, &value, name, device);
    return value;
  };
  std::unique_ptr<Gpu> gpu(new Gpu(driver, index));
  gpu->target_ = {architecture_for((10 * attribute(kMajorVersion)) + attribute(kMinorVersion)),
                  attribute(kProcessorCount)};
  if (gpu->target_.architecture == 0) return nullptr;
  driver.must(driver.retain_primary_context, &gpu->context_, device);
  return gpu.release();
}

Function Gpu::function_for(const codegen::GpuStage& stage) {
  std::string text = print(stage);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = functions_.find(text); known != functions_.end()) return known->second;
  }
  Function function = load(stage);
  const std::scoped_lock lock(mutex_);
  return functions_.try_emplace(std::move(text), function).first->second;
}

Function Gpu::load(const codegen::GpuStage& stage) const {
  const codegen::PtxKernel ptx = compile_to_ptx(stage, target_);
  std::array<char, 4096> log{};
  std::array options{kErrorLog, kErrorLogBytes};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};

  const OutsideCapture outside(driver_);
  driver_.must(driver_.push_context, context_);
  Module module = nullptr;
  Function function = nullptr;
  const Result loaded = driver_.load_module.call(&module, ptx.text.c_str(), options.size(),
                                                 options.data(), values.data());
  const Result found =
      loaded == 0 ? driver_.get_function.call(&function, module, ptx.name.c_str()) : 0;
  Context popped = nullptr;
  driver_.must(driver_.pop_context, &popped);
  if (loaded != 0) driver_.fail(driver_.load_module.name, loaded, log.data());
  if (found != 0) driver_.fail(driver_.get_function.name, found);
  return function;
}

}  // namespace framejit::runtime::cuda
