#pragma once

#include <map>
#include <vector>

#include "ir/sizes/condition.h"

namespace framejit::ir {

// Answers questions about sizes as their hints do, and keeps what the answers took for granted.
// Code that was made from the answers is right in every run in which the conditions hold. Copyable.
class Assumptions {
 public:
  // Adds the condition or its negation, unless that follows from what is here already.
  bool decide(const Condition& condition);
  // Pins the size to its hint.
  int64_t specialize(const Size& size);

  [[nodiscard]] bool implies(const Condition& condition) const;
  // Rewrites a size with the equalities so far. Of two equal symbols, the lower id stays.
  [[nodiscard]] Size simplify(const Size& size) const;

  // In the order in which they were added. An earlier one may keep a later one from dividing by 0.
  [[nodiscard]] const std::vector<Condition>& conditions() const { return conditions_; }

 private:
  std::vector<Condition> conditions_;
  std::map<SymbolId, Size> replacements_;
};

}  // namespace framejit::ir
