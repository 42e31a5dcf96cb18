#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "codegen/glue.h"
#include "partition/segments.h"
#include "runtime/host_steps.h"
#include "tracer/recording.h"

namespace framejit::runtime {

// Why a step can stop a run.
enum class Stop : uint8_t {
  kEntryGuard,  // nothing has happened yet
  kGuard,
  kGraph,
  kEffect,  // only for lack of memory
  kCall,    // it raised when it was expected to return, or the other way round
  kHandOver,
};

struct StopSite {
  Stop kind = Stop::kEffect;
  ir::ValueId instruction = 0;
  partition::ExitId exit = 0;
};

// A recording as native code, with all that the code points to. Built by `lower`.
struct Program {
  struct Exit {
    std::vector<Application> recipe;
    ir::BasicSnapshot<Slot> snapshot;
  };

  // Registers hold, in this order: owned references, the inputs, borrowed references, and the
  // objects that only exits make.
  int32_t owned_count = 0;
  int32_t running_count = 0;
  int32_t exiting_count = 0;
  std::vector<int32_t> registers;  // by value; -1 for none
  Slot result;
  ir::Resume ending = ir::Resume::kDeliver;  // or kThrow, if the result is raised
  std::vector<Exit> exits;
  std::vector<StopSite> stop_sites;  // by glue step
  std::unique_ptr<codegen::Glue> glue;
  int64_t graph_count = 0;

  std::deque<Application> applications;
  std::deque<ResidualStep> residual_steps;
  std::deque<GraphStep> graph_steps;
  std::deque<std::vector<int32_t>> release_lists;
  std::deque<Py_ssize_t> lookup_hints;
};

// The program refers into the recording, which must outlive it.
void lower(const tracer::Recording& recording, const CompiledGraph::Options& options,
           Program& program);

struct RunResult {
  const StopSite* stop = nullptr;  // null if the trace ran to its end
  cpython::LiveSnapshot rest;      // with no frames if there is only a result or an error to give
};

// The inputs are `first`, unless it is null, and then `others`.
RunResult run(const Program& program, PyObject* first, std::span<PyObject* const> others);

}  // namespace framejit::runtime
