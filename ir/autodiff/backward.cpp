#include "ir/autodiff/backward.h"

#include <algorithm>
#include <map>

#include "ir/autodiff/calls.h"
#include "ir/autodiff/vjp.h"
#include "ir/rules/rules.h"

namespace framejit::ir::autodiff {
namespace {

constexpr int kMostRecomputedCalls = 6;  // for one value

std::vector<Graph::Input> backward_inputs(const Graph& primal, const GraphValues& values,
                                          const std::vector<GraphValue>& seeds) {
  std::vector<Graph::Input> inputs;
  for (GraphValue value = 0; value < values.size(); ++value) {
    strip_autograd(inputs.emplace_back(input_type(primal, values, value)));
  }
  GraphWriter typer(inputs, false);
  for (const GraphValue seed : seeds) inputs.emplace_back(Value(typer, seed).dense_type());
  return inputs;
}

class BackwardWriter {
 public:
  BackwardWriter(const Region& region, const BackwardRequest& request)
      : region_(region),
        primal_(region.primal),
        request_(request),
        values_(primal_),
        writer_(backward_inputs(primal_, values_, request.seeds), request.builds_graph),
        recomputed_(values_.size()),
        gradients_(values_.size()) {}

  Backward run() && {
    find_wanted_values();
    GraphValue input = values_.size();
    for (const GraphValue seed : request_.seeds) gradients_[seed] = Value(writer_, input++);
    for (size_t index = primal_.nodes.size(); index-- > 0;) differentiate(index);
    Backward backward{.gradients = separate_gradients()};
    backward.graph = std::move(writer_.graph());
    backward.graph.facts = primal_.facts;
    return backward;
  }

 private:
  void find_wanted_values() {
    is_wanted_ = request_.is_wanted;
    for (const Graph::Node& node : primal_.nodes) {
      const bool leads_to_wanted =
          std::ranges::any_of(node.operands, [&](GraphValue each) { return is_wanted_[each]; });
      for (const Result& result : node.call.results) {
        is_wanted_.push_back(leads_to_wanted && result.type.value().requires_grad);
      }
    }
  }

  GraphValue primal_value(GraphValue value) {
    if (!region_.is_recomputed[value]) return value;
    if (!recomputed_[value]) {
      Graph::Node node = primal_.nodes[values_[value].node];
      for (GraphValue& operand : node.operands) operand = primal_value(operand);
      strip_autograd(node.call);
      node.call.grad_enabled = request_.builds_graph;
      GraphValue next = values_.first_result(values_[value].node);
      for (const Value& result : writer_.append(std::move(node))) recomputed_[next++] = result.id();
    }
    return recomputed_[value].value();
  }

  void differentiate(size_t index) {
    const Graph::Node& node = primal_.nodes[index];
    const auto first = gradients_.begin() + values_.first_result(index);
    const std::vector incoming(first, first + std::ssize(node.call.results));
    if (!is_wanted_[values_.first_result(index)] ||
        std::ranges::none_of(incoming, &std::optional<Value>::has_value)) {
      return;
    }
    std::vector<GraphValue> operands;
    std::vector<bool> is_wanted;
    for (const GraphValue operand : node.operands) {
      operands.push_back(primal_value(operand));
      is_wanted.push_back(is_wanted_[operand]);
    }
    std::vector<Value> results;
    results.reserve(incoming.size());
    for (size_t i = 0; i < incoming.size(); ++i) {
      results.emplace_back(writer_, primal_value(values_.first_result(index) + i));
    }
    writer_.set_source(node.source);
    Vjp vjp({writer_, node.call, operands}, results, incoming, is_wanted, request_.builds_graph);
    find_vjp(node.call)->rule(vjp);
    for (const Vjp::Contribution& each : vjp.contributions()) {
      std::optional<Value>& total = gradients_[node.operands[each.operand]];
      total = total ? *total + each.gradient : each.gradient;
    }
  }

  // Autograd adopts as `.grad` a tensor that no one else holds, even if another shares its memory.
  std::vector<std::optional<GraphValue>> separate_gradients() {
    const GraphValues written(writer_.graph());
    std::vector<GraphValue> roots(written.size());
    for (GraphValue value = 0; value < roots.size(); ++value) roots[value] = written[value].root;
    std::map<GraphValue, GraphValue> users;
    std::vector<std::optional<GraphValue>> gradients(primal_.inputs.size());
    for (size_t input = 0; input < gradients.size(); ++input) {
      const std::optional<Value>& gradient = gradients_[input];
      if (!gradient) continue;
      const GraphValue id = gradient->id();
      const bool is_shared = users.try_emplace(roots[id], id).first->second != id;
      gradients[input] = is_shared ? gradient->contiguous_copy().id() : id;
    }
    return gradients;
  }

  const Region& region_;
  const Graph& primal_;
  const BackwardRequest& request_;
  const GraphValues values_;
  GraphWriter writer_;
  // By value of the primal.
  std::vector<bool> is_wanted_;
  std::vector<std::optional<GraphValue>> recomputed_;
  std::vector<std::optional<Value>> gradients_;
};

BackwardRequest full_request(const Graph& primal) {
  BackwardRequest request{primal.outputs};
  for (const Graph::Input& input : primal.inputs) {
    const auto* type = std::get_if<TensorType>(&input);
    request.is_wanted.push_back(type != nullptr && type->requires_grad);
  }
  return request;
}

std::vector<bool> find_read_values(const Backward& backward) {
  std::vector<GraphValue> targets;
  for (const std::optional<GraphValue>& gradient : backward.gradients) {
    if (gradient) targets.push_back(*gradient);
  }
  return find_sources(backward.graph, targets);
}

// By value: a dispatcher call reads it, so computing it again would not spare its memory.
std::vector<bool> find_materialized_values(const Graph& graph, const std::vector<bool>& is_read) {
  const GraphValues values(graph);
  std::vector<bool> is_materialized(values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const auto first = is_read.begin() + values.first_result(index);
    if (!is_dispatched(node.call) ||
        std::count(first, first + std::ssize(node.call.results), true) == 0) {
      continue;
    }
    for (const GraphValue operand : node.operands) is_materialized[values[operand].root] = true;
  }
  return is_materialized;
}

}  // namespace

bool is_dispatched(const Call& call) {
  return !is_view_call(call) && (find_rule(call.name) == nullptr || call.name == "aten::mm" ||
                                 call.name == "aten::matmul");
}

Region choose_saved_values(Graph primal, const std::vector<bool>& is_private,
                           std::vector<bool> is_viewed) {
  Region region{.primal = std::move(primal), .is_viewed = std::move(is_viewed)};
  const GraphValues values(region.primal);
  for (GraphValue value = 0; value < values.size(); ++value) {
    region.is_recomputed.push_back(values[value].root != value && !region.is_viewed[value]);
  }
  const Backward backward = write_backward(region, full_request(region.primal));
  const std::vector<bool> is_read = find_read_values(backward);
  const std::vector<bool> is_materialized = find_materialized_values(backward.graph, is_read);

  // Only what is saved anyway is a source, so this never costs memory. It must be private too:
  // eager raises for a changed tensor only in the passes that need it.
  std::vector<int> costs(values.size(), kMostRecomputedCalls + 1);
  for (GraphValue value = 0; value < values.size(); ++value) {
    const ValueFacts& facts = values[value];
    if (facts.node >= 0 && !region.is_viewed[value]) {
      const Graph::Node& node = region.primal.nodes[facts.node];
      const VjpRow::Trait trait = find_vjp(node.call)->trait;
      region.eager_saves |= trait == VjpRow::Trait::kScales;
      int cost = facts.root == value ? 1 : 0;
      for (const GraphValue operand : node.operands) cost += costs[operand];
      if (facts.root != value || (trait != VjpRow::Trait::kNone && cost <= kMostRecomputedCalls &&
                                  is_private[value] && !is_materialized[value])) {
        costs[value] = std::min(cost, kMostRecomputedCalls + 1);
        region.is_recomputed[value] = true;
        continue;
      }
    }
    if (!is_read[value]) continue;
    region.saved.push_back(value);
    region.eager_saves |= facts.type != nullptr;
    if (is_private[value] || facts.type == nullptr) costs[value] = 0;
  }
  return region;
}

Backward write_backward(const Region& region, const BackwardRequest& request) {
  return BackwardWriter(region, request).run();
}

}  // namespace framejit::ir::autodiff
