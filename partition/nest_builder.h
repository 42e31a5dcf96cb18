#pragma once

#include <vector>

#include "ir/primitive_graph.h"
#include "partition/placement.h"

namespace framejit::partition {

// The loops that compute a stored node, or one piece of it.
struct Stage {
  LoopNest nest;
  std::set<uint32_t> origins;  // graph nodes
};

// Gives the stages of every stored node, by node, with ordered loops and affine indices. Stores
// more nodes where inlining them would need another kind of index, or would read memory that has
// been overwritten by then.
std::vector<std::vector<Stage>> build_stages(const ir::PrimitiveGraph& primitives,
                                             Placement& placement, ir::Premises& premises);

}  // namespace framejit::partition
