#pragma once

#include <cstdint>
#include <vector>

#include "partition/segments.h"

namespace framejit::runtime {

// Which register each value of a scheduled trace lives in, and for how long.
struct RegisterPlan {
  std::vector<int32_t> registers;  // by value; -1 for those that need none
  int32_t owned_count = 0;
  int32_t first_symbol = 0;
  int32_t running_count = 0;
  int32_t exiting_count = 0;
  std::vector<std::vector<int32_t>> dead_after_segment;  // results, which may be large
};

// A value that is only read among its own segment's guards is borrowed: nothing can free it there.
RegisterPlan plan_registers(const ir::Trace& trace, const partition::TraceSchedule& schedule);

}  // namespace framejit::runtime
