#include "codegen/cpu_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "codegen/cpu_kernel.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using ir::Size;
using partition::Instruction;
using partition::Loop;
using partition::LoopNest;
using partition::StoreKind;
using partition::typical;

// Two registers on AVX2, which hides more latency than one.
constexpr int64_t kLanes = 16;
constexpr int64_t kEnoughTasks = 128;
constexpr int64_t kShares = 1024;
// Totals of columns must fit on the stack, and like long runs of memory.
constexpr int64_t kLargestBlock = 2048;
constexpr int64_t kEnoughTasksWithTotals = 8;
// Rows whose number varies are not cut into blocks if they are known to be this short.
constexpr int64_t kLongestUncutRow = 1 << 14;
// A reduction this small, or this short, can run down one vector of columns at a time.
constexpr int64_t kCachedElements = 1 << 15;
constexpr int64_t kShortColumn = 32;
constexpr int64_t kFewColumns = 64;
constexpr int64_t kLightBody = 16;
constexpr int64_t kStreamedElements = 1 << 18;
constexpr int64_t kLongestPrefetchedRow = 1 << 15;
// Tiles are visited panel by panel, so that both sides use runs of neighbouring cache lines.
constexpr int64_t kPanelHeight = 256;
constexpr int64_t kPanelWidth = 64;

bool is_at_most(const Size& size, int64_t limit) {
  return size.is_constant() && size.hint() <= limit;
}

// Lanes of a scatter must not meet.
bool can_scatter_vectors(const LoopNest& nest) {
  const std::vector<bool> varies =
      find_moving_values(nest, nest.loops.size() - 1, nest.loops.size());
  return !nest.loops.back().is_serial &&
         std::ranges::none_of(nest.stores[0].index.indirect,
                              [&](const auto& term) { return varies[term.first]; });
}

// Gives the length of a panel along this loop, and notes the loop if tiles may overhang it.
int64_t plan_side(LoopNest& nest, size_t loop, int64_t longest_panel, CpuPlan::Pass& pass) {
  const Size& size = nest.loops[loop].size;
  if (size.is_constant() && size.hint() % pass.lanes == 0)
    return std::gcd(size.hint(), longest_panel);
  partition::Index left{size, ir::Shape(nest.loops.size())};
  left.strides[loop] = -1;
  pass.ragged_sides.push_back(nest.body.size());
  nest.body.push_back(
      {.primitive = ir::Primitive::kIndex, .dtype = ir::DType::kInt64, .index = left});
  return longest_panel;
}

// Tiles the innermost loop with one along which some load that it strides over is contiguous.
std::optional<CpuPlan::Pass> tile_for_transposed_load(LoopNest& nest, unsigned side) {
  const size_t inner = nest.loops.size() - 1;
  const bool may_be_ragged =
      !is_at_most(nest.iterations(), kCachedElements);  // It doubles the code.
  const auto suits_tiles = [&](size_t loop) {
    const int64_t size = typical(nest.loops[loop].size);
    return may_be_ragged ? size >= side : size % side == 0;
  };
  if (nest.has(StoreKind::kReduce) || nest.has(StoreKind::kScatter) || !suits_tiles(inner)) {
    return std::nullopt;
  }
  for (const Instruction& load : nest.body) {
    if (!load.is_load() || !load.index.indirect.empty() ||
        typical(load.index.strides[inner]) < side)
      continue;
    const size_t across =
        std::ranges::find(load.index.strides, Size(1)) - load.index.strides.begin();
    if (across >= inner || !suits_tiles(across)) continue;
    CpuPlan::Pass pass{.lanes = side, .is_tiled = true};
    const int64_t height = plan_side(nest, across, kPanelHeight, pass);
    const int64_t width = plan_side(nest, inner, kPanelWidth, pass);
    // From (across, inner) to (panel, panel, tile, tile, across, inner).
    split_loop(nest, inner, width);
    split_loop(nest, across, height);
    move_loop(nest, across + 1, inner + 1);
    split_loop(nest, inner + 2, side);
    split_loop(nest, inner + 1, side);
    move_loop(nest, inner + 2, inner + 3);
    pass.vector_loop = nest.loops.size() - 1;
    return pass;
  }
  return std::nullopt;
}

// Narrow integers get more lanes, as long as every access is a plain one.
int64_t lanes_for(const LoopNest& nest) {
  int64_t widest = 1;
  for (const Instruction& instruction : nest.body) {
    widest = std::max(widest, is_floating(instruction.dtype) ? 4 : byte_size(instruction.dtype));
    if (info(instruction.primitive).cost > info(ir::Primitive::kLoad).cost) return kLanes;
  }
  for (const partition::Access& access : accesses_of(nest)) {
    if (std::abs(typical(access.index->strides.back())) > 1) return kLanes;
  }
  return kLanes * 4 / std::min<int64_t>(widest, 4);
}

// Whether a reduction that keeps its innermost loop should run down one vector of it at a time.
bool prefers_whole_columns(const LoopNest& nest, size_t first_serial) {
  Size height = 1;
  for (const Loop& loop : nest.loops) height *= loop.is_serial ? loop.size : 1;
  return is_at_most(nest.iterations(first_serial), kCachedElements) ||
         is_at_most(height, kShortColumn) ||
         (!height.is_constant() && is_at_most(nest.loops.back().size, kFewColumns));
}

CpuPlan::Pass plan_pass(LoopNest& nest, size_t row_depth, const HostTarget& target) {
  if (nest.loops.size() == row_depth ||
      (nest.has(StoreKind::kScatter) && !can_scatter_vectors(nest))) {
    return {};
  }
  const auto side = static_cast<unsigned>(target.vector_bytes) / 4;
  if (row_depth == 0) {
    if (auto tiled = tile_for_transposed_load(nest, side)) return *tiled;
  }

  size_t vector_loop = nest.loops.size() - 1;
  const Loop inner = nest.loops.back();
  const int64_t length = typical(inner.size);
  int64_t lanes = lanes_for(nest);
  if (nest.has(StoreKind::kReduce)) {
    // Longer vectors break up the chain of dependent additions.
    if (lanes == kLanes && nest.cost() <= kLightBody && length % (2 * kLanes) == 0 &&
        (length >= 8 * kLanes || !inner.is_serial)) {
      lanes *= 2;
    }
    const size_t first_serial =
        std::ranges::find_if(nest.loops, &Loop::is_serial) - nest.loops.begin();
    if (!inner.is_serial && prefers_whole_columns(nest, first_serial)) {
      move_loop(nest, vector_loop, first_serial);
      vector_loop = first_serial;
    }
  }
  return {vector_loop,
          static_cast<unsigned>(std::min<int64_t>(lanes, std::bit_ceil<uint64_t>(length)))};
}

// Later passes leave memory idle, so the costliest of them asks for the first pass's next row.
void plan_prefetches(CpuPlan& plan) {
  const partition::KernelPlan& kernel = plan.kernel;
  const LoopNest& first = kernel.passes.front();
  if (kernel.row_depth == 0 || first.loops.size() != kernel.row_depth + 1 ||
      is_at_most(first.iterations(), kStreamedElements - 1) ||
      typical(first.loops.back().size) > kLongestPrefetchedRow) {
    return;
  }
  std::optional<size_t> best;
  for (size_t pass = 1; pass < kernel.passes.size(); ++pass) {
    const LoopNest& nest = kernel.passes[pass];
    if (nest.loops.size() == first.loops.size() && nest.iterations() == first.iterations() &&
        (!best || nest.cost() > kernel.passes[*best].cost())) {
      best = pass;
    }
  }
  if (!best) return;
  for (Instruction load : first.body) {
    if (!load.is_load() || !load.index.indirect.empty() || load.index.strides.back() != 1) continue;
    const Size to_next_row = load.index.strides[kernel.row_depth - 1];
    load.index.offset += to_next_row;
    if (to_next_row != 0) plan.passes[*best].prefetches.push_back(std::move(load));
  }
}

// How many of the outer loops could count tasks.
size_t independent_depth(const CpuPlan& plan) {
  const std::vector<Loop>& loops = plan.kernel.passes.front().loops;
  const CpuPlan::Pass& pass = plan.passes.front();
  if (plan.passes.size() > 1) return plan.kernel.row_depth;
  // A ragged panel's loops end early, which a task's cannot.
  const size_t tile_loops = !pass.ragged_sides.empty() ? 3 : (pass.is_tiled ? 1 : 0);
  const size_t first_serial = std::ranges::find_if(loops, &Loop::is_serial) - loops.begin();
  return std::min(pass.vector_loop.value_or(loops.size()) - tile_loops, first_serial);
}

// The vector loop, if it could be cut into blocks.
const Loop* divisible_loop(const CpuPlan& plan) {
  const LoopNest& nest = plan.kernel.passes.front();
  const std::optional<size_t> loop = plan.passes.front().vector_loop;
  return plan.passes.size() == 1 && loop && !nest.loops[*loop].is_serial &&
                 !nest.has(StoreKind::kScatter)
             ? &nest.loops[*loop]
             : nullptr;
}

bool keeps_totals(const CpuPlan& plan) {
  const LoopNest& nest = plan.kernel.passes.front();
  return nest.has(StoreKind::kReduce) && plan.passes.front().vector_loop == nest.loops.size() - 1;
}

void plan_fixed_tasks(CpuPlan& plan) {
  const int64_t wanted_tasks = useful_threads(plan.kernel.cost().hint()) < 2 ? 1 : kEnoughTasks;
  const size_t deepest = independent_depth(plan);
  while (plan.task_count < wanted_tasks && plan.task_depth < deepest) {
    plan.task_count *= plan.kernel.passes.front().loops[plan.task_depth++].size.hint();
  }
  const Loop* loop = divisible_loop(plan);
  if (loop == nullptr) return;
  const auto even_share = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(ceil_div(loop->size * plan.task_count, wanted_tasks).hint()));
  const int64_t block = keeps_totals(plan)
                            ? std::clamp(even_share * (kEnoughTasks / kEnoughTasksWithTotals),
                                         CpuPlan::kSmallestBlock, kLargestBlock)
                            : std::max(even_share, CpuPlan::kSmallestBlock);
  if (block < loop->size.hint()) {
    plan.block_size = block;
    plan.block_count = ceil_div(loop->size, block).hint();
    plan.task_count *= plan.block_count;
  }
}

void plan_varying_tasks(CpuPlan& plan) {
  plan.has_varying_work = true;
  plan.task_depth = independent_depth(plan);
  if (const Loop* loop = divisible_loop(plan)) {
    const bool has_totals = keeps_totals(plan);
    const bool has_rows = !has_totals && plan.task_depth > 0;
    if (!is_at_most(loop->size, has_rows ? kLongestUncutRow : CpuPlan::kSmallestBlock)) {
      plan.block_size = has_totals ? kLargestBlock : CpuPlan::kAnyBlockSize;
      plan.wanted_blocks = has_totals ? kEnoughTasksWithTotals : kEnoughTasks;
    }
  }
  if (plan.task_depth > 0 || plan.block_size != 0) plan.task_count = kShares;
}

}  // namespace

CpuPlan plan_for_cpu(partition::KernelPlan kernel, const HostTarget& target) {
  CpuPlan plan{.kernel = std::move(kernel)};
  for (LoopNest& pass : plan.kernel.passes) {
    plan.passes.push_back(plan_pass(pass, plan.kernel.row_depth, target));
  }
  plan_prefetches(plan);
  if (plan.kernel.cost().is_constant()) {
    plan_fixed_tasks(plan);
  } else {
    plan_varying_tasks(plan);
  }
  return plan;
}

}  // namespace framejit::codegen
