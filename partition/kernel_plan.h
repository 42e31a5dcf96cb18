#pragma once

#include <string>
#include <vector>

#include "partition/loop_nest.h"

namespace framejit::partition {

// One kernel, for any device. Its passes share their first `row_depth` loops, whose iterations
// (rows) are independent. For each row the passes run in order.
//
// Each size, stride and offset is a constant, or a multiple of one of the plan's own symbols, which
// are never negative. A back end must be right for all values that give every loop an iteration.
struct KernelPlan {
  // A reduction that keeps its innermost loop holds a total for each iteration of it. With several
  // passes, that loop is never longer than this.
  static constexpr int64_t kMostColumnsInRow = 2048;

  struct Buffer {
    ir::DType dtype = ir::DType::kFloat32;
    // If not zero the buffer is no argument, but up to this many elements that are private to a
    // row.
    int64_t scratch_size = 0;
  };

  std::vector<Buffer> buffers;  // arguments first
  size_t row_depth = 0;         // zero when there is one pass
  std::vector<LoopNest> passes;
  std::vector<ir::Symbol> symbols;  // numbered from 0 by first use; hints only steer speed

  [[nodiscard]] Size cost() const;
};

// The memory that a launch gives a kernel. Kernels that differ only in where they start in their
// buffers, as in an unrolled loop over slices, thus have one plan.
struct KernelArgument {
  BufferId buffer = 0;
  Size byte_offset = 0;  // over the graph's symbols
};

// Equal text means an equal kernel. It leaves out the hints.
std::string print(const KernelPlan& plan);

}  // namespace framejit::partition
