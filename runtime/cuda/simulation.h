#pragma once

#include <optional>

#include "ir/graph.h"
#include "runtime/cuda/driver.h"

// A hook for tests with no GPU: graphs of CPU tensors are planned and launched as if the tensors
// were on a device of a test double of the driver, which works on the host's memory.
namespace framejit::runtime::cuda {

// Simulated devices are numbered from here, above any real one.
inline constexpr int kFirstSimulatedIndex = 64;
inline bool is_simulated(int index) { return index >= kFirstSimulatedIndex; }

// Applies to graphs that are compiled from now on. A process can have only one such library.
void start_simulation(const char* library, int ordinal);
void stop_simulation();

const Driver& simulated_driver();
// Nothing unless a simulation is on.
std::optional<ir::Graph> moved_to_simulated_device(const ir::Graph& graph);

}  // namespace framejit::runtime::cuda
