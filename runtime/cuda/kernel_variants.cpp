#include "runtime/cuda/kernel_variants.h"

#include <cstring>

#include "ir/layout.h"
#include "ir/planted_fault.h"

namespace framejit::runtime::cuda {
namespace {

using codegen::GpuArgument;
using Kind = codegen::GpuBuffer::Kind;

// Past this a plan's variants are forgotten. Their code is not.
constexpr size_t kMostVariants = 1024;

}  // namespace

KernelVariant::KernelVariant(Gpu& gpu, const codegen::GpuPlan& plan)
    : temporary_bytes_(plan.temporary_bytes) {
  for (const codegen::GpuStage& planned : plan.stages) {
    Stage& stage = stages_.emplace_back();
    stage.call.function = gpu.function_for(planned);
    stage.call.blocks = planned.blocks;
    stage.call.parts = planned.parts;
    stage.call.threads = planned.threads;
    stage.table_rows = planned.table_rows;
    for (size_t id = 0; id < planned.buffers.size(); ++id) {
      if (planned.buffers[id].kind == Kind::kRegisters) continue;
      stage.buffers.emplace_back(planned.buffers[id], byte_size(planned.kernel.buffers[id].dtype));
    }
    stage.call.parameters.resize(stage.buffers.size());
    for (const ir::Size& size : planned.sizes) stage.call.parameters.push_back(size.hint());
  }
}

KernelCall KernelVariant::call(size_t launch, std::byte* const* arguments,
                               std::byte* temporary) const {
  KernelCall call = stages_[launch].call;
  uint64_t* parameter = call.parameters.data();
  for (const auto& [buffer, element_bytes] : stages_[launch].buffers) {
    const std::byte* address =
        (buffer.kind == Kind::kTemporary ? temporary : arguments[buffer.argument]) +
        buffer.byte_offset;
    if (buffer.kind == Kind::kValue) {
      std::memcpy(parameter++, address, element_bytes);
    } else {
      *parameter++ = reinterpret_cast<uintptr_t>(address);
    }
  }
  return call;
}

codegen::GpuPlan KernelVariants::plan(const Key& key) const {
  std::vector<GpuArgument> arguments;
  arguments.reserve(is_on_host_.size());
  for (const bool is_on_host : is_on_host_) {
    arguments.push_back(is_on_host ? GpuArgument::kOnHost : GpuArgument::kAligned);
  }
  const std::span<const int64_t> numbers(key);
  for (const int64_t argument : numbers.subspan(plan_.symbols.size())) {
    arguments[argument] = GpuArgument::kUnaligned;
  }
  return plan_for_gpu(plan_, numbers.first(plan_.symbols.size()), arguments, batch_size_,
                      gpu_.target());
}

std::shared_ptr<const KernelVariant> KernelVariants::find(const Key& key) try {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = variants_.find(key); known != variants_.end()) return known->second;
  }
  ir::pass_fault_point();
  auto variant = std::make_shared<const KernelVariant>(gpu_, plan(key));
  const std::scoped_lock lock(mutex_);
  if (variants_.size() == kMostVariants) variants_.clear();
  return variants_[key] = std::move(variant);
} catch (const std::exception& fault) {
  throw PlanningFault(fault.what());
}

}  // namespace framejit::runtime::cuda
