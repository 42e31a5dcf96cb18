#include "runtime/cuda/launch.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <iterator>
#include <tuple>

#include "codegen/cuda/ptx.h"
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

Launch::Launch(Gpu& gpu, std::shared_ptr<KernelVariants> variants, const partition::Batch& batch,
               const AddressNumbers& addresses, ir::SizeProgram& sizes, bool uses_graph)
    : gpu_(&gpu), variants_(std::move(variants)) {
  for (const partition::FusedKernel& fused : batch.kernels) {
    Kernel& kernel = kernels_.emplace_back(Kernel{{fused.symbols, sizes}});
    for (const ir::Size& symbol : fused.symbols) kernel.expected_key.push_back(symbol.hint());
    for (const auto& [buffer, offset] : fused.arguments) {
      const bool is_on_host = fused.is_on_host[kernel.arguments.size()];
      if (!is_on_host && offset.hint() % codegen::kWidestAccess != 0) {
        kernel.expected_key.push_back(std::ssize(kernel.arguments));
      }
      kernel.arguments.push_back({addresses.at(buffer), {offset, sizes}, is_on_host});
    }
  }
  if (uses_graph) graph_ = std::make_unique<LaunchGraph>(gpu.driver());
}

void Launch::prepare() {
  for (Kernel& kernel : kernels_) kernel.expected = variants_->find(kernel.expected_key);
}

void Launch::add_calls(const Kernel& kernel, void* const* addresses, const int64_t* sizes,
                       Work& work) const {
  RunShape::Buffer buffer;
  const c10::IntArrayRef symbols = kernel.symbols.in(sizes, buffer);
  KernelVariants::Key key(symbols.begin(), symbols.end());
  c10::SmallVector<std::byte*, 16> pointers;
  for (const auto& [address, offset, is_on_host] : kernel.arguments) {
    std::byte* pointer = static_cast<std::byte*>(addresses[address]) + offset.in(sizes);
    if (!is_on_host && reinterpret_cast<uintptr_t>(pointer) % codegen::kWidestAccess != 0) {
      key.push_back(std::ssize(pointers));
    }
    pointers.push_back(pointer);
  }
  const std::shared_ptr<const KernelVariant> other =
      key == kernel.expected_key ? nullptr : variants_->find(key);
  const KernelVariant& variant = other ? *other : *kernel.expected;

  std::byte* temporary = nullptr;
  if (variant.temporary_bytes() != 0) {
    work.temporaries.push_back(DeviceScope(*gpu_).allocate(variant.temporary_bytes()));
    temporary = static_cast<std::byte*>(work.temporaries.back().get());
  }
  for (size_t stage = 0; stage < variant.launch_count(); ++stage) {
    KernelCall call = variant.call(stage, pointers.data(), temporary);
    if (variant.table_rows(stage) == 0) {
      work.calls.push_back(std::move(call));
    } else {
      work.tables.add(stage, call, variant.table_rows(stage));
    }
  }
}

void Launch::run(void* const* addresses, const int64_t* sizes, LaunchQueue& queue) const {
  Work work;
  for (const Kernel& kernel : kernels_) add_calls(kernel, addresses, sizes, work);
  std::move(work.tables).append_to(work.calls);
  if (!graph_) {
    const DeviceScope scope(*gpu_);
    Stream stream = enter(scope);
    for (const KernelCall& call : work.calls) call.launch(gpu_->driver(), stream);
    return;
  }
  if (queue.gpu_ != gpu_ || queue.calls_.size() >= kMostQueuedCalls) queue.flush();
  if (queue.is_empty()) {
    queue.gpu_ = gpu_;
    queue.graph_ = graph_.get();
  }
  std::ranges::move(work.calls, std::back_inserter(queue.calls_));
  std::ranges::move(work.temporaries, std::back_inserter(queue.temporaries_));
}

std::string Launch::print_code(CodeForm form) const {
  const codegen::GpuPlan plan = variants_->plan(kernels_.front().expected_key);
  std::string text;
  for (const codegen::GpuStage& stage : plan.stages) {
    text += form == CodeForm::kPtx ? compile_to_ptx(stage, gpu_->target()).text
                                   : print_llvm_ir(stage, gpu_->target());
  }
  return text;
}

std::vector<Launch> prepare_launches(std::span<const partition::Batch* const> batches,
                                     const AddressNumbers& addresses, ir::SizeProgram& sizes,
                                     bool uses_graphs) {
  using Kind = std::tuple<int, std::string, std::vector<bool>, size_t>;
  std::map<Kind, std::shared_ptr<KernelVariants>> shared;
  std::vector<Launch> launches;
  launches.reserve(batches.size());
  std::vector<Launch*> distinct;
  for (const partition::Batch* batch : batches) {
    const partition::FusedKernel& first = batch->kernels.front();
    const size_t count = batch->kernels.size();
    Gpu& gpu = *Gpu::find(first.device.index);
    auto& variants = shared[{gpu.index(), print(first.plan), first.is_on_host, count}];
    const bool is_new = !variants;
    if (is_new)
      variants = std::make_shared<KernelVariants>(gpu, first.plan, first.is_on_host, count);
    launches.emplace_back(gpu, variants, *batch, addresses, sizes, uses_graphs);
    if (is_new) distinct.push_back(&launches.back());
  }
  prepare_in_parallel(distinct);
  for (Launch& launch : launches) launch.prepare();
  return launches;
}

}  // namespace framejit::runtime::cuda
