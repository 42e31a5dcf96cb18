#pragma once

#include <memory>

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// Schedules and compiles the graph for its hints. If that schedule suits only some sizes, a run at
// others adds a variant, planned for those. Null if the graph has no schedule.
std::unique_ptr<CompiledGraph> make_graph_with_variants(const ir::Graph& graph,
                                                        const CompiledGraph::Options& options);

}  // namespace framejit::runtime
