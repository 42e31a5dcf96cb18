#pragma once

#include <optional>
#include <vector>

#include "ir/subgraph.h"

namespace framejit::ir::freezing {

// By value: whether it stays the same for as long as the weights do. `is_weight` is by input.
std::vector<bool> find_constants(const Graph& graph, const GraphValues& values,
                                 const std::vector<bool>& is_weight);

struct Split {
  Subgraph once;  // takes only weights, and gives new tensors that nothing writes or keeps
  Subgraph rest;  // takes those too, and gives the graph's outputs
};

// Nothing if the graph computes nothing from its weights alone.
std::optional<Split> split_off_constants(const Graph& graph, const std::vector<bool>& is_weight);

}  // namespace framejit::ir::freezing
