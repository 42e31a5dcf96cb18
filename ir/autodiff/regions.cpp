#include "ir/autodiff/regions.h"

#include <algorithm>
#include <set>

#include "ir/autodiff/calls.h"
#include "ir/autodiff/vjp.h"
#include "ir/layout.h"
#include "ir/subgraph.h"

namespace framejit::ir::autodiff {
namespace {

// A region hands over all its gradients at once, while DDP wants them as they come. So it ends
// after this many bytes of parameters where only one value crosses the cut, or else after more.
constexpr int64_t kBytesBeforeNarrowCut = 1 << 17;
constexpr int64_t kBytesBeforeAnyCut = 1 << 24;

bool requires_grad(const ValueFacts& facts) {
  return facts.type != nullptr && facts.type->requires_grad;
}

Role role_of(const Graph& graph, const GraphValues& values, const Graph::Node& node) {
  if (is_plain_call(node.call)) return Role::kPlain;
  std::vector<Graph::Input> operands;
  operands.reserve(node.operands.size());
  for (const GraphValue operand : node.operands) {
    operands.push_back(input_type(graph, values, operand));
  }
  return probe_vjp(node.call, operands) ? Role::kDifferentiated : Role::kEager;
}

std::vector<Role> find_roles(const Graph& graph, const GraphValues& values) {
  std::vector<Role> roles;
  // By root. Tensors are saved when their part ends, so no write may come between.
  std::vector<bool> may_be_saved(values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    Role& role = roles.emplace_back(role_of(graph, values, node));
    for (const uint32_t position : node.call.writes) {
      const GraphValue root = values[node.operands[position]].root;
      if (may_be_saved[root] || requires_grad(values[root])) role = Role::kEager;
    }
    if (role != Role::kDifferentiated) continue;
    for (uint32_t position = 0; position < node.operands.size(); ++position) {
      if (std::ranges::count(node.call.writes, position) != 0) continue;
      may_be_saved[values[node.operands[position]].root] = true;
    }
    std::fill_n(may_be_saved.begin() + values.first_result(index), node.call.results.size(), true);
  }
  return roles;
}

// Plain nodes between the two kinds join the differentiated ones, with which they can fuse.
std::vector<uint32_t> find_parts(const std::vector<Role>& roles) {
  std::vector<uint32_t> parts(roles.size());
  uint32_t part = 0;
  Role last_role = Role::kPlain;
  size_t placed = 0;
  for (size_t index = 0; index < roles.size(); ++index) {
    if (roles[index] == Role::kPlain) continue;
    const bool is_new = last_role != Role::kPlain && last_role != roles[index];
    const uint32_t for_plain = part + (is_new && last_role == Role::kEager ? 1 : 0);
    while (placed < index) parts[placed++] = for_plain;
    part += is_new ? 1 : 0;
    parts[placed++] = part;
    last_role = roles[index];
  }
  while (placed < roles.size()) parts[placed++] = part;
  return parts;
}

std::vector<bool> find_exports(const Graph& graph, const GraphValues& values,
                               const std::vector<uint32_t>& parts) {
  std::vector<bool> is_exported(values.size());
  for (const GraphValue output : graph.outputs) is_exported[output] = true;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const GraphValue operand : graph.nodes[index].operands) {
      const int source = values[operand].node;
      if (source >= 0 && parts[source] != parts[index]) is_exported[operand] = true;
    }
  }
  return is_exported;
}

// Walks backwards, as gradients flow.
class RegionFinder {
 public:
  RegionFinder(const Graph& graph, const GraphValues& values, Cuts& cuts)
      : graph_(graph), values_(values), cuts_(cuts), readers_(graph.nodes.size()) {}

  // False if it had to leave a view to eager, which alone can make it one that autograd tracks.
  bool run() {
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      if (cuts_.roles[index] == Role::kDifferentiated) place(index);
    }
    cuts_.regions.clear();
    for (size_t id = regions_.size(); id-- > 0;) {
      cuts_.regions.emplace_back(regions_[id].nodes.rbegin(), regions_[id].nodes.rend());
    }
    return is_settled_;
  }

 private:
  struct Growing {
    std::vector<uint32_t> nodes;
    int open_sources = 0;  // nodes that it reads and that are yet to be placed
    int64_t parameter_bytes = 0;
  };

  [[nodiscard]] bool is_exported(size_t index) const {
    const auto first = cuts_.is_exported.begin() + values_.first_result(index);
    return std::count(first, first + std::ssize(graph_.nodes[index].call.results), true) != 0;
  }

  [[nodiscard]] static bool is_full(const Growing& region) {
    return region.parameter_bytes >=
           (region.open_sources == 0 ? kBytesBeforeNarrowCut : kBytesBeforeAnyCut);
  }

  void place(size_t index) {
    const std::set<size_t>& readers = readers_[index];
    for (const size_t reader : readers) --regions_[reader].open_sources;
    if (readers.empty() && !is_exported(index)) return;
    const bool can_join = readers.size() == 1 && !is_exported(index);
    const bool is_view = is_view_call(graph_.nodes[index].call);
    if (can_join && (is_view || !is_full(regions_[*readers.begin()]))) {
      add(index, *readers.begin());
    } else if (is_view) {
      cuts_.roles[index] = Role::kEager;
      for (const GraphValue operand : graph_.nodes[index].operands)
        cuts_.is_exported[operand] = true;
      is_settled_ = false;
    } else {
      regions_.emplace_back();
      add(index, regions_.size() - 1);
    }
  }

  void add(size_t index, size_t id) {
    Growing& region = regions_[id];
    region.nodes.push_back(index);
    for (const GraphValue operand : graph_.nodes[index].operands) {
      const ValueFacts& facts = values_[operand];
      if (!requires_grad(facts)) continue;
      if (facts.node < 0) {
        const Size count = element_count(facts.type->sizes);
        if (count.is_constant())
          region.parameter_bytes += count.hint() * byte_size(facts.type->dtype);
      } else if (cuts_.parts[facts.node] == cuts_.parts[index] &&
                 readers_[facts.node].insert(id).second) {
        ++region.open_sources;
      }
    }
  }

  const Graph& graph_;
  const GraphValues& values_;
  Cuts& cuts_;
  std::vector<std::set<size_t>> readers_;  // by node: the regions that send it gradients
  std::vector<Growing> regions_;
  bool is_settled_ = true;
};

}  // namespace

Cuts find_cuts(const Graph& graph, const GraphValues& values) {
  Cuts cuts{find_roles(graph, values)};
  do {
    cuts.parts = find_parts(cuts.roles);
    cuts.is_exported = find_exports(graph, values, cuts.parts);
  } while (!RegionFinder(graph, values, cuts).run());
  return cuts;
}

}  // namespace framejit::ir::autodiff
