#pragma once

#include <map>
#include <optional>
#include <set>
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
  struct Range {
    std::optional<int64_t> least;
    std::optional<int64_t> most;
    std::set<int64_t> excluded;
  };
  // From an equality that no symbol can be solved for, such as 4*(s0//4) == s0.
  struct Rewrite {
    Term term;
    Size value;
  };

  struct ConditionOrder {
    bool operator()(const Condition& a, const Condition& b) const {
      return a.relation != b.relation ? a.relation < b.relation : FormOrder()(a.value, b.value);
    }
  };

  [[nodiscard]] Condition simplify(const Condition& condition) const;
  [[nodiscard]] Size replace_symbols(const Size& size) const;
  [[nodiscard]] Size rewrite_terms(Size size) const;
  [[nodiscard]] Range stated_range(const Size& core) const;
  [[nodiscard]] Range range_of(const Size& core) const;
  [[nodiscard]] bool implies_simplified(const Condition& condition) const;

  void learn(const Condition& condition);
  void learn_zero(const Size& zero);
  void replace(const Symbol& symbol, const Size& value);

  std::vector<Condition> conditions_;
  std::set<Condition, ConditionOrder> decided_;  // as asked: each layer of a model asks the same
  std::map<SymbolId, Size> replacements_;
  std::vector<Rewrite> rewrites_;
  // By core: a size with no constant term, no common divisor and a positive first coefficient.
  std::map<Size, Range, FormOrder> ranges_;
};

}  // namespace framejit::ir
