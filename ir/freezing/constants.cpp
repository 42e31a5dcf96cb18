#include "ir/freezing/constants.h"

#include <algorithm>
#include <ranges>
#include "ir/autodiff/calls.h"

namespace framejit::ir::freezing {
namespace {

template <class Sized>
bool has_symbols(const Sized& sized) {
  bool found = false;
  for_each_size(sized, [&](const Size& size) { found |= !size.is_constant(); });
  return found;
}

bool is_repeatable(const Call& call) {
  return !call.is_opaque && !call.is_random && call.writes.empty() && !call.results.empty() &&
         !autodiff::may_differentiate(call) && !has_symbols(call);
}

// By node: whether its results may be made once, and then shared by all runs.
std::vector<bool> find_shareable(const Graph& graph, const GraphValues& values,
                                 const std::vector<bool>& is_constant) {
  std::vector<bool> is_seen(values.size());  // by root
  for (const GraphValue output : graph.outputs) is_seen[values[output].root] = true;
  for (const Graph::Node& node : graph.nodes) {
    if (!node.call.is_opaque) continue;
    for (const GraphValue operand : node.operands) is_seen[values[operand].root] = true;
  }
  // A kernel makes such as `arange` faster than it could read it.
  std::vector<bool> needs_weights(values.size());
  std::fill_n(needs_weights.begin(), graph.inputs.size(), true);
  std::vector<bool> is_shareable(graph.nodes.size());
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    const bool reads_weights = std::ranges::any_of(
        graph.nodes[node].operands, [&](GraphValue operand) { return needs_weights[operand]; });
    is_shareable[node] = reads_weights && !graph.nodes[node].call.results.empty();
    for (const GraphValue result : values.results(node)) {
      needs_weights[result] = reads_weights;
      if (!is_constant[result] || values[result].root != result || is_seen[result])
        is_shareable[node] = false;
    }
  }
  return is_shareable;
}

}  // namespace

std::vector<bool> find_constants(const Graph& graph, const GraphValues& values,
                                 const std::vector<bool>& is_weight) {
  std::vector<bool> is_written(values.size());  // by root
  for (const Graph::Node& node : graph.nodes) {
    for (const uint32_t position : node.call.writes)
      is_written[values[node.operands[position]].root] = true;
  }
  std::vector<bool> is_constant(values.size());
  const auto may_be_constant = [&](GraphValue value) {
    const TensorType* type = values[value].type;
    return type != nullptr && type->device.kind == DeviceKind::kCpu && !has_symbols(*type) &&
           !is_written[values[value].root];
  };
  for (GraphValue input = 0; input < graph.inputs.size(); ++input)
    is_constant[input] = is_weight[input] && may_be_constant(input);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const auto results = values.results(index);
    if (is_repeatable(node.call) && std::ranges::all_of(results, may_be_constant) &&
        std::ranges::all_of(node.operands, [&](GraphValue each) { return is_constant[each]; })) {
      for (const GraphValue result : results) is_constant[result] = true;
    }
  }
  return is_constant;
}

std::optional<Split> split_off_constants(const Graph& graph, const std::vector<bool>& is_weight) {
  const GraphValues values(graph);
  const std::vector<bool> is_constant = find_constants(graph, values, is_weight);
  const std::vector<bool> is_shareable = find_shareable(graph, values, is_constant);

  std::vector<bool> is_needed(values.size());
  for (const GraphValue output : graph.outputs) is_needed[output] = true;
  std::vector<GraphValue> shared;
  std::vector<uint32_t> rest;
  for (auto index = static_cast<uint32_t>(graph.nodes.size()); index-- > 0;) {
    const Graph::Node& node = graph.nodes[index];
    const auto results = values.results(index);
    const auto is_wanted = [&](GraphValue each) { return is_needed[each] || node.call.may_raise; };
    if (is_shareable[index]) {
      std::ranges::copy_if(results, std::back_inserter(shared), is_wanted);
    } else if (results.empty() || !is_constant[results.front()] ||
               std::ranges::any_of(results, is_wanted)) {
      rest.push_back(index);
      for (const GraphValue operand : node.operands) is_needed[operand] = true;
    }
  }
  if (shared.empty()) return std::nullopt;
  std::ranges::reverse(rest);

  const std::vector<bool> is_source = find_sources(graph, shared);
  std::vector<uint32_t> once;
  for (uint32_t index = 0; index < graph.nodes.size(); ++index) {
    if (std::ranges::any_of(values.results(index),
                            [&](GraphValue result) { return is_source[result]; }))
      once.push_back(index);
  }
  Split split{extract(graph, values, once, shared), extract(graph, values, rest, graph.outputs)};
  split.once.graph.facts.clear();
  return split;
}

}  // namespace framejit::ir::freezing
