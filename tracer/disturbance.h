#pragma once

#include "tracer/frame_stack.h"

namespace framejit::tracer {

// Operators let other threads run while a call is recorded, so what the heap remembers of a shared
// object may be out of date. The residual call that results makes it forget.
inline void expect_undisturbed(bool is_as_remembered) {
  if (!is_as_remembered) throw Decline{"another thread changed an object while it was recorded"};
}

}  // namespace framejit::tracer
