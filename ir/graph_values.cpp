#include "ir/graph_values.h"

#include <algorithm>

namespace framejit::ir {

GraphValues::GraphValues(const Graph& graph) {
  const auto next = [&] { return static_cast<GraphValue>(facts_.size()); };
  for (const Graph::Input& input : graph.inputs) {
    facts_.push_back({.type = std::get_if<TensorType>(&input), .root = next()});
  }
  for (const Graph::Node& node : graph.nodes) {
    const auto index = static_cast<int>(first_results_.size());
    first_results_.push_back(next());
    for (const Result& result : node.call.results) {
      ValueFacts facts{
          .type = result.type ? &*result.type : nullptr, .node = index, .root = next()};
      if (result.alias) {
        const ValueFacts& base = facts_[node.operands[result.alias->operand]];
        facts.root = base.root;
        facts.offset = base.offset + result.alias->offset;
        facts.is_reinterpreted =
            base.is_reinterpreted || !result.type || result.type->dtype != base.type->dtype;
      }
      facts_.push_back(facts);
    }
  }
  first_results_.push_back(next());
}

bool GraphValues::is_irreversible(const Graph::Node& node) const {
  return node.call.is_random || std::ranges::any_of(node.call.writes, [&](uint32_t position) {
           return is_input_memory(node.operands[position]);
         });
}

}  // namespace framejit::ir
