#pragma once

#include <span>
#include <vector>

#include "ir/sizes/assumptions.h"

namespace framejit::ir {

// What the plan of a graph takes for granted about sizes. Questions about constants cost nothing.
class Premises {
 public:
  // A general plan forgoes the choices that pay only for some sizes.
  enum class Reach : bool { kNearHints, kGeneral };

  Premises() = default;
  // The facts hold in every run.
  Premises(std::span<const Condition> facts, Reach reach);

  // Answers as the hints do. The plan then holds only while that answer does.
  bool decide(const Condition& condition) {
    return condition.value.is_constant() ? condition.hint() : assumptions_.decide(condition);
  }
  // The same where "no" is always safe, and so is not kept.
  bool rely_on(const Condition& condition) { return condition.hint() && decide(condition); }
  // The same where "no" is not only safe but fast enough for any size.
  bool favour(const Condition& condition) {
    return reach_ == Reach::kGeneral ? prove(condition) : rely_on(condition);
  }
  [[nodiscard]] bool prove(const Condition& condition) const {
    return condition.hint() && (condition.value.is_constant() || assumptions_.implies(condition));
  }

  bool rely_on_equal(const Size& a, const Size& b) { return a == b || rely_on(equal(a, b)); }
  Size min(const Size& a, const Size& b) { return decide(a <= b) ? a : b; }
  Size max(const Size& a, const Size& b) { return decide(a >= b) ? a : b; }
  Size abs(const Size& size) { return decide(size >= 0) ? size : -size; }

  // What a run must check.
  [[nodiscard]] std::vector<Condition> conditions() const;

 private:
  Assumptions facts_;
  Assumptions assumptions_;  // the facts, and then the answers
  Reach reach_ = Reach::kNearHints;
};

}  // namespace framejit::ir
