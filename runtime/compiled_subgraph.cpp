#include "runtime/compiled_subgraph.h"

#include <c10/util/ScopeExit.h>

namespace framejit::runtime {

CompiledSubgraph::CompiledSubgraph(const ir::Subgraph& calls, const CompiledGraph::Options& options)
    : CompiledSubgraph(calls, compile_graph(calls.graph, options)) {}

CompiledSubgraph::CompiledSubgraph(const ir::Subgraph& calls, std::unique_ptr<CompiledGraph> graph)
    : graph_(std::move(graph)), inputs_(calls.inputs().begin(), calls.inputs().end()) {
  for (const ir::GraphValue output : calls.graph.outputs) outputs_.push_back(calls.origins[output]);
}

void CompiledSubgraph::run(ValueTable& table, const int64_t* symbols, bool& is_committed) const {
  c10::SmallVector<GraphInput, 32> inputs;
  for (const ir::GraphValue input : inputs_) inputs.push_back(table[input]);
  c10::SmallVector<c10::IValue, 16> outputs(outputs_.size());
  GraphRun run{inputs.data(), outputs.data(), symbols};
  const auto report = c10::make_scope_exit([&] { is_committed |= run.is_committed; });
  graph_->run(run);
  for (size_t i = 0; i < outputs.size(); ++i) table.set(outputs_[i], std::move(outputs[i]));
}

}  // namespace framejit::runtime
