#include "partition/loop_order.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

namespace framejit::partition {
namespace {

constexpr int64_t kTypicalLanes = 16;
constexpr double kScatteredAccessCost = 24;
constexpr double kAcrossLanesCost = 10;

// The index whose order the loops should follow: the store's, or else the widest load's.
const Index& leading_index(const LoopNest& nest) {
  const Store& store = nest.stores.front();
  const Index* leader = &store.index;
  if (store.kind == StoreKind::kAssign) return *leader;
  int64_t widest = 0;
  for (const Instruction& load : nest.body) {
    if (!load.is_load()) continue;
    int64_t count = 1;
    for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
      if (load.index.strides[loop] != 0) count *= nest.loops[loop].size.hint();
    }
    if (count > widest) leader = &load.index;
    widest = std::max(widest, count);
  }
  return *leader;
}

void sort_by_stride(LoopNest& nest) {
  std::vector<size_t> order;
  for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
    if (nest.loops[loop].size != 1) order.push_back(loop);
  }
  if (!nest.has(StoreKind::kScatter)) {
    const Index& leader = leading_index(nest);
    std::ranges::stable_sort(order, std::less{}, [&](size_t loop) {
      const int64_t stride = std::abs(leader.strides[loop].hint());
      return std::pair(nest.loops[loop].is_serial,
                       stride == 0 ? std::numeric_limits<int64_t>::min() : -stride);
    });
  }
  reorder_loops(nest, order);
}

// The cost of one iteration if this loop is the one that runs across lanes.
double cost_as_innermost(const LoopNest& nest, size_t loop) {
  double serial_count = 1;
  for (const Loop& each : nest.loops)
    serial_count *= each.is_serial ? static_cast<double>(typical(each.size)) : 1;
  const auto access_cost = [&](const Index& index, bool moves_indirectly) {
    const Size& stride = index.strides[loop];
    if (!moves_indirectly && (stride == 0 || stride == 1)) return 0.0;
    return !moves_indirectly && (stride == 2 || stride == -1) ? 2.0 : kScatteredAccessCost;
  };
  auto per_vector = static_cast<double>(nest.cost());
  std::vector<bool> moves(nest.body.size());
  for (size_t value = 0; value < nest.body.size(); ++value) {
    const Instruction& instruction = nest.body[value];
    for_each_operand(instruction,
                     [&](ValueId operand) { moves[value] = moves[value] || moves[operand]; });
    if (instruction.is_load()) per_vector += access_cost(instruction.index, moves[value]);
    if (instruction.has_index() && instruction.index.strides[loop] != 0) moves[value] = true;
  }
  // A scattered store costs more than a scattered load.
  per_vector += 2 * access_cost(nest.stores.front().index, false) / serial_count;
  const int64_t size = typical(nest.loops[loop].size);
  const int64_t vectors = (size + kTypicalLanes - 1) / kTypicalLanes;
  const double cost = per_vector * static_cast<double>(vectors) / static_cast<double>(size);
  return nest.loops[loop].is_serial ? cost + (kAcrossLanesCost / serial_count) : cost;
}

}  // namespace

void order_loops(LoopNest& nest) {
  sort_by_stride(nest);
  merge_loops(nest);
  if (nest.loops.size() < 2 || nest.has(StoreKind::kScatter)) return;
  // Departing from the order of memory has costs in the caches that the estimate leaves out.
  constexpr double kClearlyBetter = 0.75;
  size_t best = nest.loops.size() - 1;
  for (size_t loop = best; loop-- > 0;) {
    if (cost_as_innermost(nest, loop) < kClearlyBetter * cost_as_innermost(nest, best)) best = loop;
  }
  move_loop(nest, best, nest.loops.size() - 1);
}

}  // namespace framejit::partition
