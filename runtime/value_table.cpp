#include "runtime/value_table.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "runtime/cuda/device_scope.h"

namespace framejit::runtime {

void ValueTable::conform(ir::GraphValue value, const RunType& type, const int64_t* sizes) {
  const Geometry geometry(type, sizes);
  const at::Tensor& given = tensor(value);
  TORCH_CHECK(given.defined() && given.sizes() == geometry.sizes &&
                  given.scalar_type() == static_cast<c10::ScalarType>(type.dtype) &&
                  given.device() == cuda::torch_device(type.device),
              "framejit: a tensor that is needed for gradient computation has changed its size, "
              "dtype or device");
  for (size_t dim = 0; dim < geometry.sizes.size(); ++dim) {
    if (geometry.sizes[dim] == 1 || given.strides()[dim] == geometry.strides[dim]) continue;
    const c10::NoGradGuard no_history;
    set(value, given.new_empty_strided(geometry.sizes, geometry.strides).copy_(given));
    return;
  }
}

CompiledSubgraph::CompiledSubgraph(const ir::autodiff::Subgraph& calls,
                                   const CompiledGraph::Options& options)
    : CompiledSubgraph(calls, compile_graph(calls.graph, options)) {}

CompiledSubgraph::CompiledSubgraph(const ir::autodiff::Subgraph& calls,
                                   std::unique_ptr<CompiledGraph> graph)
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
