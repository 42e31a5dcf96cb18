#include "ir/autodiff/expand.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/autodiff/calls.h"
#include "ir/autodiff/composites.h"
#include "ir/autodiff/vjp.h"
#include "ir/layout.h"
#include "ir/operator_table.h"

namespace framejit::ir::autodiff {
namespace {

// Those whose derivatives save what their plain forms' do.
constexpr auto kInPlaceCalls = std::to_array<std::string_view>(
    {"aten::add_.Tensor", "aten::sub_.Tensor", "aten::mul_.Tensor", "aten::div_.Tensor",
     "aten::relu_", "aten::silu_", "aten::hardtanh_", "aten::hardswish_", "aten::sigmoid_",
     "aten::tanh_", "aten::masked_fill_.Scalar", "aten::index_add_", "aten::scatter_add_"});

// The plain form goes to the dispatcher under anomaly detection, and for second derivatives.
bool has_same_type_out_of_place(const Call& call, const std::vector<Graph::Input>& operands) {
  const TensorType& result = *call.results.front().type;
  const bool makes_contiguous = call.name.starts_with("aten::masked_fill_") ||
                                call.name == "aten::index_add_" ||
                                call.name == "aten::scatter_add_";
  if (makes_contiguous && result.strides != contiguous_strides(result.sizes)) return false;
  return std::ranges::none_of(operands, [&](const Graph::Input& operand) {
    const auto* type = std::get_if<TensorType>(&operand);
    return type != nullptr && type->dtype != result.dtype && is_floating(type->dtype) &&
           byte_size(type->dtype) >= byte_size(result.dtype) &&
           (!type->sizes.empty() || result.sizes.empty());
  });
}

class Expander {
 public:
  explicit Expander(const Graph& graph)
      : graph_(graph), writer_(graph.inputs, true), names_(graph.inputs.size()) {
    std::iota(names_.begin(), names_.end(), 0);
    is_seen_.assign(names_.size(), true);
    successors_ = names_;
  }

  Graph run() && {
    for (Graph::Node node : graph_.nodes) {
      for (GraphValue& operand : node.operands) operand = name_of(operand);
      for (const Value& result : write(std::move(node))) names_.push_back(result.id());
    }
    Graph expanded = std::move(writer_.graph());
    for (const GraphValue output : graph_.outputs) expanded.outputs.push_back(name_of(output));
    expanded.facts = graph_.facts;
    return expanded;
  }

 private:
  [[nodiscard]] GraphValue name_of(GraphValue value) const {
    GraphValue name = names_[value];
    while (successors_[name] != name) name = successors_[name];
    return name;
  }

  [[nodiscard]] std::vector<Graph::Input> operand_types(const Graph::Node& node) const {
    std::vector<Graph::Input> types;
    for (const GraphValue operand : node.operands) {
      const TensorType* type = writer_.type_of(operand);
      types.push_back(type != nullptr ? *type : graph_.inputs[operand]);
    }
    return types;
  }

  std::vector<Value> write(Graph::Node node) {
    std::optional<GraphValue> overwritten;
    std::optional<Value> expanded;
    writer_.set_source(node.source);
    if (may_differentiate(node.call)) {
      if (std::optional<Call> plain = plain_form(node)) {
        overwritten = node.operands[node.call.writes.front()];
        node.call = std::move(*plain);
      }
      expanded = expand_composite({writer_, node.call, node.operands});
    }
    std::vector<Value> results =
        expanded ? std::vector{*expanded} : writer_.append(std::move(node));
    for (; noted_count_ < writer_.graph().nodes.size(); ++noted_count_) {
      note_what_is_seen(writer_.graph().nodes[noted_count_]);
    }
    if (overwritten) successors_[*overwritten] = results.front().id();
    return results;
  }

  [[nodiscard]] std::optional<Call> plain_form(const Graph::Node& node) const {
    if (std::ranges::count(kInPlaceCalls, node.call.name) == 0 ||
        is_seen_[node.operands[node.call.writes.front()]] ||
        !has_same_type_out_of_place(node.call, operand_types(node))) {
      return std::nullopt;
    }
    Call plain = node.call;
    plain.name = out_of_place_name(plain.name);
    plain.writes.clear();
    plain.results.front().alias.reset();
    const std::optional<Reads> reads = probe_vjp(plain, operand_types(node));
    // In `x *= x` eager saves the very tensor that it overwrites.
    const auto mentions = std::ranges::count(plain.arguments, plain.arguments.front());
    return reads && mentions == 1 ? std::optional(plain) : std::nullopt;
  }

  void note_what_is_seen(const Graph::Node& node) {
    const Call& call = node.call;
    const std::optional<Reads> reads = probe_vjp(call, operand_types(node));
    const bool may_keep_anything = !reads && !is_plain_call(call);
    for (const Result& result : call.results) {
      successors_.push_back(successors_.size());
      is_seen_.push_back(may_keep_anything || result.alias || (reads && reads->first_result));
      if (result.alias) is_seen_[node.operands[result.alias->operand]] = true;
    }
    for (uint32_t position = 0; position < node.operands.size(); ++position) {
      if (may_keep_anything || (reads && std::ranges::count(reads->operands, position) != 0)) {
        is_seen_[node.operands[position]] = true;
      }
    }
  }

  const Graph& graph_;
  GraphWriter writer_;
  std::vector<GraphValue> names_;       // by old value
  std::vector<GraphValue> successors_;  // by new value: what an in-place call made of it
  // By new value: a write would show elsewhere. It is an input, shares its memory, or is saved.
  std::vector<bool> is_seen_;
  size_t noted_count_ = 0;
};

}  // namespace

Graph expand_for_autodiff(const Graph& graph) { return Expander(graph).run(); }

}  // namespace framejit::ir::autodiff
