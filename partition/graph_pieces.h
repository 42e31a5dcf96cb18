#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/subgraph.h"

namespace framejit::partition {

struct GraphPiece {
  ir::Subgraph calls;
  bool is_splitting = false;
  bool is_irreversible = false;       // for the graph as a whole
  std::vector<ir::GraphValue> dying;  // values of the whole graph that no later piece needs
};

// Cuts a graph around the named operators, as `split_at_marks` does. A name without an overload
// stands for all of them, and "aten::relu.default" for "aten::relu" alone. The pieces are in the
// order in which they run; there are none if the graph has no such operator.
std::vector<GraphPiece> split_at_operators(const ir::Graph& graph,
                                           std::span<const std::string> names);

}  // namespace framejit::partition
