#include "codegen/cuda/gpu_plan.h"

#include <algorithm>
#include <bit>
#include <map>

#include "codegen/cuda/gpu_layout.h"
#include "ir/layout.h"
#include "partition/plan_symbols.h"

namespace framejit::codegen {
namespace {

using ir::Size;
using partition::BufferId;
using partition::Index;
using partition::KernelPlan;
using partition::LoopNest;
using partition::Store;
using partition::StoreKind;

constexpr int64_t kTemporaryAlignment = 256;
// A loop this long gets vectors even if its odd end needs a launch of its own.
constexpr int64_t kWorthATail = 1 << 22;
constexpr int64_t kMostParameterWords = 32764 / 8;  // since CUDA 12.1
constexpr size_t kFewestTableRows = 16;

void set_hints(KernelPlan& kernel, std::span<const int64_t> symbols) {
  for (Size* size : sizes_in(kernel)) {
    if (size->is_constant()) continue;
    *size = substitute(*size, [&](const ir::Symbol& symbol) {
      return Size(ir::Symbol{.id = symbol.id, .hint = symbols[symbol.id]});
    });
  }
}

// The strides of the first `depth` loops over blocks of `size` elements that lie end to end.
void stack_blocks(Index& index, const LoopNest& nest, size_t depth, Size size) {
  for (size_t loop = depth; loop-- > 0;) {
    index.strides[loop] = size;
    size *= nest.loops[loop].size;
  }
}

class Planner {
 public:
  Planner(KernelPlan kernel, std::span<const GpuArgument> arguments, const GpuTarget& target)
      : kernel_(std::move(kernel)), target_(target) {
    for (uint32_t id = 0; id < kernel_.buffers.size(); ++id) {
      buffers_.push_back(
          id < arguments.size()
              ? GpuBuffer{.argument = id, .is_aligned = arguments[id] == GpuArgument::kAligned}
              : GpuBuffer{.kind = GpuBuffer::Kind::kRegisters});
    }
    for (LoopNest& nest : kernel_.passes) {
      for_each_access(nest, [&](BufferId& id, Index& index) {
        if (id >= arguments.size() || arguments[id] != GpuArgument::kOnHost) return;
        const ir::DType dtype = kernel_.buffers[id].dtype;
        const int64_t offset = std::exchange(index.offset, 0).hint() * byte_size(dtype);
        id = add_buffer(dtype, {GpuBuffer::Kind::kValue, id, offset});
      });
    }
  }

  GpuPlan plan() && {
    if (kernel_.passes.size() > 1) {
      GpuStage stage = stage_of(kernel_.passes, kernel_.row_depth);
      if (choose_layout(stage, target_)) {
        append(std::move(stage));
        return std::move(plan_);
      }
      move_scratch_to_memory();
    }
    for (LoopNest& nest : kernel_.passes) add_pass(std::move(nest));
    return std::move(plan_);
  }

 private:
  BufferId add_buffer(ir::DType dtype, GpuBuffer buffer) {
    kernel_.buffers.push_back({dtype});
    buffers_.push_back(buffer);
    return buffers_.size() - 1;
  }

  GpuBuffer reserve(int64_t elements, ir::DType dtype) {
    const int64_t offset = plan_.temporary_bytes;
    const int64_t bytes = elements * byte_size(dtype);
    plan_.temporary_bytes +=
        (bytes + kTemporaryAlignment - 1) / kTemporaryAlignment * kTemporaryAlignment;
    return {.kind = GpuBuffer::Kind::kTemporary, .byte_offset = offset};
  }

  [[nodiscard]] GpuStage stage_of(std::vector<LoopNest> passes, size_t row_depth) const {
    return {
        .kernel = {.buffers = kernel_.buffers, .row_depth = row_depth, .passes = std::move(passes)},
        .buffers = buffers_};
  }

  // Gives each row a scratch of its own, so that the passes can be launches.
  void move_scratch_to_memory() {
    std::map<BufferId, Size> extents;
    for (LoopNest& nest : kernel_.passes) {
      for_each_access(nest, [&](BufferId id, const Index& index) {
        if (kernel_.buffers[id].scratch_size == 0) return;
        Size end = index.offset + 1;
        for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
          const Size& stride = index.strides[loop];
          if (stride.hint() > 0) end += stride * (nest.loops[loop].size - 1);
        }
        if (end.hint() > extents[id].hint()) extents[id] = end;
      });
    }
    for (LoopNest& nest : kernel_.passes) {
      for_each_access(nest, [&](BufferId id, Index& index) {
        if (extents.contains(id)) stack_blocks(index, nest, kernel_.row_depth, extents.at(id));
      });
    }
    const LoopNest& first = kernel_.passes.front();
    const int64_t rows = first.iterations().hint() / first.iterations(kernel_.row_depth).hint();
    for (const auto& [id, extent] : extents) {
      kernel_.buffers[id].scratch_size = 0;
      buffers_[id] = reserve(rows * extent.hint(), kernel_.buffers[id].dtype);
    }
  }

  void add_pass(LoopNest nest) {
    GpuStage stage = stage_of({std::move(nest)}, 0);
    choose_layout(stage, target_);
    LoopNest& ordered = stage.kernel.passes.front();
    if (stage.parts > 1) {
      LoopNest rest = split_off_totals(stage);
      append(std::move(stage));
      add_pass(std::move(rest));
    } else if (has_odd_end(stage)) {
      LoopNest tail = split_off_tail(ordered);
      add_pass(std::move(ordered));
      add_pass(std::move(tail));
    } else {
      append(std::move(stage));
    }
  }

  static bool has_odd_end(const GpuStage& stage) {
    const std::vector<partition::Loop>& loops = stage.kernel.passes.front().loops;
    return stage.layout == GpuStage::Layout::kFlat && loops.size() == 1 && stage.width == 1 &&
           loops[0].size.hint() >= kWorthATail && loops[0].size.hint() % kWidestAccess != 0 &&
           !stage.kernel.passes.front().has(StoreKind::kScatter);
  }

  static LoopNest split_off_tail(LoopNest& nest) {
    const Size even = floor_div(nest.loops[0].size, kWidestAccess) * kWidestAccess;
    LoopNest tail = nest;
    tail.loops[0].size -= even;
    tail.for_each_index([&](Index& index) { index.offset += index.strides[0] * even; });
    nest.loops[0].size = even;
    return tail;
  }

  // Makes each part of a reduction leave its totals in memory. Returns the pass that combines them.
  LoopNest split_off_totals(GpuStage& stage) {
    LoopNest& nest = stage.kernel.passes.front();
    const size_t depth = stage.kernel.row_depth;
    LoopNest rest{.loops = nest.loops};
    rest.loops.resize(depth);
    rest.loops.push_back({stage.parts, true});
    for (Store& store : nest.stores) {
      if (store.kind != StoreKind::kReduce) continue;
      Store& last = rest.stores.emplace_back(store);
      last.value = rest.body.size();
      last.index.strides.resize(depth);
      last.index.strides.emplace_back(0);

      const ir::DType dtype = kernel_.buffers[store.buffer].dtype;
      store.buffer = add_buffer(dtype, reserve(stage.parts * stage.item_count().hint(), dtype));
      store.index = {.strides = ir::Shape(nest.loops.size(), 0)};
      stack_blocks(store.index, nest, depth, 1);

      Index partial = store.index;
      partial.strides.resize(depth);
      partial.strides.push_back(stage.item_count());
      rest.body.push_back({.primitive = ir::Primitive::kLoad,
                           .dtype = dtype,
                           .buffer = store.buffer,
                           .index = std::move(partial)});
    }
    return rest;
  }

  // Leaves the stage only the buffers that it uses.
  void append(GpuStage stage) {
    stage.kernel.buffers.clear();
    stage.buffers.clear();
    std::map<BufferId, BufferId> renumbered;
    for (LoopNest& nest : stage.kernel.passes) {
      for_each_access(nest, [&](BufferId& id, const Index& /*index*/) {
        const auto [entry, is_new] = renumbered.try_emplace(id, renumbered.size());
        if (is_new) {
          stage.kernel.buffers.push_back(kernel_.buffers[id]);
          stage.buffers.push_back(buffers_[id]);
        }
        id = entry->second;
      });
    }
    finish_stage(stage);
    plan_.stages.push_back(std::move(stage));
  }

  KernelPlan kernel_;
  const GpuTarget& target_;
  std::vector<GpuBuffer> buffers_;
  GpuPlan plan_;
};

}  // namespace

GpuPlan plan_for_gpu(KernelPlan kernel, std::span<const int64_t> symbols,
                     std::span<const GpuArgument> arguments, size_t batch_size,
                     const GpuTarget& target) {
  set_hints(kernel, symbols);
  GpuPlan plan = Planner(std::move(kernel), arguments, target).plan();
  if (batch_size == 1) return plan;
  for (GpuStage& stage : plan.stages) {
    stage.table_rows = std::min<int64_t>(std::bit_ceil(std::max(batch_size, kFewestTableRows)),
                                         kMostParameterWords / (stage.parameter_count() + 1));
  }
  return plan;
}

}  // namespace framejit::codegen
