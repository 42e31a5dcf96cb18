#include "partition/placement.h"

#include <algorithm>
#include <map>
#include <span>

#include "ir/layout.h"

namespace framejit::partition {
namespace {

using ir::NodeId;
using ir::NodeKind;
using ir::PrimitiveNode;

constexpr int kLargestInlining = 150;     // nodes in one nest
constexpr size_t kMostInlinedPieces = 4;  // each piece of a concat repeats its consumer's code
constexpr int kCheapToRepeat = 16;
constexpr int kDeepestFreeNode = 24;
// Inlining keeps what it reads alive until the nest runs, long after eager would have freed it.
constexpr int kMostHeldResults = 4;
constexpr int64_t kLargeResult = 1 << 14;

bool is_generated(const PrimitiveNode& node) {
  return node.kind == NodeKind::kConstant || node.kind == NodeKind::kIota ||
         node.kind == NodeKind::kUndefined;
}

bool must_run(const ir::Call& call) {
  const auto aliases = [](const ir::Result& result) { return result.alias.has_value(); };
  return call.is_opaque || call.is_random || call.may_raise || !call.writes.empty() ||
         call.results.empty() || std::ranges::any_of(call.results, aliases);
}

void find_live_nodes(const ir::Graph& graph, const ir::PrimitiveGraph& primitives,
                     Placement& placement) {
  const auto& nodes = primitives.nodes;
  std::vector<bool> is_home_used(placement.is_exposed.size());
  const auto need = [&](NodeId id, Place place) {
    placement.places[id] = std::max(placement.places[id], place);
    if (const auto storage = nodes[id].storage; storage && place == Place::kHome) {
      is_home_used[*storage] = true;
    }
  };
  const auto expose = [&](NodeId id) {
    need(id, Place::kHome);
    if (const auto storage = nodes[id].storage) placement.is_exposed[*storage] = true;
  };
  std::ranges::for_each(primitives.final_contents, expose);
  for (NodeId id = nodes.size(); id-- > 0;) {
    const PrimitiveNode& node = nodes[id];
    if (node.kind == NodeKind::kCheck ||
        (node.kind == NodeKind::kCall && must_run(graph.nodes[node.origin].call))) {
      need(id, Place::kTemporary);
    }
    if (node.kind == NodeKind::kRoutine) {
      const auto is_used = [&](const ir::View& view) {
        return placement.places[view.node] != Place::kDead;
      };
      if (std::ranges::any_of(std::span(node.operands).first(node.routine.result_count()), is_used))
        need(id, Place::kTemporary);
    }
    if (node.kind == NodeKind::kMemory && node.storage && is_home_used[*node.storage]) expose(id);
    if (placement.places[id] == Place::kDead) continue;
    for (const ir::View& operand : node.operands) {
      need(operand.node,
           nodes[operand.node].device == node.device ? Place::kInlined : Place::kTemporary);
    }
    if (node.kind == NodeKind::kMemory) {
      expose(id);
    } else if (node.kind == NodeKind::kCall) {
      need(id, Place::kTemporary);
      for (const ir::View& operand : node.operands) expose(operand.node);
    } else if (node.kind == NodeKind::kRoutine) {
      for (const ir::View& operand : node.operands) need(operand.node, Place::kTemporary);
    } else if (node.kind == NodeKind::kScatter) {
      need(id, Place::kHome);
      need(node.operands[0].node, Place::kHome);
    } else if (node.kind == NodeKind::kGather && !is_generated(nodes[node.operands[0].node])) {
      need(node.operands[0].node, Place::kTemporary);
    } else if (node.kind == NodeKind::kReduce ||
               (node.kind == NodeKind::kConcat && node.operands.size() > kMostInlinedPieces)) {
      need(id, Place::kTemporary);
    }
  }
}

void find_overwrites(const ir::PrimitiveGraph& primitives, Placement& placement) {
  std::vector<NodeId> next_version(placement.is_exposed.size(), Placement::kNever);
  for (NodeId id = primitives.nodes.size(); id-- > 0;) {
    const PrimitiveNode& node = primitives.nodes[id];
    // A call writes whether or not anything reads what it wrote.
    if (node.storage && (placement.places[id] == Place::kHome || node.kind == NodeKind::kMemory)) {
      placement.overwritten_by[id] = std::exchange(next_version[*node.storage], id);
    }
  }
}

// Nodes that cost no more to compute again than to load: copies and casts of memory, and short
// formulas of positions or of single elements.
std::vector<bool> find_free_nodes(const ir::PrimitiveGraph& primitives,
                                  const Placement& placement) {
  const auto& nodes = primitives.nodes;
  std::vector<bool> is_free(nodes.size());
  std::vector<int> depth(nodes.size());
  std::vector<int> formula_cost(nodes.size(), kCheapToRepeat + 1);
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const PrimitiveNode& node = nodes[id];
    if (is_generated(node) || placement.is_stored(id)) {
      is_free[id] = true;
      if (is_generated(node) || ir::element_count(node.sizes) == 1) formula_cost[id] = 0;
    } else if (node.kind == NodeKind::kPointwise) {
      int cost = info(node.primitive).cost;
      for (const ir::View& operand : node.operands) {
        cost += formula_cost[operand.node];
        depth[id] = std::max(depth[id], depth[operand.node] + 1);
      }
      formula_cost[id] = std::min(cost, kCheapToRepeat + 1);
      const bool only_moves =
          node.primitive == ir::Primitive::kCopy || node.primitive == ir::Primitive::kCast;
      is_free[id] = depth[id] <= kDeepestFreeNode &&
                    (cost <= kCheapToRepeat || (only_moves && is_free[node.operands[0].node]));
    }
  }
  return is_free;
}

bool repeats_elements(const ir::View& view) {
  // Either answer is safe, so the hints give it.
  ir::Shape sizes;
  ir::Shape strides;
  for (const Size& size : view.sizes) sizes.emplace_back(size.hint());
  for (const Size& stride : view.strides) strides.emplace_back(std::abs(stride.hint()));
  ir::Premises none;
  return !ir::has_distinct_elements(sizes, strides, none);
}

bool may_be_large(const PrimitiveNode& node) {
  const Size count = ir::element_count(node.sizes);
  return !count.is_constant() || count.hint() >= kLargeResult;
}

// Stores each node that inlining would compute more than once. Fusion may yet keep it in registers.
class RepetitionFinder {
 public:
  RepetitionFinder(const ir::PrimitiveGraph& primitives, Placement& placement)
      : nodes_(primitives.nodes),
        placement_(placement),
        is_free_(find_free_nodes(primitives, placement)),
        uses_(nodes_.size()),
        inlined_counts_(nodes_.size()),
        held_results_(nodes_.size()) {}

  void run() {
    for (NodeId id = nodes_.size(); id-- > 0;) {
      const PrimitiveNode& node = nodes_[id];
      if (placement_.places[id] == Place::kDead || node.kind == NodeKind::kCall ||
          node.kind == NodeKind::kRoutine || node.kind == NodeKind::kMemory || node.is_leftover) {
        continue;
      }
      Use& use = uses_[id];
      if (!placement_.is_stored(id) && !is_free_[id] &&
          ((use.is_repeated && !widens_half(node)) ||
           ++inlined_counts_[use.nest] > kLargestInlining ||
           held_results_[use.nest] >= kMostHeldResults)) {
        placement_.places[id] = Place::kTemporary;
      }
      if (placement_.is_stored(id)) use = {.nest = id, .path = ++path_count_};
      for (const ir::View& operand : node.operands) note_use(node, use, operand);
    }
  }

 private:
  // Two reads with the same path reach the same element in the same iteration.
  struct Use {
    NodeId nest = 0;
    int path = 0;
    bool is_repeated = false;
  };

  // Its operand is smaller to store, and kernels round faster what they know to be made of halves.
  [[nodiscard]] bool widens_half(const PrimitiveNode& node) const {
    return node.kind == NodeKind::kPointwise && node.primitive == ir::Primitive::kCast &&
           node.dtype == ir::DType::kFloat32 && ir::is_half(nodes_[node.operands[0].node].dtype);
  }

  void note_use(const PrimitiveNode& reader, Use use, const ir::View& view) {
    const PrimitiveNode& source = nodes_[view.node];
    if (reader.kind == NodeKind::kConcat) {
      use.path = ++path_count_;
    } else if (!reads_in_place(view, source)) {
      ir::View shape = view;
      shape.node = 0;
      use.path = paths_.try_emplace({use.path, std::move(shape)}, ++path_count_).first->second;
      use.is_repeated |= repeats_elements(view);
    }
    Use& known = uses_[view.node];
    const bool is_result = source.kind == NodeKind::kRoutineResult ||
                           (source.kind == NodeKind::kMemory && !source.operands.empty());
    if (is_result && known.nest != use.nest && may_be_large(source)) {
      ++held_results_[use.nest];
    }
    use.is_repeated |= known.is_repeated || (known.path != 0 && known.path != use.path);
    known = use;
  }

  const std::vector<PrimitiveNode>& nodes_;
  Placement& placement_;
  std::vector<bool> is_free_;
  std::vector<Use> uses_;
  std::vector<int> inlined_counts_;  // by nest
  std::vector<int> held_results_;    // by nest
  std::map<std::pair<int, ir::View>, int> paths_;
  int path_count_ = 0;
};

}  // namespace

Placement place_nodes(const ir::Graph& graph, const ir::GraphValues& values,
                      const ir::PrimitiveGraph& primitives) {
  Placement placement{std::vector(primitives.nodes.size(), Place::kDead),
                      std::vector(primitives.nodes.size(), Placement::kNever),
                      std::vector(values.size(), false)};
  find_live_nodes(graph, primitives, placement);
  find_overwrites(primitives, placement);
  RepetitionFinder(primitives, placement).run();
  return placement;
}

}  // namespace framejit::partition
