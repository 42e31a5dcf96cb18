#pragma once

#include <memory>

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// Runs the graph's schedule: generated kernels, and the dispatcher for the rest. Null if the
// graph has no schedule.
std::unique_ptr<CompiledGraph> make_fused_graph(const ir::Graph& graph);

}  // namespace framejit::runtime
