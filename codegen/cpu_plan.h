#pragma once

#include <optional>
#include <vector>

#include "codegen/host_target.h"
#include "partition/kernel_plan.h"

namespace framejit::codegen {

// A kernel plan with the host's choices made: vectors, tiles and tasks for threads.
// No choice depends on a hint.
struct CpuPlan {
  static constexpr int64_t kSmallestBlock = 256;
  static constexpr int64_t kAnyBlockSize = -1;

  struct Pass {
    std::optional<size_t> vector_loop;
    unsigned lanes = 1;
    // The last two loops are a square of `lanes`, so that loads across them can be transposed.
    bool is_tiled = false;
    // Indices in the body that count down what is left of each side which tiles may overhang.
    std::vector<partition::ValueId> ragged_sides;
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

  // If some loop's size varies, the kernel counts its own tasks, and `task_count` only says how
  // many equal shares of them a launch hands out. It cuts blocks of at most `block_size` until rows
  // and blocks together come to `wanted_blocks`.
  bool has_varying_work = false;
  int64_t wanted_blocks = 1;
};

CpuPlan plan_for_cpu(partition::KernelPlan kernel, const HostTarget& target);

}  // namespace framejit::codegen
