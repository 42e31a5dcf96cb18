#include "ir/graph_probes.h"

#include <numeric>

#include "ir/layout.h"

namespace framejit::ir {
namespace {

// Copies a graph node by node, so that calls can be added in between.
class Copier {
 public:
  explicit Copier(const Graph& graph)
      : copy_{.inputs = graph.inputs, .facts = graph.facts},
        numbers_(graph.inputs.size()),
        next_(graph.inputs.size()) {
    std::iota(numbers_.begin(), numbers_.end(), 0);
  }

  void copy(Graph::Node node) {
    for (GraphValue& operand : node.operands) operand = numbers_[operand];
    for (size_t count = node.call.results.size(); count > 0; --count) numbers_.push_back(next_++);
    copy_.nodes.push_back(std::move(node));
  }

  // The call has one operand, numbered as in the original, and one result.
  GraphValue add(Call call, GraphValue operand) {
    copy_.nodes.push_back({std::move(call), {numbers_[operand]}, copy_.nodes.back().source});
    return next_++;
  }

  Graph finish(const std::vector<GraphValue>& outputs) && {
    for (const GraphValue output : outputs) copy_.outputs.push_back(numbers_[output]);
    return std::move(copy_);
  }

 private:
  Graph copy_;
  std::vector<GraphValue> numbers_;  // in the copy, of each value of the original
  GraphValue next_;
};

Call zeroing(const Result& made) {
  return {.name = "aten::zero_",
          .arguments = {{Operand{0}}},
          .results = {{made.type, Alias{.is_same_tensor = true}}},
          .writes = {0}};
}

Call cloning(TensorType type) {
  type.strides = contiguous_strides(type.sizes);
  type.requires_grad = false;
  return {.name = "aten::clone",
          .arguments = {{Operand{0}}, {static_cast<int64_t>(MemoryFormat::kContiguous)}},
          .results = {{.type = std::move(type)}}};
}

}  // namespace

Graph with_defined_memory(const Graph& graph) {
  const GraphValues values(graph);
  Copier copier(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    copier.copy(node);
    if (is_allocation(node.call) && node.call.results.front().type)
      copier.add(zeroing(node.call.results.front()), values.first_result(index));
  }
  return std::move(copier).finish(graph.outputs);
}

std::vector<GraphValue> probed_values(const Graph& graph, const GraphValues& values, size_t node) {
  const Call& call = graph.nodes[node].call;
  std::vector<GraphValue> probed;
  if (is_allocation(call)) return probed;
  for (const uint32_t position : call.writes)
    probed.push_back(graph.nodes[node].operands[position]);
  for (size_t index = 0; index < call.results.size(); ++index) {
    const std::optional<Alias>& alias = call.results[index].alias;
    if (!alias || !alias->is_same_tensor) probed.push_back(values.first_result(node) + index);
  }
  std::erase_if(probed, [&](GraphValue value) {
    return values[value].type == nullptr || !is_known(values[value].type->dtype);
  });
  return probed;
}

Graph with_probes(const Graph& graph) {
  const GraphValues values(graph);
  Copier copier(graph);
  std::vector<GraphValue> probes;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    copier.copy(graph.nodes[index]);
    for (const GraphValue value : probed_values(graph, values, index))
      probes.push_back(copier.add(cloning(*values[value].type), value));
  }
  Graph probed = std::move(copier).finish(graph.outputs);
  probed.outputs.insert(probed.outputs.end(), probes.begin(), probes.end());
  return probed;
}

}  // namespace framejit::ir
