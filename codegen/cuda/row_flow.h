#pragma once

#include <optional>
#include <vector>

#include "partition/kernel_plan.h"

namespace framejit::codegen {

// How values get from one pass over a row to a later one, when a team of threads shares the row and
// deals out every pass's iterations alike. A thread then reads only what it wrote itself, or a
// total that the whole team knows, so nothing passes through memory.
struct RowFlow {
  // Where an earlier pass has the value that a load would read.
  struct Source {
    size_t pass = 0;
    size_t position = 0;  // in the body, or among the stores for a total
    bool is_total = false;
  };

  // By pass and value.
  std::vector<std::vector<std::optional<Source>>> sources;
  std::vector<std::vector<bool>> varies;  // within a row
};

// Gives nothing if threads would need each other's elements. A thread that loops over its share
// (`is_looped`) cannot keep it in registers, and computes scratch values again instead.
std::optional<RowFlow> find_row_flow(const partition::KernelPlan& kernel, bool is_looped);

}  // namespace framejit::codegen
