#include "ir/sizes/size_program.h"

#include "ir/sizes/terms.h"

namespace framejit::ir {

SizeProgram::Slot SizeProgram::add(const Size& size) {
  if (size.is_constant()) return add_step(Operation::kConstant, size.hint());
  Slot sum = add_term(size.terms().front());
  for (const Term& term : size.terms().subspan(1)) {
    sum = add_step(Operation::kAdd, sum, add_term(term));
  }
  return sum;
}

SizeProgram::Slot SizeProgram::add_term(const Term& term) {
  if (term.factors.empty()) return add(term.coefficient);
  Slot product = add_factor(term.factors.front());
  for (const Factor& factor : std::span(term.factors).subspan(1)) {
    product = add_step(Operation::kMultiply, product, add_factor(factor));
  }
  if (term.coefficient == 1) return product;
  return add_step(Operation::kMultiply, product, add(term.coefficient));
}

SizeProgram::Slot SizeProgram::add_factor(const Factor& factor) {
  if (const auto* symbol = std::get_if<Symbol>(&factor)) {
    return add_step(Operation::kSymbol, symbol->id);
  }
  const auto& quotient = std::get<Quotient>(factor);
  const Slot dividend = add(quotient.dividend);
  return add_step(Operation::kFloorDivide, dividend, add(quotient.divisor));
}

SizeProgram::Slot SizeProgram::add_step(Operation operation, int64_t left, Slot right) {
  const Step step{operation, left, right};
  const auto [entry, is_new] = slots_.try_emplace(step, static_cast<Slot>(steps_.size()));
  if (is_new) steps_.push_back(step);
  return entry->second;
}

bool SizeProgram::run(const int64_t* symbols, int64_t* slots) const {
  int64_t* result = slots;
  for (const auto& [operation, left, right] : steps_) {
    switch (operation) {
      case Operation::kConstant:
        *result = left;
        break;
      case Operation::kSymbol:
        *result = symbols[left];
        break;
      case Operation::kAdd:
        if (__builtin_add_overflow(slots[left], slots[right], result)) return false;
        break;
      case Operation::kMultiply:
        if (__builtin_mul_overflow(slots[left], slots[right], result)) return false;
        break;
      case Operation::kFloorDivide:
        if (slots[right] == 0 || (slots[right] == -1 && slots[left] == INT64_MIN)) return false;
        *result = checked_floor_div(slots[left], slots[right]);
        break;
    }
    ++result;
  }
  return true;
}

}  // namespace framejit::ir
