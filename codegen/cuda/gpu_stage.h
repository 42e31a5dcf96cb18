#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/cuda/gpu_target.h"
#include "partition/kernel_plan.h"

namespace framejit::codegen {

// What a launch gives a kernel for one of its buffers.
struct GpuBuffer {
  enum class Kind : uint8_t {
    kArgument,   // the address of one of the plan's arguments
    kValue,      // one element of an argument that is in the host's memory
    kTemporary,  // an address in the memory that the stages of a plan share
    kRegisters,  // nothing: it is a row's scratch
  };

  Kind kind = Kind::kArgument;
  uint32_t argument = 0;
  int64_t byte_offset = 0;
  bool is_aligned = true;  // to the widest access
};

// One launch. The first `row_depth` loops of its kernel, even if it has one pass, count independent
// items. A team of threads shares the remaining loops of an item.
//
// Sizes that are not constant are parameters, and their hints are their values in this launch.
struct GpuStage {
  enum class Layout : uint8_t {
    kFlat,     // there are no other loops; a thread takes a vector of items
    kTiles,    // or a rectangle of the last two loops, which it can load by rows or by columns
    kRows,     // a team is neighbouring threads, which take vectors of an item's iterations
    kColumns,  // a team takes a vector of items, and neighbouring threads are in different teams
  };
  static constexpr int kTileSide = 16;  // in threads

  partition::KernelPlan kernel;
  std::vector<GpuBuffer> buffers;

  Layout layout = Layout::kFlat;
  int width = 1;    // of a vector
  int height = 1;   // of a rectangle
  int threads = 1;  // in a block
  int team = 1;
  int repeats = 1;  // a block does the work of this many, so that more loads are in flight
  // A thread takes this many turns at an item's iterations, and if `is_looped`, again and again.
  int turns = 1;
  bool is_looped = false;
  // An item's iterations are dealt to this many rows of the grid. Each leaves its own totals, one
  // set of items after another.
  int parts = 1;
  // A vector may run past the end of the last loop. Only accesses that are dense in all the loops
  // then move it at once.
  bool wraps_vectors = false;
  bool has_wide_indices = false;
  // By pass, for each value and then each store: the neighbouring elements that one access moves.
  std::vector<std::vector<int>> access_lengths;

  int64_t blocks = 1;
  std::vector<ir::Size> sizes;  // the parameters after the buffers
  // If not zero, one grid serves up to this many calls, and its only parameter is a table of 64-bit
  // words: the first block of each call, and then each call's parameters. Unused rows start past
  // the last block.
  int64_t table_rows = 0;

  [[nodiscard]] size_t parameter_count() const;  // of one call
  [[nodiscard]] ir::Size item_count() const;
  // The loop that vectors lie along in this pass.
  [[nodiscard]] std::optional<size_t> vector_loop(const partition::LoopNest& pass) const;
};

// Equal text means equal code.
std::string print(const GpuStage& stage);

}  // namespace framejit::codegen
