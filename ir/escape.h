#pragma once

#include <vector>

#include "ir/trace.h"

namespace framejit::ir {

// Which allocations and mutations a trace can leave out, because only its exits could see them.
class EscapeAnalysis {
 public:
  explicit EscapeAnalysis(const Trace& trace);

  [[nodiscard]] bool is_sunk(ValueId id) const { return sunk_[id]; }

  // The sunk instructions before `position` that build the objects in `roots`, in program order.
  [[nodiscard]] std::vector<ValueId> recipe(std::vector<ValueId> roots, ValueId position) const;

 private:
  const Trace& trace_;
  std::vector<bool> sunk_;
  std::vector<std::vector<ValueId>> dependents_;  // of an allocation: its mutations and its dict
};

}  // namespace framejit::ir
