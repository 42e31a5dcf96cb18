#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <memory>
#include <vector>

#include "ir/autodiff/subgraph.h"
#include "runtime/compiled_graph.h"
#include "runtime/run_sizes.h"

namespace framejit::runtime {

// The values of a graph that runs in pieces.
class ValueTable {
 public:
  explicit ValueTable(size_t count) : values_(count), owned_(count) {}

  const GraphInput& operator[](ir::GraphValue value) const { return values_[value]; }
  [[nodiscard]] const at::Tensor& tensor(ir::GraphValue value) const {
    return *values_[value].tensor;
  }

  void borrow(ir::GraphValue value, GraphInput input) { values_[value] = input; }
  void set(ir::GraphValue value, c10::IValue item) {
    owned_[value] = std::move(item);
    if (owned_[value].isTensor()) values_[value].tensor = &owned_[value].toTensor();
  }
  c10::IValue take(ir::GraphValue value) { return std::move(owned_[value]); }

  // Replaces a tensor by a copy if it lacks the strides of `type`. Throws if more than that
  // differs.
  void conform(ir::GraphValue value, const RunType& type, const int64_t* sizes);

 private:
  std::vector<GraphInput> values_;
  std::vector<c10::IValue> owned_;
};

// One piece, which takes its inputs from a table and leaves its outputs there.
class CompiledSubgraph {
 public:
  CompiledSubgraph(const ir::autodiff::Subgraph& calls, const CompiledGraph::Options& options);
  CompiledSubgraph(const ir::autodiff::Subgraph& calls, std::unique_ptr<CompiledGraph> graph);

  // Sets `is_committed` as GraphRun's is set, also if it throws.
  void run(ValueTable& table, const int64_t* symbols, bool& is_committed) const;
  [[nodiscard]] const CompiledGraph& graph() const { return *graph_; }

 private:
  std::unique_ptr<CompiledGraph> graph_;
  std::vector<ir::GraphValue> inputs_;
  std::vector<ir::GraphValue> outputs_;
};

}  // namespace framejit::runtime
