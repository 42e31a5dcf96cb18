// Lets tests make the compiler fail at each of its stages in turn.
#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>

namespace framejit::ir {

// Zero unless a fault is planted.
inline std::atomic<int64_t> points_until_fault = 0;

inline void pass_fault_point() {
  if (points_until_fault <= 0) return;
  if (--points_until_fault == 0) throw std::logic_error("a planted fault");
}

}  // namespace framejit::ir
