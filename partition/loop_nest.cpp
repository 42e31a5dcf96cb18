#include "partition/loop_nest.h"

#include <algorithm>
#include <numeric>

namespace framejit::partition {

std::strong_ordering Index::operator<=>(const Index& other) const {
  if (const auto order = compare_forms(offset, other.offset); order != 0) return order;
  if (const auto order = compare_forms(strides, other.strides); order != 0) return order;
  return std::lexicographical_compare_three_way(
      indirect.begin(), indirect.end(), other.indirect.begin(), other.indirect.end(),
      [](const auto& a, const auto& b) {
        return a.first != b.first ? a.first <=> b.first : compare_forms(a.second, b.second);
      });
}

Size LoopNest::iterations(size_t first_loop) const {
  Size count = 1;
  for (size_t loop = first_loop; loop < loops.size(); ++loop) count *= loops[loop].size;
  return count;
}

int64_t LoopNest::cost() const {
  int64_t total = 2 * static_cast<int64_t>(stores.size());
  for (const Instruction& instruction : body) total += info(instruction.primitive).cost;
  return total;
}

bool LoopNest::has(StoreKind kind) const {
  return std::ranges::find(stores, kind, &Store::kind) != stores.end();
}

std::vector<Access> accesses_of(const LoopNest& nest) {
  std::vector<Access> accesses;
  accesses.reserve(nest.body.size() + nest.stores.size());
  for (const Instruction& load : nest.body) {
    if (load.is_load()) accesses.push_back({load.buffer, &load.index, nullptr});
  }
  for (const Store& store : nest.stores) {
    if (store.kind != StoreKind::kCheck) accesses.push_back({store.buffer, &store.index, &store});
  }
  return accesses;
}

std::pair<Size, Size> address_range(const Index& index, const std::vector<Loop>& loops,
                                    ir::Premises& premises, size_t first_loop) {
  std::pair<Size, Size> range{index.offset, index.offset};
  for (size_t loop = first_loop; loop < loops.size(); ++loop) {
    const Size& stride = index.strides[loop];
    if (stride == 0) continue;
    (premises.decide(stride >= 0) ? range.second : range.first) += stride * (loops[loop].size - 1);
  }
  return range;
}

std::vector<bool> find_moving_values(const LoopNest& nest, size_t first_loop, size_t end_loop) {
  std::vector<bool> moves;
  for (const Instruction& instruction : nest.body) {
    bool is_moving = false;
    for (size_t loop = first_loop; loop < end_loop && instruction.has_index(); ++loop) {
      is_moving |= instruction.index.strides[loop] != 0;
    }
    for_each_operand(instruction, [&](size_t operand) { is_moving |= moves[operand]; });
    moves.push_back(is_moving);
  }
  return moves;
}

void split_loop(LoopNest& nest, size_t loop, const Size& inner_size) {
  const auto position = static_cast<ptrdiff_t>(loop);
  const Loop outer{ceil_div(nest.loops[loop].size, inner_size), nest.loops[loop].is_serial};
  nest.loops[loop].size = inner_size;
  nest.loops.insert(nest.loops.begin() + position, outer);
  nest.for_each_index([&](Index& index) {
    index.strides.insert(index.strides.begin() + position, index.strides[loop] * inner_size);
  });
}

void reorder_loops(LoopNest& nest, const std::vector<size_t>& order) {
  const auto reorder = [&]<typename T>(std::vector<T>& items) {
    std::vector<T> ordered;
    ordered.reserve(order.size());
    for (const size_t loop : order) ordered.push_back(items[loop]);
    items = std::move(ordered);
  };
  reorder(nest.loops);
  nest.for_each_index([&](Index& index) { reorder(index.strides); });
}

void move_loop(LoopNest& nest, size_t from, size_t to) {
  std::vector<size_t> order(nest.loops.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase(order, from);
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), from);
  reorder_loops(nest, order);
}

void merge_loops(LoopNest& nest, size_t first_loop) {
  for (size_t inner = nest.loops.size(); inner-- > first_loop + 1;) {
    const size_t outer = inner - 1;
    bool is_mergeable = nest.loops[outer].is_serial == nest.loops[inner].is_serial;
    nest.for_each_index([&](const Index& index) {
      is_mergeable &= index.strides[outer] == index.strides[inner] * nest.loops[inner].size;
    });
    if (!is_mergeable) continue;
    const auto position = static_cast<ptrdiff_t>(outer);
    nest.loops[inner].size *= nest.loops[outer].size;
    nest.loops.erase(nest.loops.begin() + position);
    nest.for_each_index(
        [&](Index& index) { index.strides.erase(index.strides.begin() + position); });
  }
}

Boundaries loop_boundaries(const LoopNest& nest) {
  Boundaries boundaries;
  Size count = 1;
  for (const Loop& loop : nest.loops) boundaries.insert(count *= loop.size);
  return boundaries;
}

bool refine_loops(LoopNest& nest, const Boundaries& boundaries) {
  size_t loop = 0;
  Size before = 1;
  for (const Size& boundary : boundaries) {
    while (loop < nest.loops.size() &&
           before.hint() * nest.loops[loop].size.hint() <= boundary.hint()) {
      before *= nest.loops[loop++].size;
    }
    if (before == boundary) continue;
    if (loop == nest.loops.size()) return false;
    const std::optional<Size> outer = divide_exactly(boundary, before);
    const std::optional<Size> inner =
        outer ? divide_exactly(nest.loops[loop].size, *outer) : std::nullopt;
    if (!inner) return false;
    split_loop(nest, loop, *inner);
    nest.loops[loop].size = *outer;
  }
  return true;
}

int64_t typical(const Size& size) {
  constexpr int64_t kLong = 1024;
  return size.is_constant() ? size.hint() : kLong;
}

void remove_dead_instructions(LoopNest& nest) {
  const auto for_each_stored_value = [&](auto visit) {
    for (Store& store : nest.stores) {
      visit(store.value);
      for (auto& term : store.index.indirect) visit(term.first);
    }
  };
  std::vector<bool> is_live(nest.body.size());
  const auto mark = [&](ValueId value) { is_live[value] = true; };
  for_each_stored_value(mark);
  for (size_t value = nest.body.size(); value-- > 0;) {
    if (is_live[value]) for_each_operand(nest.body[value], mark);
  }
  std::vector<ValueId> renumbered(nest.body.size());
  const auto renumber = [&](ValueId& value) { value = renumbered[value]; };
  std::vector<Instruction> body;
  body.reserve(nest.body.size());
  for (size_t value = 0; value < nest.body.size(); ++value) {
    if (!is_live[value]) continue;
    renumbered[value] = static_cast<ValueId>(body.size());
    for_each_operand(body.emplace_back(std::move(nest.body[value])), renumber);
  }
  nest.body = std::move(body);
  for_each_stored_value(renumber);
}

}  // namespace framejit::partition
