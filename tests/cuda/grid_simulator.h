#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "tests/cuda/ptx_program.h"

namespace framejit::simulator {

// Memory that a launch may touch.
struct Region {
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct Grid {
  uint32_t blocks_x = 1;
  uint32_t blocks_y = 1;
  uint32_t threads = 1;
};

struct Fault : std::runtime_error {
  enum class Kind : uint8_t { kIllegalAddress, kMisalignedAddress, kAssertion, kHazard };

  Fault(Kind kind, const std::string& what) : std::runtime_error(what), kind(kind) {}
  Kind kind;
};

// Runs every thread of a launch, a warp at a time. Throws a Fault for an access outside `regions`
// or the shared memory, a misaligned one, a failed assertion, a barrier or shuffle that not all
// threads reach, and shared memory that is read before it is written or without a barrier between
// two threads. Blocks and warps run from last to first, the opposite of a loop on the host.
void simulate(const Program& program, Grid grid, std::span<const uint64_t> parameters,
              std::span<const Region> regions);

}  // namespace framejit::simulator
