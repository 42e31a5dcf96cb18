// A tensor graph that a custom backend has compiled. The work is done in framejit/_backend/.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "partition/segments.h"
#include "runtime/host_steps.h"
#include "tracer/recording.h"

namespace framejit::runtime {

// What a backend raised. It is the user's to see, unlike a fault of ours.
struct BackendFailure {
  PyRef error;
};

struct BackendStep {
  PyRef runner;
  std::vector<int32_t> symbols;  // registers
  std::vector<Slot> inputs;
  std::vector<int32_t> outputs;
};

// Leaves `inputs` and `outputs` to the caller. Gives nothing for a part that is left to torch.
std::optional<BackendStep> compile_with_backend(PyObject* backend,
                                                const tracer::Recording& recording,
                                                const partition::GraphPart& part,
                                                ir::ValueId marker, int32_t first_symbol);

// Leaves Python's error set as `run_graph` does.
bool run_backend(const BackendStep* step, Registers registers);

std::string describe(const BackendStep& step);

}  // namespace framejit::runtime
