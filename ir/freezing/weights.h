#pragma once

#include <vector>

#include "ir/graph.h"

namespace framejit::ir::freezing {

// Moves work from activations to weights, where `split_off_constants` then finds it: a batch norm
// joins the convolution or linear layer before it, and large convolutions take oneDNN's packed
// weights. The inputs stay as they are. If it packs, `lay_out_for_convolutions` must follow.
Graph prepare_weights(const Graph& graph, const std::vector<bool>& is_weight, bool may_pack);

}  // namespace framejit::ir::freezing
