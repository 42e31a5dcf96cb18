#pragma once

#include <string>

#include "ir/sizes/size.h"

namespace framejit::ir {

// A statement about sizes. It does not convert to bool, so each use must say what it wants: a guess
// (`hint`), a proof (`is_certain`), or an answer that is then guarded (`Assumptions::decide`).
struct Condition {
  enum class Relation : uint8_t { kZero, kNotZero, kNotNegative };

  Size value;
  Relation relation = Relation::kZero;

  bool operator==(const Condition&) const = default;
  Condition operator!() const;
  [[nodiscard]] bool holds_for(int64_t actual_value) const;
  [[nodiscard]] bool hint() const { return holds_for(value.hint()); }
  // Whether it follows from the symbols' lower bounds alone.
  [[nodiscard]] bool is_certain() const;
};

Condition equal(const Size& a, const Size& b);
Condition operator<(const Size& a, const Size& b);
Condition operator<=(const Size& a, const Size& b);
Condition operator>(const Size& a, const Size& b);
Condition operator>=(const Size& a, const Size& b);

// As Python would write it: "s0 + 1 <= s1".
std::string print(const Condition& condition);

}  // namespace framejit::ir
