#include "ir/sizes/condition.h"

#include "ir/sizes/bounds.h"
#include "ir/sizes/terms.h"

namespace framejit::ir {

using Relation = Condition::Relation;

Condition Condition::operator!() const {
  if (relation == Relation::kNotNegative) return {-1 - value, relation};
  return {value, relation == Relation::kZero ? Relation::kNotZero : Relation::kZero};
}

bool Condition::holds_for(int64_t actual_value) const {
  if (relation == Relation::kNotNegative) return actual_value >= 0;
  return (actual_value == 0) == (relation == Relation::kZero);
}

bool Condition::is_certain() const {
  if (value.is_constant()) return hint();
  if (!hint()) return false;
  if (relation == Relation::kNotNegative) return least_value(value) >= 0;
  if (relation == Relation::kZero) return least_value(value) == 0 && most_value(value) == 0;
  if (constant_term(value) % common_coefficient(value) != 0) return true;
  return value.hint() > 0 ? least_value(value) > 0 : most_value(value).value_or(0) < 0;
}

namespace {

// Constants are compared, not subtracted, since their difference may not fit.
Size difference(const Size& a, const Size& b) {
  if (!a.is_constant() || !b.is_constant()) return a - b;
  return a.hint() == b.hint() ? 0 : a.hint() > b.hint() ? 1 : -1;
}

}  // namespace

Condition equal(const Size& a, const Size& b) { return {difference(a, b), Relation::kZero}; }
Condition operator>=(const Size& a, const Size& b) {
  return {difference(a, b), Relation::kNotNegative};
}
Condition operator<=(const Size& a, const Size& b) { return b >= a; }
Condition operator<(const Size& a, const Size& b) { return !(a >= b); }
Condition operator>(const Size& a, const Size& b) { return b < a; }

}  // namespace framejit::ir
