#pragma once

#include <span>
#include <vector>

#include "tests/cuda/grid_simulator.h"

namespace framejit::simulator {

// The allocations on this device that the parameters of a launch point into.
std::vector<Region> regions_for(std::span<const uint64_t> parameters, int device);

}  // namespace framejit::simulator
