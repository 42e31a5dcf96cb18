// The tracer's whole interface: run a call once, and get its trace.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "guards/class_guard.h"
#include "guards/describe.h"
#include "ir/trace.h"
#include "tracer/cpython/frames.h"
#include "tracer/cpython/py_ref.h"
#include "tracer/history.h"

namespace framejit::tracer {

struct Site {
  PyObject* code = nullptr;  // a constant of the trace; null outside the user's code
  uint32_t offset = 0;
  Place place = 0;
  // The innermost frame outside torch's own Python, if there is one, and otherwise the same.
  PyObject* user_code = nullptr;
  uint32_t user_offset = 0;

  [[nodiscard]] Site for_user() const { return {user_code, user_offset}; }
};

std::string describe(const Site& site);

struct Fallback {
  std::string where;
  std::string reason;
};

struct ResidualNote {
  std::string callee;
  std::string reason;
};

// What a trace expects to differ between runs in a value that it hands on to another trace.
struct Variation {
  bool is_varying = false;
  Dims dims = 0;
};

struct Recording {
  ir::Trace trace;
  std::vector<PyObject*> constants;                      // by the trace's numbering
  std::vector<PyRef> owned;                              // all of them but the class attributes
  std::vector<Site> sites;                               // of each instruction
  std::unordered_map<ir::ValueId, Source> speculations;  // guards that a run-time value could spare
  std::map<ir::ValueId, ResidualNote> residual_notes;
  std::unordered_map<ir::ValueId, Variation> variations;
  // By operator. They hold the user's tensors, and so are dropped once the trace is compiled.
  std::unordered_map<ir::ValueId, PyRef> backend_notes;
  guards::Names names;
  std::map<int64_t, guards::ClassGuard> class_guards;  // of mutable classes, by version tag
  std::optional<Fallback> fallback;                    // why the trace ends in a hand-over
  // Those that begin before the first instruction has done anything. An exit from one would lead
  // back to this very trace, so their guards refuse the call instead.
  size_t entry_segments = 1;
  int64_t recorded_ops = 0;
  int64_t missed_ops = 0;
};

struct RecordingOptions {
  ValueHistory& history;
  PlaceHistory& places;
  std::optional<bool> dynamic;
  bool fuse = true;
  int earlier_recordings = 0;     // at the same entry
  bool split_everywhere = false;  // for tests: a segment and a guard before each instruction
  int64_t jump_after = 0;         // for tests: the number of instructions in a trace
  PyObject* backend = nullptr;    // a custom one
};

// An entry with this many traces has more than a few configurations to serve.
inline constexpr int kCrowdedEntry = 4;

// How far the recorded call got. What remains of it is for CPython to run.
struct Recorded {
  Recording recording;
  bool is_complete = false;    // If not, keep no trace.
  std::string fault;           // the tracer's own failure, if any
  cpython::LiveSnapshot rest;  // has no frames if the call returned or raised
};

// The trace's inputs are the callee and then the arguments.
Recorded record_call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords,
                     const RecordingOptions& options);

// Goes on where a trace left off. The inputs are all the snapshot's slots in its own order, with
// cpython::empty_slot for the empty ones. `variations` are in that order too.
Recorded record_from(cpython::LiveSnapshot start, std::span<const Variation> variations,
                     const RecordingOptions& options);

}  // namespace framejit::tracer
