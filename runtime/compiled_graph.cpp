#include "runtime/compiled_graph.h"

#include "ir/graph_verifier.h"
#include "runtime/replayed_graph.h"

namespace framejit::runtime {

std::unique_ptr<CompiledGraph> compile_graph(const ir::Graph& graph,
                                             const CompiledGraph::Options& /*options*/) {
  ir::verify(graph);
  return make_replayed_graph(graph);
}

}  // namespace framejit::runtime
