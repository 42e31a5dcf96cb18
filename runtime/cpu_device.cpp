#include "runtime/cpu_device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>

#include <atomic>

#include "codegen/kernel_cache.h"

namespace framejit::runtime {

at::Tensor allocate_on_cpu(const RunType& type, const int64_t* sizes) {
  const Geometry geometry(type, sizes);
  return at::detail::empty_strided_cpu(geometry.sizes, geometry.strides,
                                       static_cast<c10::ScalarType>(type.dtype));
}

CpuLaunch::CpuLaunch(codegen::CpuKernel code, const partition::FusedKernel& kernel,
                     const AddressNumbers& addresses, ir::SizeProgram& sizes)
    : code_(std::move(code)), symbols_(kernel.symbols, sizes), cost_(kernel.cost(), sizes) {
  for (const auto& [buffer, offset] : kernel.arguments) {
    if (!offset.is_constant())
      varying_offsets_.emplace_back(arguments_.size(), RunSize(offset, sizes));
    arguments_.push_back({addresses.at(buffer), offset.hint()});
  }
  has_varying_sizes_ = !kernel.symbols.empty() || !varying_offsets_.empty();
}

bool CpuLaunch::run_at_sizes(void* const* addresses, const int64_t* sizes) const {
  RunShape::Buffer buffer;
  const int64_t* symbols = symbols_.in(sizes, buffer).data();
  if (varying_offsets_.empty())
    return run_tasks(addresses, arguments_.data(), symbols, cost_.in(sizes));
  c10::SmallVector<Argument, 16> arguments(arguments_.begin(), arguments_.end());
  for (const auto& [argument, offset] : varying_offsets_) {
    arguments[argument].byte_offset = offset.in(sizes);
  }
  return run_tasks(addresses, arguments.data(), symbols, cost_.in(sizes));
}

bool CpuLaunch::run_on_threads(void* const* addresses, const Argument* arguments,
                               const int64_t* symbols, int64_t cost) const {
  const int64_t tasks_per_thread = at::divup(code_.task_count, codegen::useful_threads(cost));
  std::atomic<bool> failed = false;
  at::parallel_for(0, code_.task_count, tasks_per_thread, [&](int64_t begin, int64_t end) {
    if (code_.entry(addresses, arguments, symbols, begin, end) != 0) failed = true;
  });
  return !failed;
}

std::vector<CpuLaunch> prepare_cpu_launches(std::span<const partition::FusedKernel* const> kernels,
                                            const AddressNumbers& addresses,
                                            ir::SizeProgram& sizes) {
  std::vector<const partition::KernelPlan*> plans;
  for (const partition::FusedKernel* kernel : kernels) plans.push_back(&kernel->plan);
  std::vector<CpuLaunch> launches;
  for (codegen::CpuKernel& code : codegen::find_or_compile(plans, at::get_num_threads())) {
    launches.emplace_back(std::move(code), *kernels[launches.size()], addresses, sizes);
  }
  return launches;
}

}  // namespace framejit::runtime
