#pragma once

#include <optional>
#include <vector>

#include "codegen/host_target.h"
#include "partition/kernel_plan.h"

namespace framejit::codegen {

// A kernel plan with the host's choices made: vectors, tiles and tasks for threads.
struct CpuPlan {
  struct Pass {
    std::optional<size_t> vector_loop;
    unsigned lanes = 1;
    // The last two loops are a square of `lanes`, so that loads across them can be transposed.
    bool is_tiled = false;
    // What the next row will load, to be fetched while this pass works in the cache.
    std::vector<partition::Instruction> prefetches;
  };

  partition::KernelPlan kernel;
  std::vector<Pass> passes;

  // A task is one iteration of the first `task_depth` loops, and if `block_size` is not zero, one
  // block of that many iterations of the only pass's vector loop.
  size_t task_depth = 0;
  int64_t block_size = 0;
  int64_t block_count = 1;
  int64_t task_count = 1;
};

CpuPlan plan_for_cpu(partition::KernelPlan kernel, const HostTarget& target);

}  // namespace framejit::codegen
