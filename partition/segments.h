#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/trace.h"

namespace framejit::partition {

// A way out of the trace.
struct Exit {
  ir::ValueId marker = 0;  // the instruction that holds the snapshot
  // Sunk and deferred instructions that must run, in this order, before the snapshot is read.
  std::vector<ir::ValueId> recipe;
};

using ExitId = uint32_t;

// The part of a segment's tensor graph between two checkpoints.
struct GraphPart {
  ir::Graph graph;
  std::vector<ir::ValueId> inputs;
  std::vector<ir::ValueId> outputs;
  ExitId exit = 0;
};

// Guards, then one tensor graph, then effects, then perhaps a call or the end of the trace.
struct Segment {
  std::vector<ir::ValueId> guards;  // with the reads that they need
  ExitId guard_exit = 0;            // meaningless without guards
  std::vector<GraphPart> parts;
  std::vector<ir::ValueId> effects;
  std::optional<ir::ValueId> terminator;
  ExitId terminator_exit = 0;  // meaningless if the terminator has no snapshot
};

struct TraceSchedule {
  std::vector<Segment> segments;
  std::vector<Exit> exits;  // only those that something can take
};

// When a segment's effects happen.
enum class Effects : bool {
  kAtEnd,
  kAtCheckpoints,  // Each part is then a segment of the schedule, with no guards.
};

// Hoists guards, gathers operators into graphs, defers effects and leaves out sunk objects.
TraceSchedule schedule(const ir::Trace& trace, Effects effects = Effects::kAtEnd);

// The values that an exit reads from the running trace.
std::vector<ir::ValueId> values_read(const ir::Trace& trace, const Exit& exit);

}  // namespace framejit::partition
