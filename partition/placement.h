#pragma once

#include <limits>
#include <vector>

#include "ir/graph_values.h"
#include "ir/primitive_graph.h"
#include "partition/loop_nest.h"

namespace framejit::partition {

enum class Place : uint8_t {
  kDead,
  kInlined,    // computed again wherever it is read
  kTemporary,  // in a buffer of its own
  kHome,       // in its storage's memory, over that storage's previous version
};

// Which nodes are needed, and which of those get loops and memory of their own.
//
// A storage's home is the buffer numbered as its root value; temporaries come after those.
struct Placement {
  static constexpr ir::NodeId kNever = std::numeric_limits<ir::NodeId>::max();

  std::vector<Place> places;               // by node
  std::vector<ir::NodeId> overwritten_by;  // by node
  std::vector<bool> is_exposed;            // by root value: it must be a real tensor

  [[nodiscard]] bool is_stored(ir::NodeId id) const { return places[id] >= Place::kTemporary; }
  [[nodiscard]] BufferId buffer_of(ir::NodeId id, const ir::PrimitiveNode& node) const {
    const auto temporary = static_cast<BufferId>(is_exposed.size() + id);
    return places[id] == Place::kHome ? node.storage.value_or(temporary) : temporary;
  }
};

Placement place_nodes(const ir::Graph& graph, const ir::GraphValues& values,
                      const ir::PrimitiveGraph& primitives);

}  // namespace framejit::partition
