#pragma once

#include <memory>
#include <vector>

#include "ir/subgraph.h"
#include "runtime/value_table.h"

namespace framejit::runtime {

// One piece of a graph, which takes its inputs from a table and leaves its outputs there.
class CompiledSubgraph {
 public:
  CompiledSubgraph(const ir::Subgraph& calls, const CompiledGraph::Options& options);
  CompiledSubgraph(const ir::Subgraph& calls, std::unique_ptr<CompiledGraph> graph);

  // Sets `is_committed` as GraphRun's is set, also if it throws.
  void run(ValueTable& table, const int64_t* symbols, bool& is_committed) const;
  [[nodiscard]] const CompiledGraph& graph() const { return *graph_; }

 private:
  std::unique_ptr<CompiledGraph> graph_;
  std::vector<ir::GraphValue> inputs_;
  std::vector<ir::GraphValue> outputs_;
};

}  // namespace framejit::runtime
