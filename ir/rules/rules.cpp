#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

const OperatorTable<OperatorRow<Rule>>& rule_table() {
  static const auto* const table = new OperatorTable<OperatorRow<Rule>>(
      {arithmetic_rules(), activation_rules(), reduction_rules(), product_rules(),
       convolution_rules(), attention_rules(), recurrent_rules(), layer_rules(), movement_rules(),
       indexing_rules(), gradient_rules()});
  return *table;
}

}  // namespace

std::vector<std::string> fused_operators() { return rule_table().names(); }

const Rule* find_rule(std::string_view call_name) {
  const OperatorRow<Rule>* row = rule_table().find(out_of_place_name(call_name));
  return row != nullptr ? &row->rule : nullptr;
}

}  // namespace framejit::ir
