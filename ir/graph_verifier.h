#pragma once

#include "ir/graph.h"

namespace framejit::ir {

// Throws std::logic_error, naming the node, unless values are defined before use, every operand
// position exists, types are well formed, aliases and writes name tensors, and outputs are distinct
// results.
void verify(const Graph& graph);

}  // namespace framejit::ir
