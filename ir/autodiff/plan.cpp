#include "ir/autodiff/plan.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "ir/autodiff/calls.h"
#include "ir/autodiff/expand.h"
#include "ir/autodiff/regions.h"
#include "ir/autodiff/viewed_inputs.h"
#include "ir/graph_sizes.h"

namespace framejit::ir::autodiff {
namespace {

class Planner {
 public:
  Planner(const Graph& graph, const GraphValues& values, const Cuts& cuts)
      : graph_(graph), values_(values), cuts_(cuts), is_shared_(values.size()) {
    for (GraphValue value = 0; value < values.size(); ++value) {
      if (values[value].node < 0 || cuts.is_exported[value]) is_shared_[values[value].root] = true;
    }
  }

  Plan run() && {
    plan_.parts.resize(cuts_.parts.back() + 1);
    for (const std::vector<uint32_t>& nodes : cuts_.regions) add_region(nodes);
    for (uint32_t part = 0; part < plan_.parts.size(); ++part) {
      const auto members = std::ranges::equal_range(cuts_.parts, part);
      std::vector<uint32_t> nodes(members.size());
      std::iota(nodes.begin(), nodes.end(), members.begin() - cuts_.parts.begin());
      fill_part(plan_.parts[part], nodes);
    }
    plan_releases();
    plan_.outputs = graph_.outputs;
    plan_.value_count = values_.size();
    return std::move(plan_);
  }

 private:
  void add_region(const std::vector<uint32_t>& nodes) {
    const GraphValue result = values_.first_result(nodes.back());
    Subgraph primal = extract(graph_, values_, nodes, {&result, 1});
    std::vector<bool> is_viewed = separate_viewed_inputs(primal);
    std::vector<bool> is_private;
    is_private.reserve(primal.origins.size());
    for (const GraphValue origin : primal.origins) {
      is_private.push_back(origin != result && !is_shared_[values_[origin].root]);
    }
    plan_.parts[cuts_.parts[nodes.back()]].regions.push_back(
        {choose_saved_values(std::move(primal.graph), is_private, std::move(is_viewed)),
         std::move(primal.origins)});
  }

  void fill_part(Plan::Part& part, const std::vector<uint32_t>& nodes) const {
    std::set<GraphValue> outputs;
    for (const uint32_t index : nodes) {
      const Graph::Node& node = graph_.nodes[index];
      part.is_irreversible |= values_.is_irreversible(node);
      for (size_t i = 0; i < node.call.results.size(); ++i) {
        const GraphValue value = values_.first_result(index) + i;
        if (cuts_.is_exported[value]) outputs.insert(value);
      }
    }
    part.recorded = extract(graph_, values_, nodes, std::vector(outputs.begin(), outputs.end()));
    leave_to_autograd(part.recorded.graph);
    if (part.regions.empty()) return;

    const auto hand_over = [&](GraphValue value) {
      if (std::cmp_greater_equal(values_[value].node, nodes.front())) outputs.insert(value);
    };
    for (const auto& [region, origins] : part.regions) {
      hand_over(origins[region.primal.outputs.front()]);
      for (const GraphValue value : region.saved) hand_over(origins[value]);
    }
    Subgraph& forward = part.forward.emplace(
        extract(graph_, values_, nodes, std::vector(outputs.begin(), outputs.end())));
    for (Graph::Input& input : forward.graph.inputs) strip_autograd(input);
    for (Graph::Node& node : forward.graph.nodes) strip_autograd(node.call);
    part.written_inputs = find_written_inputs(forward);
  }

  static std::vector<GraphValue> find_written_inputs(const Subgraph& part) {
    const GraphValues values(part.graph);
    std::vector<GraphValue> written;
    for (const Graph::Node& node : part.graph.nodes) {
      for (const uint32_t position : node.call.writes) {
        const GraphValue root = values[node.operands[position]].root;
        if (values[root].node < 0) written.push_back(part.origins[root]);
      }
    }
    return written;
  }

  void plan_releases() {
    std::vector<bool> is_needed_later(values_.size());
    for (const GraphValue output : graph_.outputs) is_needed_later[output] = true;
    for (size_t index = plan_.parts.size(); index-- > 0;) {
      Plan::Part& part = plan_.parts[index];
      const Subgraph& calls = part.forward ? *part.forward : part.recorded;
      const auto note_use = [&](GraphValue value) {
        if (values_[value].node >= 0 && !is_needed_later[value]) part.dying.push_back(value);
        is_needed_later[value] = true;
      };
      std::ranges::for_each(calls.inputs(), note_use);
      for (const GraphValue output : calls.graph.outputs) note_use(calls.origins[output]);
    }
  }

  const Graph& graph_;
  const GraphValues& values_;
  const Cuts& cuts_;
  std::vector<bool> is_shared_;  // by root: with the caller, or with another part
  Plan plan_;
};

}  // namespace

std::optional<Plan> plan_autodiff(const Graph& graph) {
  const auto builds_graph = [](const Graph::Node& node) { return may_differentiate(node.call); };
  if (std::ranges::none_of(graph.nodes, builds_graph)) return std::nullopt;
  // Rules compare sizes by their forms.
  const std::optional<Graph> simplified = simplify_sizes(graph);
  const Graph expanded = expand_for_autodiff(simplified ? *simplified : graph);
  const GraphValues values(expanded);
  const Cuts cuts = find_cuts(expanded, values);
  if (cuts.regions.empty()) return std::nullopt;
  return Planner(expanded, values, cuts).run();
}

}  // namespace framejit::ir::autodiff
