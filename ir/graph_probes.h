// Rewrites that let a graph's values be compared with eager's.
#pragma once

#include <vector>

#include "ir/graph_values.h"

namespace framejit::ir {

// Fills what `empty` and its like make with zeros, so that two runs give the same.
Graph with_defined_memory(const Graph& graph);

// The tensors that a node makes or writes, as far as kernels could have a hand in them.
std::vector<GraphValue> probed_values(const Graph& graph, const GraphValues& values, size_t node);

// After the graph's outputs, also gives a copy of each node's probed values as the node left them.
Graph with_probes(const Graph& graph);

}  // namespace framejit::ir
