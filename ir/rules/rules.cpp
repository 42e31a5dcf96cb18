#include "ir/rules/rules.h"

namespace framejit::ir {

const Rule* find_rule(std::string_view call_name) {
  static const auto* const table = new OperatorTable<OperatorRow<Rule>>(
      {arithmetic_rules(), activation_rules(), reduction_rules(), product_rules(),
       convolution_rules(), attention_rules(), recurrent_rules(), layer_rules(), movement_rules(),
       indexing_rules(), gradient_rules()});
  const OperatorRow<Rule>* row = table->find(out_of_place_name(call_name));
  return row != nullptr ? &row->rule : nullptr;
}

}  // namespace framejit::ir
