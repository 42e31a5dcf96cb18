#include "ir/shapes/infer.h"

#include <stdexcept>
#include <string>

#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir {
namespace {

const shapes::Rule* find_shape_rule(std::string_view name) {
  using namespace shapes;
  static const auto* const table = new OperatorTable<RuleRows::value_type>(
      {factory_rules(), indexing_rules(), layer_rules(), loss_rules(), movement_rules(),
       pointwise_rules(), product_rules(), reduction_rules(), reshape_rules(), split_rules(),
       view_rules(), window_rules()});
  const std::string plain = out_of_place_name(name);
  for (const std::string& key : {plain, plain.substr(0, plain.find('.')) + ".*"}) {
    if (const auto* row = table->find(key)) return &row->rule;
  }
  return nullptr;
}

void assume(const shapes::Decisions& decisions, Assumptions& assumptions) {
  for (const Condition& fact : decisions.facts()) assumptions.decide(fact);
}

void simplify(Result& result, const Assumptions& assumptions) {
  for (Size& size : result.type->sizes) size = assumptions.simplify(size);
  for (Size& stride : result.type->strides) stride = assumptions.simplify(stride);
  if (result.alias) result.alias->offset = assumptions.simplify(result.alias->offset);
}

}  // namespace

std::optional<std::vector<Result>> infer_results(const Call& call,
                                                 std::span<const TensorType* const> operands,
                                                 Assumptions& assumptions) {
  const shapes::Rule* rule = find_shape_rule(call.name);
  if (rule == nullptr) return std::nullopt;
  shapes::ShapeCall shape_call(call, operands);
  std::vector<Result> results;
  try {
    (*rule)(shape_call);
    results = shape_call.finish();
  } catch (const Unsupported&) {
    return std::nullopt;
  } catch (const std::overflow_error&) {
    return std::nullopt;
  } catch (const std::domain_error&) {
    return std::nullopt;
  }
  assume(shape_call, assumptions);
  for (Result& result : results) simplify(result, assumptions);
  return results;
}

bool is_contiguous(const TensorType& type, int64_t memory_format, Assumptions& assumptions) {
  shapes::Decisions decisions;
  const bool answer =
      shapes::decide_contiguous(decisions, type, static_cast<MemoryFormat>(memory_format));
  assume(decisions, assumptions);
  return answer;
}

}  // namespace framejit::ir
