#include "tracer/symbolic_calls.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "guards/tensors.h"
#include "ir/shapes/infer.h"

namespace framejit::tracer {
namespace {

constexpr size_t kManyResultCounts = 3;

using Types = std::unordered_map<TensorId, ir::TensorType>;

bool takes_sizes(const ir::Call& call) {
  bool has_size = false;
  for (const ir::Argument& argument : call.arguments)
    for_each_size(argument, [&](const ir::Size&) { has_size = true; });
  return has_size;
}

bool is_symbolic(const ObservedCall& observed) {
  return takes_sizes(observed.call) || std::ranges::any_of(observed.operand_types, has_symbols);
}

void use_symbolic_operands(Tracer& t, ObservedCall& observed, const Types& types) {
  for (size_t position = 0; position < observed.operands.size(); ++position) {
    const auto known = types.find(observed.operands[position]);
    if (known == types.end()) continue;
    ir::TensorType& type = observed.operand_types[position];
    type.sizes = known->second.sizes;
    type.strides = known->second.strides;
    for_each_size(type, [&](ir::Size& size) { size = t.values.assumptions().simplify(size); });
  }
}

// `x[index] = value` drops the value's leading ones with `view`, and then `expand`s it to fit.
void restore_assigned_sizes(ObservedCall& observed, const ObservedCall& assignment,
                            const Types& types) {
  const bool is_view = observed.call.name == "aten::view";
  if (!is_view && observed.call.name != "aten::expand") return;
  const auto model = types.find((is_view ? observed : assignment).operands[0]);
  if (model == types.end()) return;
  auto& sizes = std::get<ir::Argument::List>(observed.call.arguments[1].value);
  const auto trailing = std::span(model->second.sizes).last(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (!trailing[dim].is_constant()) sizes[dim].value = trailing[dim];
  }
}

bool infer(Tracer& t, ObservedCall& observed, size_t number_count) {
  if (!std::ranges::all_of(observed.call.results,
                           [](const ir::Result& r) { return r.type.has_value(); }))
    return false;
  std::vector<const ir::TensorType*> operands;
  operands.reserve(observed.operand_types.size() + number_count);
  for (const ir::TensorType& type : observed.operand_types) operands.push_back(&type);
  operands.resize(operands.size() + number_count);
  std::optional<std::vector<ir::Result>> results;
  try {
    results = ir::infer_results(observed.call, operands, t.values.assumptions());
  } catch (const std::overflow_error&) {
    results.reset();
  }
  t.values.guard_assumptions();
  if (results) observed.call.results = std::move(*results);
  return results.has_value();
}

// The dispatcher then checks its sizes, and its results are guarded where they are used.
bool leave_to_dispatcher(ObservedCall& observed) {
  ir::Call& call = observed.call;
  const auto is_operand = [](const ir::Result& result) {
    return result.alias && result.alias->is_same_tensor;
  };
  const bool gives_one_per_dim = call.name == "aten::nonzero_numpy" || call.name == "aten::where";
  // After a custom operator the trace takes nothing for granted, so that one may resize.
  const bool may_resize_unnoticed = !call.writes.empty() && !observed.is_custom;
  if (may_resize_unnoticed || std::ranges::any_of(call.results, is_operand) ||
      (observed.returns_list && !gives_one_per_dim)) {
    return false;
  }
  if (std::ranges::any_of(call.results, [](const ir::Result& r) { return r.type.has_value(); })) {
    observed.may_return_operand = call.is_opaque = true;
  }
  for (ir::Result& result : call.results) observed.leave_untyped(result);
  call.may_raise = true;
  observed.raises_only_on_numbers = false;
  return true;
}

}  // namespace

std::string infer_symbolic_types(Tracer& t, const Values& tensors, bool is_subscript,
                                 size_t number_count, std::vector<ObservedCall>& calls) {
  for (const ObservedCall& observed : calls) {
    if (observed.returns_list &&
        t.values.count_values(
            mix(tensors.empty() ? 0 : t.values.source(tensors[0]), t.frames.place()),
            std::ssize(observed.results)) >= kManyResultCounts) {
      return "the number of its results varies";
    }
  }
  if (!t.values.has_symbols()) return {};
  Types types;
  for (const Value tensor : tensors) {
    if (const ir::TensorType* type = t.tensors.symbolic_type(tensor))
      types.emplace(id_of_tensor(tensor.object), *type);
  }
  for (ObservedCall& observed : calls) {
    use_symbolic_operands(t, observed, types);
    if (is_subscript) restore_assigned_sizes(observed, calls.back(), types);
    if (!is_symbolic(observed)) continue;
    // Such a binding may have computed some operators' arguments from the sizes.
    if (calls.size() > 1 && !is_subscript) return "it reaches several operators, and sizes vary";
    if (!infer(t, observed, number_count) &&
        (&observed != &calls.back() || !leave_to_dispatcher(observed))) {
      return "no rule gives the sizes of " + observed.call.name;
    }
    for (size_t index = 0; index < observed.results.size(); ++index) {
      if (const auto& type = observed.call.results[index].type)
        types[observed.results[index]] = *type;
    }
  }
  return {};
}

Dims likely_varying_dims(const ObservedCall& observed, PyObject* result) {
  const std::optional<ir::TensorGuard> actual = guards::describe(guards::unwrap(result));
  if (!actual || (!observed.has_sizes_from_data && !is_symbolic(observed))) return 0;
  std::set<int64_t> constants;
  for (const ir::TensorType& type : observed.operand_types) {
    for (const ir::Size& size : type.sizes) {
      if (size.is_constant()) constants.insert(size.hint());
    }
  }
  for (const ir::Argument& argument : observed.call.arguments) {
    if (const auto* number = std::get_if<int64_t>(&argument.value)) constants.insert(*number);
  }
  Dims dims = 0;
  for (size_t dim = 0; dim < actual->type.sizes.size(); ++dim) {
    const int64_t size = actual->type.sizes[dim].hint();
    const bool is_rank = dim == 1 && observed.has_sizes_from_data &&
                         !observed.operand_types.empty() &&
                         size == std::ssize(observed.operand_types[0].sizes);
    // What is counted is mostly the first dimension, whatever else has the same size.
    const bool is_count =
        dim == 0 && observed.has_sizes_from_data && (size < 2 || actual->type.sizes.size() == 1);
    if (is_count || (!constants.contains(size) && !is_rank)) dims |= Dims{1} << dim;
  }
  return dims;
}

}  // namespace framejit::tracer
