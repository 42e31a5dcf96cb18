#pragma once

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// As `compile_graph`, but calls that build an autograd graph are fused too, where ir/autodiff can
// differentiate them. Their results get autograd nodes whose backward passes are compiled.
std::unique_ptr<CompiledGraph> compile_with_autodiff(const ir::Graph& graph,
                                                     const CompiledGraph::Options& options);

}  // namespace framejit::runtime
