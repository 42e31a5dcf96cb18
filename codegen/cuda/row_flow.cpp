#include "codegen/cuda/row_flow.h"

#include <algorithm>
#include <ranges>

namespace framejit::codegen {
namespace {

using ir::Size;
using partition::Index;
using partition::KernelPlan;
using partition::LoopNest;
using partition::StoreKind;

// Two accesses with equal walks reach the same element at the same position in a row, however their
// passes nest their loops.
struct Walk {
  Size offset;
  ir::Shape row_strides;
  std::vector<std::pair<Size, Size>> runs;  // size and stride; none if it stays on one element
  bool operator==(const Walk&) const = default;
};

Walk walk_of(const Index& index, const LoopNest& nest, size_t row_depth) {
  const auto inner = index.strides.begin() + static_cast<ptrdiff_t>(row_depth);
  Walk walk{index.offset, {index.strides.begin(), inner}};
  if (std::all_of(inner, index.strides.end(), [](const Size& stride) { return stride == 0; })) {
    return walk;
  }
  for (size_t loop = row_depth; loop < nest.loops.size(); ++loop) {
    const Size& size = nest.loops[loop].size;
    if (!walk.runs.empty() && walk.runs.back().second == size * index.strides[loop]) {
      walk.runs.back() = {walk.runs.back().first * size, index.strides[loop]};
    } else {
      walk.runs.emplace_back(size, index.strides[loop]);
    }
  }
  return walk;
}

// Within a row, a pass must be all elementwise or reduce to single totals.
bool suits_a_team(const LoopNest& nest, size_t row_depth) {
  return !nest.has(StoreKind::kReduce) ||
         std::ranges::all_of(nest.loops | std::views::drop(row_depth), &partition::Loop::is_serial);
}

class FlowFinder {
 public:
  FlowFinder(const KernelPlan& kernel, bool is_looped)
      : kernel_(kernel), is_looped_(is_looped), buffers_(kernel.buffers.size()) {
    for (const LoopNest& nest : kernel.passes) {
      flow_.sources.emplace_back(nest.body.size());
      flow_.varies.push_back(find_moving_values(nest, kernel.row_depth, nest.loops.size()));
      for (const partition::Access& access : accesses_of(nest)) {
        buffers_[access.buffer].is_stored |= access.store != nullptr;
      }
    }
  }

  std::optional<RowFlow> find() && {
    for (size_t pass = 0; pass < kernel_.passes.size() && kernel_.passes.size() > 1; ++pass) {
      const LoopNest& nest = kernel_.passes[pass];
      if (!suits_a_team(nest, kernel_.row_depth)) return std::nullopt;
      for (size_t value = 0; value < nest.body.size(); ++value) {
        if (nest.body[value].is_load() && !follow_load(pass, value)) return std::nullopt;
      }
      for (size_t store = 0; store < nest.stores.size(); ++store) {
        if (nest.stores[store].kind != StoreKind::kCheck && !follow_store(pass, store)) {
          return std::nullopt;
        }
      }
    }
    if (recomputes_ && overwrites_) return std::nullopt;
    return std::move(flow_);
  }

 private:
  struct Known {
    Walk walk;
    RowFlow::Source source;
    uint32_t tensor = 0;  // of a store
  };
  struct BufferState {
    bool is_stored = false;
    std::vector<Known> loads;  // from memory
    std::vector<Known> stores;
  };

  [[nodiscard]] bool is_scratch(partition::BufferId buffer) const {
    return kernel_.buffers[buffer].scratch_size != 0;
  }

  bool follow_load(size_t pass, size_t value) {
    const partition::Instruction& load = kernel_.passes[pass].body[value];
    BufferState& buffer = buffers_[load.buffer];
    if (!load.index.indirect.empty()) return !buffer.is_stored;
    const Walk walk = walk_of(load.index, kernel_.passes[pass], kernel_.row_depth);
    if (std::ranges::count(buffer.stores, walk, &Known::walk) != std::ssize(buffer.stores)) {
      return false;
    }
    const bool is_held = !is_looped_ || walk.runs.empty();
    std::optional<RowFlow::Source>& source = flow_.sources[pass][value];
    const auto earlier = std::ranges::find(buffer.loads, walk, &Known::walk);
    if (!buffer.stores.empty() && (is_held || is_scratch(load.buffer))) {
      source = buffer.stores.back().source;
      recomputes_ |= !is_held;
    } else if (is_held && earlier != buffer.loads.end()) {
      source = earlier->source;
    } else {
      buffer.loads.push_back({walk, {pass, value}});
    }
    return source || !is_scratch(load.buffer);
  }

  bool follow_store(size_t pass, size_t position) {
    const partition::Store& store = kernel_.passes[pass].stores[position];
    BufferState& buffer = buffers_[store.buffer];
    const Walk walk = walk_of(store.index, kernel_.passes[pass], kernel_.row_depth);
    const bool is_total = store.kind == StoreKind::kReduce;
    // One thread writes a single element, which the others may not have read yet.
    const auto is_own_element = [&](const Known& load) {
      return load.walk == walk && !walk.runs.empty();
    };
    const auto keeps_order = [&](const Known& other) {
      return other.walk == walk || other.tensor == store.tensor;
    };
    if (!std::ranges::all_of(buffer.loads, is_own_element) ||
        !std::ranges::all_of(buffer.stores, keeps_order) ||
        (!is_total && walk.runs.empty() && flow_.varies[pass][store.value])) {
      return false;
    }
    overwrites_ |= !buffer.loads.empty();
    buffer.stores.push_back(
        {walk, {pass, is_total ? position : store.value, is_total}, store.tensor});
    return true;
  }

  const KernelPlan& kernel_;
  bool is_looped_;
  std::vector<BufferState> buffers_;
  RowFlow flow_;
  bool recomputes_ = false;
  bool overwrites_ = false;  // something that it has loaded, and might load again to recompute
};

}  // namespace

std::optional<RowFlow> find_row_flow(const KernelPlan& kernel, bool is_looped) {
  return FlowFinder(kernel, is_looped).find();
}

}  // namespace framejit::codegen
