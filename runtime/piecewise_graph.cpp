#include "runtime/piecewise_graph.h"

#include <algorithm>
#include <sstream>

#include "partition/graph_pieces.h"
#include "runtime/value_table.h"

namespace framejit::runtime {
namespace {

using ir::GraphValue;
using partition::GraphPiece;

class PiecewiseGraph final : public CompiledGraph {
 public:
  PiecewiseGraph(const ir::Graph& graph, std::vector<GraphPiece> pieces, const Options& options,
                 const GraphCompiler& compile)
      : outputs_(graph.outputs),
        input_count_(graph.inputs.size()),
        value_count_(ir::GraphValues(graph).size()) {
    for (GraphPiece& piece : pieces) {
      const Options& chosen = piece.is_splitting ? Options{.fuse = false} : options;
      steps_.push_back({CompiledSubgraph(piece.calls, compile(piece.calls.graph, chosen)),
                        std::move(piece.dying), piece.is_splitting, piece.is_irreversible});
    }
  }

  void run(GraphRun& run) const override {
    ValueTable table(value_count_);
    for (GraphValue input = 0; input < input_count_; ++input)
      table.borrow(input, run.inputs[input]);
    for (const Step& step : steps_) {
      // A write to what an earlier piece made commits this piece, but not the graph.
      bool ignored = false;
      step.calls.run(table, run.symbols, step.is_irreversible ? run.is_committed : ignored);
      for (const GraphValue dead : step.dying) table.take(dead);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) run.outputs[i] = table.take(outputs_[i]);
  }

  [[nodiscard]] size_t kernel_count() const override {
    size_t count = 0;
    for (const Step& step : steps_) count += step.calls.graph().kernel_count();
    return count;
  }

  [[nodiscard]] bool is_long_running() const override {
    return std::ranges::any_of(
        steps_, [](const Step& step) { return step.calls.graph().is_long_running(); });
  }

  [[nodiscard]] std::string describe() const override {
    std::string text;
    for (size_t index = 0; index < steps_.size(); ++index) {
      text += "piece " + std::to_string(index) + (steps_[index].is_splitting ? " (splitting)" : "");
      text += ":\n";
      std::istringstream lines(steps_[index].calls.graph().describe());
      for (std::string line; std::getline(lines, line);) text += "  " + line + "\n";
    }
    return text;
  }

 private:
  struct Step {
    CompiledSubgraph calls;
    std::vector<GraphValue> dying;
    bool is_splitting;
    bool is_irreversible;
  };

  std::vector<Step> steps_;
  std::vector<GraphValue> outputs_;
  size_t input_count_;
  size_t value_count_;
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
