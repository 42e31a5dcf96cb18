#include "ir/autodiff/viewed_inputs.h"

#include <map>
#include "ir/autodiff/calls.h"

namespace framejit::ir::autodiff {
namespace {

// The type of the operand, if it is a tensor that the graph is given.
const TensorType* given_tensor(const Graph& graph, GraphValue operand) {
  return operand < graph.inputs.size() ? std::get_if<TensorType>(&graph.inputs[operand]) : nullptr;
}

bool reads_view_of(const Call& call, size_t position, const TensorType& type) {
  const bool is_linear = call.name == "aten::linear";
  const bool is_reshaped = (is_linear || call.name == "aten::matmul") && type.sizes.size() != 2;
  return is_view_call(call) || is_reshaped || (is_linear && position == 1);
}

}  // namespace

std::vector<bool> separate_viewed_inputs(Subgraph& region) {
  Graph& graph = region.graph;
  const GraphValue input_count = graph.inputs.size();
  std::vector<bool> is_viewed(input_count);
  std::vector<bool> is_direct(input_count);
  std::vector<GraphValue*> viewing_operands;
  for (Graph::Node& node : graph.nodes) {
    for (size_t position = 0; position < node.operands.size(); ++position) {
      GraphValue& operand = node.operands[position];
      const TensorType* type = given_tensor(graph, operand);
      if (type == nullptr) continue;
      const bool views = reads_view_of(node.call, position, *type);
      (views ? is_viewed : is_direct)[operand] = true;
      if (views) viewing_operands.push_back(&operand);
    }
  }

  // The aliases come right after the inputs.
  std::vector<Graph::Node> aliases;
  std::map<GraphValue, GraphValue> alias_of;
  for (GraphValue input = 0; input < input_count; ++input) {
    if (!is_viewed[input] || !is_direct[input]) continue;
    const GraphValue alias = alias_of[input] = is_viewed.size();
    is_viewed[input] = false;
    is_viewed.push_back(true);
    region.origins.insert(region.origins.begin() + alias, GraphValue{region.origins[input]});
    aliases.push_back({{.name = "aten::alias",
                        .arguments = {{Operand{0}}},
                        .results = {{*given_tensor(graph, input), Alias{}}},
                        .grad_enabled = true},
                       {input}});
  }
  const auto make_room = [&](std::vector<GraphValue>& values) {
    for (GraphValue& value : values) value += value >= input_count ? aliases.size() : 0;
  };
  for (Graph::Node& node : graph.nodes) make_room(node.operands);
  make_room(graph.outputs);
  for (GraphValue* operand : viewing_operands) {
    if (alias_of.contains(*operand)) *operand = alias_of.at(*operand);
  }
  graph.nodes.insert(graph.nodes.begin(), aliases.begin(), aliases.end());
  is_viewed.resize(region.origins.size());
  return is_viewed;
}

}  // namespace framejit::ir::autodiff
