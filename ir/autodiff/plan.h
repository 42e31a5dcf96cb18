#pragma once

#include "ir/autodiff/backward.h"

namespace framejit::ir::autodiff {

// A graph as parts that run one after another. A part either leaves autograd to the dispatcher, or
// runs without it and then gives its results their history, one node for each region.
struct Plan {
  struct PlacedRegion {
    Region region;
    std::vector<GraphValue> origins;  // for each value of its primal
  };
  struct Part {
    Subgraph recorded;                  // builds eager's history
    std::optional<Subgraph> forward;    // builds none; also gives what the regions need
    std::vector<PlacedRegion> regions;  // each after those that it depends on
    std::vector<GraphValue> written_inputs;
    std::vector<GraphValue> dying;
    bool is_irreversible = false;  // for the graph as a whole
  };

  std::vector<Part> parts;
  std::vector<GraphValue> outputs;
  size_t value_count = 0;  // The first are the graph's inputs.
};

// Nothing if no call could be given a compiled derivative.
std::optional<Plan> plan_autodiff(const Graph& graph);

}  // namespace framejit::ir::autodiff
