#include "runtime/cuda/launch.h"

#include <ATen/Parallel.h>

#include <atomic>
#include <future>
#include <tuple>

#include "runtime/cuda/device_scope.h"

namespace framejit::runtime::cuda {
namespace {

// The GPU should not wait while a very long queue is filled.
constexpr size_t kMostQueuedCalls = 256;

Stream enter(const DeviceScope& scope) {
  TORCH_CHECK(scope.enter_context(), "framejit: the CUDA context changed during a run");
  return scope.current_stream();
}

void prepare_in_parallel(const std::vector<Launch*>& launches) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < launches.size(); i = next++) launches[i]->prepare();
  };
  std::vector<std::future<void>> jobs;
  while (jobs.size() + 1 < std::min<size_t>(at::get_num_threads(), launches.size())) {
    jobs.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& job : jobs) job.get();
}

}  // namespace

void LaunchQueue::issue() {
  const std::vector<KernelCall> calls = std::exchange(calls_, {});
  const DeviceScope scope(*gpu_);
  Stream stream = enter(scope);
  if (!graph_->try_launch(calls, stream)) {
    for (const KernelCall& call : calls) call.launch(gpu_->driver(), stream);
  }
  tensors_.clear();
  temporaries_.clear();
}

Launch::Launch(Gpu& gpu, std::shared_ptr<KernelVariants> variants,
               const partition::FusedKernel& kernel, const AddressNumbers& addresses,
               ir::SizeProgram& sizes, bool uses_graph)
    : gpu_(&gpu), variants_(std::move(variants)), symbols_(kernel.symbols, sizes) {
  for (const ir::Size& symbol : kernel.symbols) expected_key_.push_back(symbol.hint());
  for (const auto& [buffer, offset] : kernel.arguments) {
    const bool is_on_host = kernel.is_on_host[arguments_.size()];
    if (!is_on_host && offset.hint() % codegen::kWidestAccess != 0) {
      expected_key_.push_back(std::ssize(arguments_));
    }
    arguments_.push_back({addresses.at(buffer), {offset, sizes}, is_on_host});
  }
  if (uses_graph) graph_ = std::make_unique<LaunchGraph>(gpu.driver());
}

void Launch::run(void* const* addresses, const int64_t* sizes, LaunchQueue& queue) const {
  RunShape::Buffer buffer;
  const c10::IntArrayRef symbols = symbols_.in(sizes, buffer);
  KernelVariants::Key key(symbols.begin(), symbols.end());
  c10::SmallVector<std::byte*, 16> pointers;
  for (const auto& [address, offset, is_on_host] : arguments_) {
    std::byte* pointer = static_cast<std::byte*>(addresses[address]) + offset.in(sizes);
    if (!is_on_host && reinterpret_cast<uintptr_t>(pointer) % codegen::kWidestAccess != 0) {
      key.push_back(std::ssize(pointers));
    }
    pointers.push_back(pointer);
  }
  const std::shared_ptr<const KernelVariant> other =
      key == expected_key_ ? nullptr : variants_->find(key);
  const KernelVariant& variant = other ? *other : *expected_;

  c10::DataPtr temporary;
  if (variant.temporary_bytes() != 0)
    temporary = DeviceScope(*gpu_).allocate(variant.temporary_bytes());
  const auto call = [&](size_t launch) {
    return variant.call(launch, pointers.data(), static_cast<std::byte*>(temporary.get()));
  };
  if (!graph_) {
    const DeviceScope scope(*gpu_);
    Stream stream = enter(scope);
    for (size_t i = 0; i < variant.launch_count(); ++i) call(i).launch(gpu_->driver(), stream);
    return;
  }
  if (queue.gpu_ != gpu_ || queue.calls_.size() >= kMostQueuedCalls) queue.flush();
  if (queue.is_empty()) {
    queue.gpu_ = gpu_;
    queue.graph_ = graph_.get();
  }
  for (size_t i = 0; i < variant.launch_count(); ++i) queue.calls_.push_back(call(i));
  if (temporary) queue.temporaries_.push_back(std::move(temporary));
}

std::vector<Launch> prepare_launches(std::span<const partition::FusedKernel* const> kernels,
                                     const AddressNumbers& addresses, ir::SizeProgram& sizes,
                                     bool uses_graphs) {
  std::map<std::tuple<int, std::string, std::vector<bool>>, std::shared_ptr<KernelVariants>> shared;
  std::vector<Launch> launches;
  launches.reserve(kernels.size());
  std::vector<Launch*> distinct;
  for (const partition::FusedKernel* kernel : kernels) {
    Gpu& gpu = *Gpu::find(kernel->device.index);
    auto& variants = shared[{gpu.index(), print(kernel->plan), kernel->is_on_host}];
    const bool is_new = !variants;
    if (is_new) variants = std::make_shared<KernelVariants>(gpu, kernel->plan, kernel->is_on_host);
    launches.emplace_back(gpu, variants, *kernel, addresses, sizes, uses_graphs);
    if (is_new) distinct.push_back(&launches.back());
  }
  prepare_in_parallel(distinct);
  for (Launch& launch : launches) launch.prepare();
  return launches;
}

}  // namespace framejit::runtime::cuda
