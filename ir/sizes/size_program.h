#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "ir/sizes/size.h"

namespace framejit::ir {

// Computes many sizes from a run's symbols, each common part once.
class SizeProgram {
 public:
  using Slot = uint32_t;

  // Where `run` will leave the size's value. Constants get a slot too.
  Slot add(const Size& size);
  [[nodiscard]] size_t slot_count() const { return steps_.size(); }

  // False if a value leaves int64 or a divisor is zero. Thread-safe.
  [[nodiscard]] bool run(const int64_t* symbols, int64_t* slots) const;

 private:
  enum class Operation : uint8_t { kConstant, kSymbol, kAdd, kMultiply, kFloorDivide };
  struct Step {
    Operation operation;
    int64_t left;  // a slot, unless it is the constant or the symbol's id
    Slot right;
    auto operator<=>(const Step&) const = default;
  };

  Slot add_step(Operation operation, int64_t left, Slot right = 0);
  Slot add_factor(const Factor& factor);
  Slot add_term(const Term& term);

  std::vector<Step> steps_;
  std::map<Step, Slot> slots_;
};

}  // namespace framejit::ir
