#pragma once

#include <functional>
#include <span>
#include <string>

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

using GraphCompiler =
    std::function<std::unique_ptr<CompiledGraph>(const ir::Graph&, const CompiledGraph::Options&)>;

// Cuts the graph around the named operators, which then run unfused, and compiles each piece by
// itself. A graph that has none of them is compiled whole.
std::unique_ptr<CompiledGraph> compile_in_pieces(const ir::Graph& graph,
                                                 std::span<const std::string> splitting_ops,
                                                 const CompiledGraph::Options& options,
                                                 const GraphCompiler& compile);

}  // namespace framejit::runtime
