#include "codegen/cpu_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "codegen/cpu_kernel.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using partition::Instruction;
using partition::Loop;
using partition::LoopNest;
using partition::StoreKind;

// Two registers on AVX2, which hides more latency than one.
constexpr int64_t kLanes = 16;
constexpr int64_t kEnoughTasks = 128;
constexpr int64_t kSmallestBlock = 256;
constexpr int64_t kLargestBlock = 2048;
// A reduction this small, or this short, can run down one vector of columns at a time.
constexpr int64_t kCachedElements = 1 << 15;
constexpr int64_t kShortColumn = 32;
constexpr int64_t kLightBody = 16;
constexpr int64_t kStreamedElements = 1 << 18;
constexpr int64_t kLongestPrefetchedRow = 1 << 15;
// Tiles are visited panel by panel, so that both sides use runs of neighbouring cache lines.
constexpr int64_t kPanelHeight = 256;
constexpr int64_t kPanelWidth = 64;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

void move_loop(LoopNest& nest, size_t from, size_t to) {
  std::vector<size_t> order(nest.loops.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase(order, from);
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), from);
  reorder_loops(nest, order);
}

// Lanes of a scatter must not meet.
bool can_scatter_vectors(const LoopNest& nest) {
  std::vector<bool> varies(nest.body.size());
  for (size_t value = 0; value < nest.body.size(); ++value) {
    const Instruction& instruction = nest.body[value];
    varies[value] = instruction.has_index() && instruction.index.strides.back().hint() != 0;
    for_each_operand(instruction,
                     [&](size_t operand) { varies[value] = varies[value] || varies[operand]; });
  }
  return !nest.loops.back().is_serial &&
         std::ranges::none_of(nest.stores[0].index.indirect,
                              [&](auto term) { return varies[term.first]; });
}

// Tiles the innermost loop with one along which some load that it strides over is contiguous.
bool tile_for_transposed_load(LoopNest& nest, int64_t side) {
  const size_t inner = nest.loops.size() - 1;
  if (nest.has(StoreKind::kReduce) || nest.has(StoreKind::kScatter) ||
      nest.loops[inner].size.hint() % side != 0) {
    return false;
  }
  for (const Instruction& load : nest.body) {
    if (!load.is_load() || !load.index.indirect.empty() || load.index.strides[inner].hint() < side)
      continue;
    const size_t across =
        std::ranges::find(load.index.strides, ir::Size(1)) - load.index.strides.begin();
    if (across >= inner || nest.loops[across].size.hint() % side != 0) continue;
    const int64_t height = std::gcd(nest.loops[across].size.hint(), kPanelHeight);
    const int64_t width = std::gcd(nest.loops[inner].size.hint(), kPanelWidth);
    // From (across, inner) to (panel, panel, tile, tile, across, inner).
    split_loop(nest, inner, width);
    split_loop(nest, across, height);
    move_loop(nest, across + 1, inner + 1);
    split_loop(nest, inner + 2, side);
    split_loop(nest, inner + 1, side);
    move_loop(nest, inner + 2, inner + 3);
    return true;
  }
  return false;
}

// Narrow integers get more lanes, as long as every access is a plain one.
int64_t lanes_for(const LoopNest& nest) {
  int64_t widest = 1;
  for (const Instruction& instruction : nest.body) {
    widest = std::max(widest, is_floating(instruction.dtype) ? 4 : byte_size(instruction.dtype));
    if (info(instruction.primitive).cost > info(ir::Primitive::kLoad).cost) return kLanes;
  }
  for (const partition::Access& access : accesses_of(nest)) {
    if (std::abs(access.index->strides.back().hint()) > 1) return kLanes;
  }
  return kLanes * 4 / std::min<int64_t>(widest, 4);
}

CpuPlan::Pass plan_pass(LoopNest& nest, size_t row_depth, const HostTarget& target) {
  if (nest.loops.size() == row_depth ||
      (nest.has(StoreKind::kScatter) && !can_scatter_vectors(nest))) {
    return {};
  }
  const auto side = static_cast<unsigned>(target.vector_bytes) / 4;
  if (row_depth == 0 && tile_for_transposed_load(nest, side))
    return {nest.loops.size() - 1, side, true};

  size_t vector_loop = nest.loops.size() - 1;
  const Loop inner = nest.loops.back();
  int64_t lanes = lanes_for(nest);
  if (nest.has(StoreKind::kReduce)) {
    // Longer vectors break up the chain of dependent additions.
    if (lanes == kLanes && nest.cost() <= kLightBody && inner.size.hint() % (2 * kLanes) == 0 &&
        (inner.size.hint() >= 8 * kLanes || !inner.is_serial)) {
      lanes *= 2;
    }
    const size_t first_serial =
        std::ranges::find_if(nest.loops, &Loop::is_serial) - nest.loops.begin();
    const int64_t elements = nest.iterations(first_serial).hint();
    if (!inner.is_serial &&
        (elements <= kCachedElements || elements / inner.size.hint() <= kShortColumn)) {
      move_loop(nest, vector_loop, first_serial);
      vector_loop = first_serial;
    }
  }
  return {vector_loop, static_cast<unsigned>(
                           std::min<int64_t>(lanes, std::bit_ceil<uint64_t>(inner.size.hint())))};
}

// Later passes leave memory idle, so the costliest of them asks for the first pass's next row.
void plan_prefetches(CpuPlan& plan) {
  const partition::KernelPlan& kernel = plan.kernel;
  const LoopNest& first = kernel.passes.front();
  if (kernel.row_depth == 0 || first.loops.size() != kernel.row_depth + 1 ||
      first.iterations().hint() < kStreamedElements ||
      first.loops.back().size.hint() > kLongestPrefetchedRow) {
    return;
  }
  std::optional<size_t> best;
  for (size_t pass = 1; pass < kernel.passes.size(); ++pass) {
    const LoopNest& nest = kernel.passes[pass];
    if (nest.loops.size() == first.loops.size() &&
        nest.iterations().hint() == first.iterations().hint() &&
        (!best || nest.cost() > kernel.passes[*best].cost())) {
      best = pass;
    }
  }
  if (!best) return;
  for (Instruction load : first.body) {
    if (!load.is_load() || !load.index.indirect.empty() || load.index.strides.back().hint() != 1)
      continue;
    const int64_t to_next_row = load.index.strides[kernel.row_depth - 1].hint();
    load.index.offset += to_next_row;
    if (to_next_row != 0) plan.passes[*best].prefetches.push_back(std::move(load));
  }
}

}  // namespace

CpuPlan plan_for_cpu(partition::KernelPlan kernel, const HostTarget& target) {
  CpuPlan plan{.kernel = std::move(kernel)};
  for (LoopNest& pass : plan.kernel.passes) {
    plan.passes.push_back(plan_pass(pass, plan.kernel.row_depth, target));
  }
  plan_prefetches(plan);
  const int64_t threads = useful_threads(plan.kernel.cost().hint());
  const int64_t wanted_tasks = threads < 2 ? 1 : kEnoughTasks;
  const bool has_one_pass = plan.passes.size() == 1;
  const LoopNest& nest = plan.kernel.passes.front();
  const CpuPlan::Pass& pass = plan.passes.front();
  const size_t deepest =
      has_one_pass ? pass.vector_loop.value_or(nest.loops.size()) - (pass.is_tiled ? 1 : 0)
                   : plan.kernel.row_depth;
  while (plan.task_count < wanted_tasks && plan.task_depth < deepest &&
         !nest.loops[plan.task_depth].is_serial) {
    plan.task_count *= nest.loops[plan.task_depth++].size.hint();
  }

  if (has_one_pass && pass.vector_loop && !nest.loops[*pass.vector_loop].is_serial &&
      !nest.has(StoreKind::kScatter)) {
    const int64_t size = nest.loops[*pass.vector_loop].size.hint();
    const auto even_share = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(ceil_div(size * plan.task_count, wanted_tasks)));
    // Totals of columns must fit on the stack, and like long runs of memory.
    const bool keeps_totals =
        nest.has(StoreKind::kReduce) && *pass.vector_loop == nest.loops.size() - 1;
    const int64_t block = keeps_totals ? std::clamp(16 * even_share, kSmallestBlock, kLargestBlock)
                                       : std::max(even_share, kSmallestBlock);
    if (block < size) {
      plan.block_size = block;
      plan.block_count = ceil_div(size, block);
      plan.task_count *= plan.block_count;
    }
  }
  return plan;
}

}  // namespace framejit::codegen
