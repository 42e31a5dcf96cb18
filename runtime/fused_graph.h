#pragma once

#include <memory>

#include "partition/schedule.h"
#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// Runs a schedule: generated kernels, and the dispatcher for the rest. The caller must see to it
// that the schedule's conditions on sizes hold.
std::unique_ptr<CompiledGraph> make_fused_graph(const ir::Graph& graph,
                                                const ir::GraphValues& values,
                                                const partition::Schedule& schedule,
                                                const CompiledGraph::Options& options);

}  // namespace framejit::runtime
