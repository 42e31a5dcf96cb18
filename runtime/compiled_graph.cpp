#include "runtime/compiled_graph.h"

#include "codegen/host_target.h"
#include "ir/convolution_layout.h"
#include "ir/graph_verifier.h"
#include "runtime/cuda/simulation.h"
#include "runtime/graph_variants.h"
#include "runtime/replayed_graph.h"
#include "runtime/verify/verified_graph.h"

namespace framejit::runtime {

std::unique_ptr<CompiledGraph> compile_graph(const ir::Graph& graph,
                                             const CompiledGraph::Options& options) {
  ir::verify(graph);
  if (options.verified_lines) return make_verified_graph(graph, options);
  if (options.fuse && codegen::host_target().can_run_kernels) {
    const std::optional<ir::Graph> moved = cuda::moved_to_simulated_device(graph);
    if (auto fused =
            make_graph_with_variants(ir::lay_out_for_convolutions(moved ? *moved : graph), options))
      return fused;
  }
  return make_replayed_graph(graph);
}

}  // namespace framejit::runtime
