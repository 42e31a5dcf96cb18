#include <string>

#include "ir/sizes/condition.h"
#include "ir/sizes/size.h"
#include "ir/sizes/terms.h"

namespace framejit::ir {
namespace {

std::string print_operand(const Size& size) {
  const Factor* factor = sole_factor(size);
  const bool is_atom = size.is_constant() || (factor && std::holds_alternative<Symbol>(*factor));
  return is_atom ? print(size) : "(" + print(size) + ")";
}

std::string print_factor(const Factor& factor, bool stands_alone) {
  if (const auto* symbol = std::get_if<Symbol>(&factor)) return "s" + std::to_string(symbol->id);
  const auto& [dividend, divisor] = std::get<Quotient>(factor);
  const std::string text = print_operand(dividend) + "//" + print_operand(divisor);
  return stands_alone ? text : "(" + text + ")";
}

std::string print_term(const Term& term, bool is_first) {
  const bool is_negative = term.coefficient < 0;
  const std::string sign = is_first ? (is_negative ? "-" : "") : (is_negative ? " - " : " + ");
  const std::string magnitude = std::to_string(term.coefficient).substr(is_negative ? 1 : 0);
  std::string text = magnitude == "1" && !term.factors.empty() ? "" : magnitude;
  // A leading minus binds tighter than a division.
  const bool stands_alone = text.empty() && term.factors.size() == 1 && sign != "-";
  for (const Factor& factor : term.factors) {
    text += (text.empty() ? "" : "*") + print_factor(factor, stands_alone);
  }
  return sign + text;
}

}  // namespace

std::string print(const Size& size) {
  if (size.is_constant()) return std::to_string(size.hint());
  std::string text;
  for (const Term& term : size.terms()) text += print_term(term, text.empty());
  return text;
}

std::string print(const Condition& condition) {
  const bool is_order = condition.relation == Condition::Relation::kNotNegative;
  std::vector<Term> added = terms_of(condition.value);
  std::erase_if(added, [](const Term& term) { return term.coefficient < 0; });
  const Size high = Size::sum_of(std::move(added));
  const Size low = high - condition.value;
  const char* equality = condition.relation == Condition::Relation::kZero ? " == " : " != ";
  if (low.is_constant() || (!is_order && !high.is_constant())) {
    const int64_t moved = low.is_constant() ? constant_term(high) : 0;
    return print(high - moved) + (is_order ? " >= " : equality) + print(low - moved);
  }
  return print(low) + (is_order ? " <= " : equality) + print(high);
}

}  // namespace framejit::ir
