#include "runtime/cpu_device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "codegen/kernel_cache.h"

namespace framejit::runtime {
namespace {

// Eager runs small tensors on one thread, and so never waits for another on a busy machine. Many
// small kernels must therefore add up to more work than one large one before they take that risk.
constexpr int64_t kSmallKernelDiscount = 8;

constexpr int64_t kSmallTensorBytes = 1 << 14;

// 0 for a tensor that is empty or not small.
size_t small_byte_count(const Geometry& geometry, size_t item_bytes) {
  int64_t span = 1;
  for (size_t dim = 0; dim < geometry.sizes.size(); ++dim) {
    const int64_t size = geometry.sizes[dim];
    if (size <= 0 || std::max(size, geometry.strides[dim]) > kSmallTensorBytes) return 0;
    span += (size - 1) * geometry.strides[dim];
  }
  return span * item_bytes <= kSmallTensorBytes ? span * item_bytes : 0;
}

// Aligned by hand, because `posix_memalign` passes by malloc's fast paths and takes several times
// as long. The block's own address lies just before the data.
c10::DataPtr allocate_small(size_t bytes) {
  void* block = ::operator new(bytes + c10::gAlignment);
  const size_t gap = c10::gAlignment - (reinterpret_cast<uintptr_t>(block) % c10::gAlignment);
  auto** data = reinterpret_cast<void**>(static_cast<std::byte*>(block) + gap);
  data[-1] = block;
  const auto release = [](void* context) { ::operator delete(static_cast<void**>(context)[-1]); };
  return {static_cast<void*>(data), static_cast<void*>(data), release, c10::Device(c10::kCPU)};
}

ir::Shape symbols_of(const partition::Batch& batch) {
  ir::Shape symbols;
  for (const partition::FusedKernel& kernel : batch.kernels) {
    symbols.insert(symbols.end(), kernel.symbols.begin(), kernel.symbols.end());
  }
  return symbols;
}

ir::Shape costs_of(const partition::Batch& batch) {
  ir::Shape costs;
  for (const partition::FusedKernel& kernel : batch.kernels) costs.push_back(kernel.cost());
  return costs;
}

int64_t share_of(int64_t whole, int64_t part, int64_t parts) {
  return static_cast<int64_t>(static_cast<__int128_t>(whole) * part / parts);
}

// A forked child would wait for ever for its parent's OpenMP threads. Kernels use them at sizes
// where eager does not, so a program that is safe in eager needs them ended before a fork.
void end_threads_before_forks() {
  [[maybe_unused]] static const int once =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace

at::Tensor allocate_on_cpu(const RunType& type, const int64_t* sizes) {
  const Geometry geometry(type, sizes);
  const auto dtype = static_cast<c10::ScalarType>(type.dtype);
  static c10::Allocator* const usual = c10::GetDefaultCPUAllocator();
  const size_t bytes = small_byte_count(geometry, c10::elementSize(dtype));
  if (bytes == 0 || c10::GetAllocator(c10::kCPU) != usual || c10::memoryProfilingEnabled())
    return at::detail::empty_strided_cpu(geometry.sizes, geometry.strides, dtype);
  auto storage = c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(),
                                                       static_cast<int64_t>(bytes),
                                                       allocate_small(bytes), usual, true);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(std::move(storage)), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(geometry.sizes, geometry.strides);
  return tensor;
}

CpuLaunch::CpuLaunch(codegen::CpuKernel code, const partition::Batch& batch,
                     const AddressNumbers& addresses, ir::SizeProgram& sizes)
    : code_(std::move(code)),
      argument_count_(batch.kernels.front().arguments.size()),
      symbol_count_(batch.kernels.front().symbols.size()),
      symbols_(symbols_of(batch), sizes),
      costs_(costs_of(batch), sizes) {
  for (const partition::FusedKernel& kernel : batch.kernels) {
    for (const auto& [buffer, offset] : kernel.arguments) {
      if (!offset.is_constant())
        varying_offsets_.emplace_back(arguments_.size(), RunSize(offset, sizes));
      arguments_.push_back({addresses.at(buffer), offset.hint()});
    }
  }
  is_one_call_ =
      batch.kernels.size() == 1 && symbol_count_ == 0 && varying_offsets_.empty() &&
      (code_.task_count == 1 || codegen::useful_threads(batch.kernels.front().cost().hint()) <= 1);
}

bool CpuLaunch::run_table(void* const* addresses, const int64_t* sizes) const {
  RunShape::Buffer symbols;
  RunShape::Buffer costs;
  Table table{addresses, arguments_.data(), symbols_.in(sizes, symbols).data(),
              costs_.in(sizes, costs)};
  c10::SmallVector<Argument, 16> arguments;
  if (!varying_offsets_.empty()) {
    arguments.assign(arguments_.begin(), arguments_.end());
    for (const auto& [argument, offset] : varying_offsets_) {
      arguments[argument].byte_offset = offset.in(sizes);
    }
    table.arguments = arguments.data();
  }
  const int64_t cost = std::reduce(table.costs.begin(), table.costs.end());
  const int64_t weighed = std::max(std::ranges::max(table.costs), cost / kSmallKernelDiscount);
  const int64_t threads =
      std::min<int64_t>(codegen::useful_threads(weighed), code_.task_count * table.costs.size());
  if (threads > 1) return run_on_threads(table, cost, threads);
  for (size_t kernel = 0; kernel < table.costs.size(); ++kernel) {
    if (!run_tasks(table, kernel, 0, code_.task_count)) return false;
  }
  return true;
}

bool CpuLaunch::run_tasks(const Table& table, size_t kernel, int64_t begin, int64_t end) const {
  return code_.entry(table.addresses, table.arguments + (kernel * argument_count_),
                     table.symbols + (kernel * symbol_count_), begin, end) == 0;
}

// With the kernels' costs laid end to end, each thread takes an equal stretch.
bool CpuLaunch::run_on_threads(const Table& table, int64_t cost, int64_t threads) const {
  threads = std::min<int64_t>(threads, at::get_num_threads());
  std::atomic<bool> failed = false;
  at::parallel_for(0, threads, 1, [&](int64_t first_thread, int64_t end_thread) {
    int64_t from = share_of(cost, first_thread, threads);
    int64_t to = share_of(cost, end_thread, threads);
    for (size_t kernel = 0; to > 0; ++kernel) {
      const int64_t own = table.costs[kernel];
      if (from < own) {
        const int64_t begin = share_of(code_.task_count, std::max<int64_t>(from, 0), own);
        const int64_t end = share_of(code_.task_count, std::min(to, own), own);
        if (begin < end && !run_tasks(table, kernel, begin, end)) failed = true;
      }
      from -= own;
      to -= own;
    }
  });
  return !failed;
}

std::vector<CpuLaunch> prepare_cpu_launches(std::span<const partition::Batch* const> batches,
                                            const AddressNumbers& addresses,
                                            ir::SizeProgram& sizes) {
  end_threads_before_forks();
  std::vector<const partition::KernelPlan*> plans;
  for (const partition::Batch* batch : batches) plans.push_back(&batch->kernels.front().plan);
  std::vector<CpuLaunch> launches;
  for (codegen::CpuKernel& code : codegen::find_or_compile(plans, at::get_num_threads())) {
    launches.emplace_back(std::move(code), *batches[launches.size()], addresses, sizes);
  }
  return launches;
}

}  // namespace framejit::runtime
