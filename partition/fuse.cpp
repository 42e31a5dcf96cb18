#include "partition/fuse.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "partition/fusion_group.h"

namespace framejit::partition {
namespace {

using ir::NodeId;
using ir::NodeKind;
using Position = int;  // in the list of items; -1 is before all

constexpr Position kSiblingWindow = 64;

// Whether each iteration touches another element: only then is a second trip worth saving.
bool streams(const Access& access, const LoopNest& nest) {
  return !nest.loops.empty() && std::ranges::count(access.index->strides, Size(0)) == 0;
}

class Fuser {
 public:
  Fuser(const ir::PrimitiveGraph& primitives, size_t input_count, const Placement& placement,
        ir::Premises& premises)
      : nodes_(primitives.nodes),
        input_count_(input_count),
        placement_(placement),
        premises_(premises),
        buffers_(placement.is_exposed.size() + nodes_.size()) {}

  void add_node(NodeId id) {
    const ir::PrimitiveNode& node = nodes_[id];
    const bool is_live = placement_.places[id] != Place::kDead;
    if (node.kind == NodeKind::kCall && is_live) {
      last_barrier_ = end();
      for (const ir::View& operand : node.operands) {
        buffers_[placement_.buffer_of(operand.node, nodes_[operand.node])].last_read = end();
      }
      items_.emplace_back(id);
    } else if (node.kind == NodeKind::kRoutine && is_live) {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const NodeId operand = node.operands[i].node;
        BufferState& buffer = buffers_[placement_.buffer_of(operand, nodes_[operand])];
        (i < node.routine.result_count() ? buffer.last_write : buffer.last_read) = end();
        buffer.first_use = buffer.first_use.value_or(end());
      }
      items_.emplace_back(id);
    } else if (node.kind == NodeKind::kMemory && node.storage && !node.operands.empty()) {
      buffers_[*node.storage].last_write = last_barrier_;
    } else if (node.kind == NodeKind::kViewCall || node.kind == NodeKind::kVersionBump) {
      items_.emplace_back(id);
    }
  }

  void add_stage(Stage stage, ir::Device device) {
    const std::vector<Access> accesses = accesses_of(stage.nest);
    Position latest = -1;   // that the stage must follow
    Position earliest = 0;  // that it may join
    std::set<Position> candidates;
    for (const Access& access : accesses) {
      const BufferState& buffer = buffers_[access.buffer];
      latest = std::max(latest, buffer.last_write);
      if (access.store != nullptr) latest = std::max(latest, buffer.last_read);
      if (access.store != nullptr && access.buffer < input_count_) earliest = last_barrier_ + 1;
      if (streams(access, stage.nest) && buffer.last_read >= end() - kSiblingWindow) {
        candidates.insert(buffer.last_read);
        // A reduction that was split unevenly reads its input in two kernels.
        if (!stage.nest.iterations().is_constant()) candidates.insert(buffer.read_before_last);
      }
    }
    candidates.insert(latest);
    earliest = std::max(earliest, latest);

    Position position = end();
    for (const Position candidate : candidates) {
      auto* group = candidate >= earliest ? std::get_if<FusionGroup>(&items_[candidate]) : nullptr;
      if (group != nullptr && devices_.at(candidate) == device && group->try_add(stage)) {
        position = candidate;
        break;
      }
    }
    for (const Access& access : accesses) {
      BufferState& buffer = buffers_[access.buffer];
      if (access.store == nullptr && position > buffer.last_read)
        buffer.read_before_last = buffer.last_read;
      Position& last = access.store != nullptr ? buffer.last_write : buffer.last_read;
      last = std::max(last, position);
      buffer.first_use = std::min(buffer.first_use.value_or(position), position);
    }
    if (stage.nest.has(StoreKind::kCheck)) last_barrier_ = std::max(last_barrier_, position);
    devices_[position] = device;
    if (position == end()) items_.emplace_back(FusionGroup(std::move(stage), premises_));
  }

  std::vector<FusedItem> finish() && {
    const auto is_private = [&](BufferId id) {
      const BufferState& buffer = buffers_[id];
      return (id >= placement_.is_exposed.size() || !placement_.is_exposed[id]) &&
             buffer.first_use == std::max(buffer.last_read, buffer.last_write);
    };
    std::vector<FusedItem> fused;
    for (auto& item : items_) {
      auto* group = std::get_if<FusionGroup>(&item);
      if (group == nullptr) {
        fused.emplace_back(std::get<NodeId>(item));
        continue;
      }
      FusedKernel kernel{.origins = {group->origins().begin(), group->origins().end()},
                         .device = devices_.at(static_cast<Position>(&item - items_.data()))};
      for (const LoopNest& pass : group->passes()) {
        for (const Access& access : accesses_of(pass)) {
          kernel.writes_input |= access.store != nullptr && access.buffer < input_count_;
        }
      }
      auto [plan, arguments, symbols] = std::move(*group).finish(is_private);
      kernel.plan = std::move(plan);
      kernel.arguments = std::move(arguments);
      kernel.symbols = std::move(symbols);
      if (!kernel.plan.passes.empty()) fused.emplace_back(std::move(kernel));
    }
    return fused;
  }

 private:
  struct BufferState {
    Position last_write = -1;
    Position last_read = -1;
    Position read_before_last = -1;
    std::optional<Position> first_use;
  };

  [[nodiscard]] Position end() const { return static_cast<Position>(items_.size()); }

  const std::vector<ir::PrimitiveNode>& nodes_;
  size_t input_count_;
  const Placement& placement_;
  ir::Premises& premises_;
  std::vector<BufferState> buffers_;
  std::vector<std::variant<NodeId, FusionGroup>> items_;
  std::map<Position, ir::Device> devices_;  // of the groups
  Position last_barrier_ = -1;              // the last call or check
};

}  // namespace

Size FusedKernel::in_graph(const Size& size) const {
  return substitute(size, [this](const ir::Symbol& symbol) { return symbols[symbol.id]; });
}

std::vector<FusedItem> fuse(const ir::PrimitiveGraph& primitives, size_t input_count,
                            Placement& placement, ir::Premises& premises) {
  std::vector<std::vector<Stage>> stages = build_stages(primitives, placement, premises);
  Fuser fuser(primitives, input_count, placement, premises);
  for (NodeId id = 0; id < stages.size(); ++id) {
    fuser.add_node(id);
    for (Stage& stage : stages[id]) fuser.add_stage(std::move(stage), primitives.nodes[id].device);
  }
  return std::move(fuser).finish();
}

}  // namespace framejit::partition
