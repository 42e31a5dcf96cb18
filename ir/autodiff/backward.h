#pragma once

#include <compare>

#include "ir/subgraph.h"

namespace framejit::ir::autodiff {

// The calls behind one autograd node. Gradients enter only at its single output.
struct Region {
  Graph primal;
  std::vector<GraphValue> saved;    // tensors and run-time numbers, in order
  std::vector<bool> is_recomputed;  // by value
  std::vector<bool> is_viewed;      // by value: as `separate_viewed_inputs` says
  bool eager_saves = false;         // something, so that a second backward pass is an error
};

// `is_private` says, by value, that nothing outside can reach a tensor's memory.
Region choose_saved_values(Graph primal, const std::vector<bool>& is_private,
                           std::vector<bool> is_viewed);

struct BackwardRequest {
  std::vector<GraphValue> seeds;  // the values whose gradients come in
  std::vector<bool> is_wanted;    // by input
  bool builds_graph = false;
  auto operator<=>(const BackwardRequest&) const = default;
};

// Its first inputs stand for the primal's values, of which it reads only saved ones. Then come the
// seeds' gradients, as dense tensors.
struct Backward {
  Graph graph;
  std::vector<std::optional<GraphValue>> gradients;  // by input of the primal
};

Backward write_backward(const Region& region, const BackwardRequest& request);

// Whether a call of a backward graph is one that kernels do not absorb, at least when it is large.
bool is_dispatched(const Call& call);

}  // namespace framejit::ir::autodiff
