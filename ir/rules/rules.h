#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/operator_table.h"
#include "ir/rules/rule_call.h"

// The table of ATen operators that decompose into primitives.
namespace framejit::ir {

using Rule = std::function<RuleResults(RuleCall&)>;
using RuleRows = std::vector<OperatorRow<Rule>>;  // A row serves the in-place forms too.

// The table's parts, one file each.
RuleRows arithmetic_rules();
RuleRows activation_rules();
RuleRows reduction_rules();
RuleRows product_rules();
RuleRows convolution_rules();
RuleRows attention_rules();
RuleRows recurrent_rules();
RuleRows layer_rules();
RuleRows movement_rules();
RuleRows indexing_rules();
RuleRows gradient_rules();

// Null if the operator has none.
const Rule* find_rule(std::string_view call_name);
std::vector<std::string> fused_operators();

// Shared by several parts.
Rule floating_unary(Expr (*compute)(const Expr&));
Expr mean(const Expr& input, const DimSet& dims);
DimSet only_dim(size_t dim, size_t rank);
DimSet trailing_dims(size_t count, size_t rank);
// Height and width, from a list that may give one number for both.
std::array<Size, 2> pair_of(const Shape& values);
Expr pad_with(const Expr& input, size_t dim, const Size& before, const Size& after,
              const Expr& fill);

}  // namespace framejit::ir
