#include "ir/subgraph.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

namespace framejit::ir {

Subgraph extract(const Graph& whole, const GraphValues& values, std::span<const uint32_t> nodes,
                 std::span<const GraphValue> outputs) {
  Subgraph part;
  std::unordered_map<GraphValue, GraphValue> numbers;
  const auto define = [&](GraphValue value) {
    numbers.emplace(value, part.origins.size());
    part.origins.push_back(value);
  };
  for (const uint32_t index : nodes) {
    for (const GraphValue operand : whole.nodes[index].operands) {
      const int source = values[operand].node;
      const bool is_inside = source >= 0 && std::ranges::binary_search(nodes, source);
      if (is_inside || numbers.contains(operand)) continue;
      define(operand);
      part.graph.inputs.push_back(input_type(whole, values, operand));
    }
  }
  for (const uint32_t index : nodes) {
    Graph::Node& node = part.graph.nodes.emplace_back(whole.nodes[index]);
    for (GraphValue& operand : node.operands) operand = numbers.at(operand);
    for (const GraphValue result : values.results(index)) define(result);
  }
  for (const GraphValue output : outputs) part.graph.outputs.push_back(numbers.at(output));
  part.graph.facts = whole.facts;
  return part;
}

std::vector<bool> find_sources(const Graph& graph, std::span<const GraphValue> targets) {
  size_t end = graph.inputs.size();
  for (const Graph::Node& node : graph.nodes) end += node.call.results.size();
  std::vector<bool> is_source(end);
  for (const GraphValue target : targets) is_source[target] = true;
  for (const Graph::Node& node : graph.nodes | std::views::reverse) {
    bool is_needed = false;
    for (size_t count = node.call.results.size(); count > 0; --count) is_needed |= is_source[--end];
    if (!is_needed) continue;
    for (const GraphValue operand : node.operands) is_source[operand] = true;
  }
  return is_source;
}

Graph::Input input_type(const Graph& graph, const GraphValues& values, GraphValue value) {
  return values[value].node < 0 ? graph.inputs[value] : *values[value].type;
}

}  // namespace framejit::ir
