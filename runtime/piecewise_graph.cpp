#include "runtime/piecewise_graph.h"
#include "runtime/compiled_subgraph.h"

#include <sstream>

#include "partition/graph_pieces.h"
#include "runtime/step_sequence.h"

namespace framejit::runtime {
namespace {

using partition::GraphPiece;

struct CompiledPiece : CompiledSubgraph {
  bool is_splitting;
};

class PiecewiseGraph final : public StepSequence<CompiledPiece> {
 public:
  PiecewiseGraph(const ir::Graph& graph, std::vector<GraphPiece> pieces, const Options& options,
                 const GraphCompiler& compile)
      : StepSequence(graph.inputs.size(), ir::GraphValues(graph).size(), graph.outputs) {
    for (GraphPiece& piece : pieces) {
      const Options& chosen = piece.is_splitting ? Options{.fuse = false} : options;
      add_step({{{piece.calls, compile(piece.calls.graph, chosen)}, piece.is_splitting},
                std::move(piece.dying),
                piece.is_irreversible});
    }
  }

  void run(GraphRun& run) const override {
    run_steps(run, [&](const CompiledPiece& piece, ValueTable& table, bool& is_committed) {
      piece.run(table, run.symbols, is_committed);
    });
  }

  [[nodiscard]] std::string describe() const override {
    std::string text;
    for (size_t index = 0; index < steps().size(); ++index) {
      const CompiledPiece& piece = steps()[index].work;
      text += "piece " + std::to_string(index) + (piece.is_splitting ? " (splitting)" : "");
      text += ":\n";
      std::istringstream lines(piece.graph().describe());
      for (std::string line; std::getline(lines, line);) text += "  " + line + "\n";
    }
    return text;
  }

  void list_steps(StepListing& listing) const override {
    for (const Step& step : steps()) step.work.graph().list_steps(listing);
  }
};

}  // namespace

std::unique_ptr<CompiledGraph> compile_in_pieces(const ir::Graph& graph,
                                                 std::span<const std::string> splitting_ops,
                                                 const CompiledGraph::Options& options,
                                                 const GraphCompiler& compile) {
  if (splitting_ops.empty()) return compile(graph, options);
  std::vector<GraphPiece> pieces = partition::split_at_operators(graph, splitting_ops);
  if (pieces.empty()) return compile(graph, options);
  return std::make_unique<PiecewiseGraph>(graph, std::move(pieces), options, compile);
}

}  // namespace framejit::runtime
