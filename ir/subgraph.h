#pragma once

#include <span>
#include <vector>

#include "ir/graph_values.h"

namespace framejit::ir {

// Some nodes of a graph, as a graph of their own.
struct Subgraph {
  Graph graph;
  std::vector<GraphValue> origins;  // for each of its values, that of the whole graph

  [[nodiscard]] std::span<const GraphValue> inputs() const {
    return std::span(origins).first(graph.inputs.size());
  }
};

// The nodes must be in order, and `outputs` among their results.
Subgraph extract(const Graph& whole, const GraphValues& values, std::span<const uint32_t> nodes,
                 std::span<const GraphValue> outputs);

// By value: whether it is one of `targets`, or an operand that they come from.
std::vector<bool> find_sources(const Graph& graph, std::span<const GraphValue> targets);

// A tensor's type, or a run-time number's kind.
Graph::Input input_type(const Graph& graph, const GraphValues& values, GraphValue value);

}  // namespace framejit::ir
