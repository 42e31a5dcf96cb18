#pragma once

#include <cstddef>
#include <cstdint>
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
  struct Step;
  std::vector<Step> steps_;
};

}  // namespace framejit::ir
