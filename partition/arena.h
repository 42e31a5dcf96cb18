#pragma once

#include <cstddef>
#include <vector>

#include "ir/tensor_type.h"

namespace framejit::partition {

struct ArenaRequest {
  ir::Size bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;
};

struct ArenaLayout {
  static constexpr int64_t kAlignment = 64;

  std::vector<ir::Size> offsets;  // by request
  ir::Size bytes = 0;
};

// Gives requests that are live at the same step different memory. They come sorted by first step.
ArenaLayout lay_out_arena(const std::vector<ArenaRequest>& requests);

}  // namespace framejit::partition
