#include "partition/fusion_group.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>

#include "ir/layout.h"
#include "partition/plan_symbols.h"

namespace framejit::partition {
namespace {

constexpr size_t kMostInstructions = 400;
constexpr size_t kMostPasses = 10;
constexpr int64_t kMostScratchBytes = 256 << 10;
// One limit serves all choices about rows whose length varies, so that they make few variants.
constexpr int64_t kLongestUsualRow = 1 << 14;
// With less work than this a kernel needs no threads, and so not many rows.
constexpr int64_t kSmallCost = 1 << 18;
constexpr int64_t kEnoughRows = 8;
// A pass with no loop inside the rows has no vectors. Beside a long row that does not matter.
constexpr int64_t kLongRow = 128;
constexpr int64_t kCheapWithoutVectors = 24;

size_t depth_of(const LoopNest& nest, const Size& rows) {
  size_t depth = 0;
  for (Size count = 1; count != rows; ++depth) count *= nest.loops[depth].size;
  return depth;
}

// Whether these accesses, each with its nest, keep different rows apart. If so, gives the range of
// addresses that the first row uses.
using PlacedIndex = std::pair<const Index*, const LoopNest*>;
std::optional<std::pair<Size, Size>> row_extent(const std::vector<PlacedIndex>& accesses,
                                                size_t depth, ir::Premises& premises) {
  const auto& [first, first_nest] = accesses.front();
  auto extent = address_range(*first, first_nest->loops, premises, depth);
  for (const auto& [index, nest] : accesses) {
    if (!index->indirect.empty() ||
        !std::equal(first->strides.begin(), first->strides.begin() + static_cast<ptrdiff_t>(depth),
                    index->strides.begin())) {
      return std::nullopt;
    }
    const auto [low, high] = address_range(*index, nest->loops, premises, depth);
    extent = {premises.min(extent.first, low), premises.max(extent.second, high)};
  }
  ir::Shape sizes{extent.second - extent.first + 1};
  ir::Shape strides{1};
  for (size_t loop = 0; loop < depth; ++loop) {
    sizes.push_back(first_nest->loops[loop].size);
    strides.push_back(premises.abs(first->strides[loop]));
  }
  return ir::has_distinct_elements(sizes, strides, premises) ? std::optional(extent) : std::nullopt;
}

bool may_conflict(const Access& first, const Access& second) {
  if (first.buffer != second.buffer) return false;
  if (first.store == nullptr || second.store == nullptr) return first.store != second.store;
  return first.store->tensor != second.store->tensor;
}

// Whether running `later` row by row after `earlier` is the same as running it after all rows.
bool rows_are_independent(const LoopNest& earlier, const LoopNest& later, size_t depth,
                          ir::Premises& premises) {
  const std::vector<Access> later_accesses = accesses_of(later);
  for (const Access& first : accesses_of(earlier)) {
    for (const Access& second : later_accesses) {
      if (may_conflict(first, second) &&
          !row_extent({{first.index, &earlier}, {second.index, &later}}, depth, premises)) {
        return false;
      }
    }
  }
  return true;
}

// The same, iteration by iteration, for nests with equal loops.
bool iterations_are_independent(const LoopNest& earlier, const LoopNest& later) {
  const auto is_plain = [](const Access& access) {
    return access.index->indirect.empty() &&
           (access.store == nullptr || access.store->kind == StoreKind::kAssign);
  };
  const std::vector<Access> later_accesses = accesses_of(later);
  for (const Access& first : accesses_of(earlier)) {
    for (const Access& second : later_accesses) {
      if (may_conflict(first, second) &&
          !(is_plain(first) && is_plain(second) && *first.index == *second.index)) {
        return false;
      }
    }
  }
  return true;
}

// Loads of what `pass` stores become the stored values, and equal instructions are shared.
void append_to(LoopNest& pass, const LoopNest& nest) {
  std::vector<ValueId> renumbered;
  const auto renumber = [&](ValueId& value) { value = renumbered[value]; };
  const auto same_place = [](BufferId buffer, const Index& index) {
    return [buffer, &index](const Store& store) {
      return store.kind == StoreKind::kAssign && store.buffer == buffer && store.index == index;
    };
  };
  for (Instruction instruction : nest.body) {
    for_each_operand(instruction, renumber);
    const auto stored =
        std::ranges::find_if(pass.stores, same_place(instruction.buffer, instruction.index));
    if (instruction.is_load() && stored != pass.stores.end()) {
      renumbered.push_back(stored->value);
      continue;
    }
    renumbered.push_back(std::ranges::find(pass.body, instruction) - pass.body.begin());
    if (renumbered.back() == pass.body.size()) pass.body.push_back(std::move(instruction));
  }
  for (Store store : nest.stores) {
    renumber(store.value);
    std::erase_if(pass.stores, same_place(store.buffer, store.index));
    pass.stores.push_back(std::move(store));
  }
}

std::vector<LoopNest> joined(const std::vector<LoopNest>& nests, const LoopNest& last) {
  std::vector<LoopNest> all;
  all.reserve(nests.size() + 1);
  all.assign(nests.begin(), nests.end());
  all.push_back(last);
  return all;
}

// Whether the loops outside any serial one could count this many rows.
bool has_independent_rows(const LoopNest& nest, const Size& rows) {
  Size count = 1;
  for (const Loop& loop : nest.loops) {
    if (loop.is_serial) break;
    count *= loop.size;
  }
  return count.hint() >= rows.hint() && divide_exactly(count, rows);
}

// Splits loops until all the nests agree on those that count the rows.
bool align_rows(std::vector<LoopNest>& nests, const Size& rows) {
  Boundaries boundaries{rows};
  for (const LoopNest& nest : nests) {
    for (const Size& boundary : loop_boundaries(nest)) {
      if (boundary.hint() < rows.hint()) boundaries.insert(boundary);
    }
  }
  return std::ranges::all_of(nests, [&](LoopNest& nest) {
    if (!refine_loops(nest, boundaries)) return false;
    const auto row_loops = nest.loops | std::views::take(depth_of(nest, rows));
    return std::ranges::none_of(row_loops, &Loop::is_serial) &&
           std::ranges::equal(row_loops, nests.front().loops | std::views::take(row_loops.size()));
  });
}

bool last_follows_by_rows(const std::vector<LoopNest>& nests, size_t earlier_count,
                          const Size& rows, ir::Premises& premises) {
  const size_t depth = depth_of(nests.back(), rows);
  return std::ranges::all_of(nests | std::views::take(earlier_count), [&](const LoopNest& earlier) {
    return rows_are_independent(earlier, nests.back(), depth, premises);
  });
}

bool are_good_rows(const std::vector<LoopNest>& nests, const Size& rows, ir::Premises& premises) {
  Size row_cost = 0;
  int64_t longest_row = 1;
  for (const LoopNest& nest : nests) {
    const Size row = nest.iterations(depth_of(nest, rows));
    row_cost += row * nest.cost();
    longest_row = std::max(longest_row, typical(row));
  }
  const auto suits = [&](const LoopNest& nest) {
    if (nest.iterations() == rows)
      return longest_row >= kLongRow || nest.cost() <= kCheapWithoutVectors;
    return !nest.has(StoreKind::kReduce) || nest.loops.back().is_serial ||
           premises.rely_on(nest.loops.back().size <= KernelPlan::kMostColumnsInRow);
  };
  if (longest_row == 1 || !std::ranges::all_of(nests, suits)) return false;
  if (premises.prove(rows >= kEnoughRows)) return true;
  if (rows.is_constant()) return premises.favour(rows * row_cost <= kSmallCost);
  // A number that varies is at least 2, which will do unless the rows are huge.
  const auto has_short_rows = [&](const LoopNest& nest) {
    return premises.rely_on(nest.iterations(depth_of(nest, rows)) <= kLongestUsualRow);
  };
  return std::ranges::all_of(nests, has_short_rows) || premises.decide(rows >= kEnoughRows);
}

// Splitting may have left more than the one loop that a reduction can keep inside its serial ones.
bool is_valid_reduction(const LoopNest& nest) {
  const auto serial = std::ranges::find_if(nest.loops, &Loop::is_serial);
  return nest.loops.end() - std::ranges::find_if_not(serial, nest.loops.end(), &Loop::is_serial) <=
         1;
}

}  // namespace

FusionGroup::FusionGroup(Stage stage, ir::Premises& premises)
    : premises_(&premises), origins_(std::move(stage.origins)) {
  passes_.push_back(std::move(stage.nest));
}

bool FusionGroup::try_add(const Stage& stage) {
  size_t instructions = stage.nest.body.size();
  for (const LoopNest& pass : passes_) instructions += pass.body.size();
  if (instructions > kMostInstructions || stage.nest.has(StoreKind::kScatter) ||
      passes_.front().has(StoreKind::kScatter) ||
      (!try_join_last_pass(stage.nest) && !try_add_pass(stage.nest))) {
    return false;
  }
  origins_.insert(stage.origins.begin(), stage.origins.end());
  return true;
}

bool FusionGroup::try_join_last_pass(const LoopNest& nest) {
  if (nest.iterations() != passes_.back().iterations()) return false;
  std::vector<LoopNest> nests = joined(passes_, nest);
  LoopNest& pass = nests[nests.size() - 2];
  LoopNest& added = nests.back();
  if (!align_rows(nests, rows_) || !refine_loops(pass, loop_boundaries(added)) ||
      !refine_loops(added, loop_boundaries(pass))) {
    return false;
  }
  if (added.has(StoreKind::kReduce)) {
    if (pass.has(StoreKind::kReduce) && pass.loops != added.loops) return false;
    pass.loops = added.loops;
  }
  if (!is_valid_reduction(pass) || !iterations_are_independent(pass, added) ||
      !last_follows_by_rows(nests, nests.size() - 2, rows_, *premises_)) {
    return false;
  }
  append_to(pass, added);
  nests.pop_back();
  if (nests.size() > 1 && !are_good_rows(nests, rows_, *premises_)) return false;
  passes_ = std::move(nests);
  return true;
}

bool FusionGroup::try_add_pass(const LoopNest& nest) {
  if (passes_.size() == kMostPasses) return false;
  Boundaries candidates{rows_};
  if (passes_.size() == 1) {
    candidates = loop_boundaries(nest);
    candidates.merge(loop_boundaries(passes_.front()));
  }
  // The most rows give the shortest ones, which stay in the nearest cache.
  for (const Size& rows : candidates | std::views::reverse) {
    if (!has_independent_rows(nest, rows) || !has_independent_rows(passes_.front(), rows)) continue;
    std::vector<LoopNest> nests = joined(passes_, nest);
    if (align_rows(nests, rows) && last_follows_by_rows(nests, passes_.size(), rows, *premises_) &&
        are_good_rows(nests, rows, *premises_)) {
      passes_ = std::move(nests);
      rows_ = rows;
      return true;
    }
  }
  return false;
}

// Returns the size of the scratch, or zero if the buffer must stay as it is.
int64_t FusionGroup::move_to_scratch(BufferId buffer, int64_t most_elements) {
  if (passes_.size() == 1) return 0;
  const size_t depth = depth_of(passes_.front(), rows_);
  std::vector<PlacedIndex> accesses;
  for (const LoopNest& pass : passes_) {
    for (const Access& access : accesses_of(pass)) {
      if (access.buffer == buffer) accesses.emplace_back(access.index, &pass);
    }
  }
  const auto extent = row_extent(accesses, depth, *premises_);
  if (!extent) return 0;
  const Size needed = extent->second - extent->first + 1;
  int64_t room = most_elements;
  if (needed.is_constant()) {
    room = std::min(room, needed.hint());
  } else if (needed.hint() <= kLongestUsualRow) {
    room = std::min(room, kLongestUsualRow);
  }
  if (!premises_->rely_on(needed <= room)) return 0;
  for (Index* index : indices_into(buffer)) {
    index->offset -= extent->first;
    std::fill_n(index->strides.begin(), depth, 0);
  }
  return room;
}

std::vector<Index*> FusionGroup::indices_into(BufferId buffer) {
  std::vector<Index*> indices;
  for (LoopNest& pass : passes_) {
    for_each_access(pass, [&](BufferId accessed, Index& index) {
      if (accessed == buffer) indices.push_back(&index);
    });
  }
  return indices;
}

Size FusionGroup::remove_common_offset(BufferId buffer) {
  const std::vector<Index*> indices = indices_into(buffer);
  Size common = (*std::ranges::min_element(indices, ByHint{}, &Index::offset))->offset;
  for (Index* index : indices) index->offset -= common;
  return common;
}

void FusionGroup::remove_dead_stores(const std::function<bool(BufferId)>& is_private) {
  std::set<BufferId> loaded;
  for (LoopNest& pass : passes_ | std::views::reverse) {
    std::erase_if(pass.stores, [&](const Store& store) {
      return store.kind != StoreKind::kCheck && is_private(store.buffer) &&
             !loaded.contains(store.buffer);
    });
    remove_dead_instructions(pass);
    for (const Instruction& load : pass.body) {
      if (load.is_load()) loaded.insert(load.buffer);
    }
  }
  std::erase_if(passes_, [](const LoopNest& pass) { return pass.stores.empty(); });
}

FusionGroup::Finished FusionGroup::finish(const std::function<bool(BufferId)>& is_private) && {
  remove_dead_stores(is_private);

  // Buffers are numbered in order of use, so that equal kernels have equal plans.
  std::vector<std::pair<BufferId, KernelPlan::Buffer>> used;
  int64_t free_scratch = kMostScratchBytes;
  for (const LoopNest& pass : passes_) {
    const auto note = [&](BufferId id, ir::DType dtype) {
      if (std::ranges::count(used, id, &decltype(used)::value_type::first) != 0) return;
      const int64_t scratch =
          is_private(id) ? move_to_scratch(id, free_scratch / byte_size(dtype)) : 0;
      free_scratch -= scratch * byte_size(dtype);
      used.push_back({id, {dtype, scratch}});
    };
    for (const Instruction& load : pass.body) {
      if (load.is_load()) note(load.buffer, load.dtype);
    }
    for (const Store& store : pass.stores) {
      if (store.kind != StoreKind::kCheck) note(store.buffer, pass.body[store.value].dtype);
    }
  }
  std::ranges::stable_partition(used,
                                [](const auto& item) { return item.second.scratch_size == 0; });

  Finished finished;
  std::map<BufferId, BufferId> renumbered;
  for (const auto& [id, buffer] : used) {
    renumbered[id] = static_cast<BufferId>(finished.plan.buffers.size());
    finished.plan.buffers.push_back(buffer);
    if (buffer.scratch_size == 0) {
      finished.arguments.push_back({id, remove_common_offset(id) * byte_size(buffer.dtype)});
    }
  }
  finished.plan.row_depth = passes_.size() > 1 ? depth_of(passes_.front(), rows_) : 0;
  for (LoopNest& pass : passes_) {
    for (Instruction& load : pass.body) load.buffer = load.is_load() ? renumbered[load.buffer] : 0;
    for (Store& store : pass.stores) store.buffer = renumbered[store.buffer];
    if (!pass.has(StoreKind::kReduce) && !pass.has(StoreKind::kScatter)) {
      for (Loop& loop : pass.loops) loop.is_serial = false;
    }
    merge_loops(pass, finished.plan.row_depth);
  }
  finished.plan.passes = std::move(passes_);
  finished.symbols = extract_symbols(finished.plan, *premises_);
  return finished;
}

}  // namespace framejit::partition
