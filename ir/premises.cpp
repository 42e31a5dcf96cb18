#include "ir/premises.h"

namespace framejit::ir {

Premises::Premises(std::span<const Condition> facts, Reach reach) : reach_(reach) {
  for (const Condition& fact : facts) rely_on(fact);
  fact_count_ = assumptions_.conditions().size();
}

}  // namespace framejit::ir
