#pragma once

#include <memory>

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// Runs every node through the dispatcher, in program order, just as eager did.
std::unique_ptr<CompiledGraph> make_replayed_graph(const ir::Graph& graph);

}  // namespace framejit::runtime
