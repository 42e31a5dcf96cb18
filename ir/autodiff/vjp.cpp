#include "ir/autodiff/vjp.h"

#include <algorithm>
#include <numeric>

#include "ir/autodiff/calls.h"
#include "ir/layout.h"
#include "ir/operator_table.h"
#include "ir/subgraph.h"

namespace framejit::ir::autodiff {
namespace {

const OperatorTable<VjpRow>& vjp_table() {
  static const auto* const table = new OperatorTable<VjpRow>(
      {pointwise_vjps(), reduction_vjps(), movement_vjps(), layer_vjps()});
  return *table;
}

// Rules take for granted that there is one device and one floating dtype, and no empty tensor.
bool has_uniform_tensors(const VjpRow& row, const Call& call,
                         const std::vector<Graph::Input>& operands) {
  const std::optional<TensorType>& first = call.results.front().type;
  const auto is_uniform = [&](const TensorType& type) {
    return is_known(type.dtype) && type.device == first->device && element_count(type.sizes) != 0;
  };
  const auto is_uniform_operand = [&](const Graph::Input& operand) {
    const auto* type = std::get_if<TensorType>(&operand);
    return type == nullptr ||
           (is_uniform(*type) &&
            (type->dtype == first->dtype || !is_floating(type->dtype) || row.mixes_dtypes));
  };
  const auto is_uniform_result = [&](const Result& result) {
    return result.type && is_uniform(*result.type) &&
           !(result.alias && result.alias->is_same_tensor);
  };
  return std::ranges::all_of(call.results, is_uniform_result) && first->requires_grad &&
         std::ranges::all_of(operands, is_uniform_operand);
}

// Rules read the gradient of the first result only, but for those of views.
bool has_one_gradient(const Call& call) {
  return is_view_call(call) ||
         std::none_of(call.results.begin() + 1, call.results.end(),
                      [](const Result& result) { return result.type.value().requires_grad; });
}

bool gives_every_gradient(const Vjp& vjp) {
  for (size_t position = 0; position < vjp.recorded().arguments.size(); ++position) {
    if (vjp.wants(position) &&
        std::ranges::count(vjp.contributions(), position, &Vjp::Contribution::argument) == 0) {
      return false;
    }
  }
  return !vjp.contributions().empty();
}

}  // namespace

bool Vjp::wants(size_t position) const {
  if (!has(position)) return false;
  bool is_wanted = false;
  for_each_operand(argument(position),
                   [&](const Operand& each) { is_wanted |= is_wanted_[each.position]; });
  return is_wanted;
}

void Vjp::give(size_t position, const Value& gradient, size_t item) {
  if (!wants(position)) return;
  const uint32_t place =
      std::get<Operand>((is_list(position) ? items(position)[item] : argument(position)).value)
          .position;
  if (!is_wanted_[place]) return;
  const Value primal(gradient.writer(), operand(place));
  contributions_.push_back({position, place, gradient.sum_to(primal.sizes()).to(primal.dtype())});
}

const VjpRow* find_vjp(const Call& call) { return vjp_table().find(call.name); }

std::vector<std::string> differentiable_operators() { return vjp_table().names(); }

std::optional<Reads> probe_vjp(const Call& call, const std::vector<Graph::Input>& operands) {
  const VjpRow* row = find_vjp(call);
  if (row == nullptr || !may_differentiate(call) || !has_uniform_tensors(*row, call, operands) ||
      !has_one_gradient(call)) {
    return std::nullopt;
  }
  std::vector<Graph::Input> inputs = operands;
  for (const Result& result : call.results) inputs.insert(inputs.end(), 2, result.type.value());
  GraphWriter writer(std::move(inputs), false);

  std::vector<GraphValue> values(operands.size());
  std::iota(values.begin(), values.end(), 0);
  std::vector<bool> is_wanted;
  is_wanted.reserve(values.size());
  for (const GraphValue value : values) {
    is_wanted.push_back(writer.type_of(value) != nullptr && writer.type_of(value)->requires_grad);
  }
  std::vector<Value> results;
  std::vector<std::optional<Value>> gradients;
  for (size_t index = 0; index < call.results.size(); ++index) {
    results.emplace_back(writer, operands.size() + (2 * index));
    gradients.emplace_back(Value(writer, results.back().id() + 1));
  }
  Vjp vjp({writer, call, values}, results, gradients, is_wanted, false);
  try {
    row->rule(vjp);
  } catch (const Unsupported&) {
    return std::nullopt;
  }
  if (!gives_every_gradient(vjp)) return std::nullopt;

  std::vector<GraphValue> given;
  for (const Vjp::Contribution& each : vjp.contributions()) given.push_back(each.gradient.id());
  const std::vector<bool> is_read = find_sources(writer.graph(), given);
  std::erase_if(values, [&](GraphValue value) { return !is_read[value]; });
  return Reads{values, is_read[results.front().id()]};
}

}  // namespace framejit::ir::autodiff
