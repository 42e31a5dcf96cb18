#include "ir/premises.h"

#include <ranges>

namespace framejit::ir {

Premises::Premises(std::span<const Condition> facts, Reach reach) : reach_(reach) {
  for (const Condition& fact : facts) rely_on(fact);
  facts_ = assumptions_;
}

std::vector<Condition> Premises::conditions() const {
  const auto fact_count = static_cast<ptrdiff_t>(facts_.conditions().size());
  // A later one may be tighter, and make an earlier one needless.
  Assumptions needed = facts_;
  for (const Condition& condition :
       assumptions_.conditions() | std::views::drop(fact_count) | std::views::reverse) {
    needed.decide(condition);
  }
  return {needed.conditions().begin() + fact_count, needed.conditions().end()};
}

}  // namespace framejit::ir
