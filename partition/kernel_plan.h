#pragma once

#include <string>
#include <vector>

#include "partition/loop_nest.h"

namespace framejit::partition {

// One kernel, for any device. Its passes share their first `row_depth` loops, whose iterations
// (rows) are independent. For each row the passes run in order.
struct KernelPlan {
  struct Buffer {
    ir::DType dtype = ir::DType::kFloat32;
    // If not zero the buffer is no argument, but this many elements that are private to a row.
    Size scratch_size = 0;
  };

  std::vector<Buffer> buffers;  // arguments first
  size_t row_depth = 0;         // zero when there is one pass
  std::vector<LoopNest> passes;

  [[nodiscard]] Size cost() const;
};

// The memory that a launch gives a kernel. Kernels that differ only in where they start in their
// buffers, as in an unrolled loop over slices, thus have one plan.
struct KernelArgument {
  BufferId buffer = 0;
  Size byte_offset = 0;
};

// Equal text means an equal kernel.
std::string print(const KernelPlan& plan);

}  // namespace framejit::partition
