#pragma once

#include "ir/graph.h"

namespace framejit::ir::autodiff {

// Prepares the calls that build an autograd graph for differentiation. A composite operator becomes
// the operators that eager runs for it, where a derivative needs their results. An in-place call
// becomes its plain form, where nothing else can see the tensor that it overwrites.
// Leaves the inputs as they are, and the outputs in their order.
Graph expand_for_autodiff(const Graph& graph);

}  // namespace framejit::ir::autodiff
