#pragma once

#include <memory>

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// Runs the graph as it would be compiled without `options.verified_lines`, then again with eager's
// operators, and throws ShownError if a kernel is at fault for a difference.
std::unique_ptr<CompiledGraph> make_verified_graph(const ir::Graph& graph,
                                                   CompiledGraph::Options options);

}  // namespace framejit::runtime
