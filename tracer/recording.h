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

namespace framejit::tracer {

// Names a value by the path that leads to it from a trace's inputs, alike in every recording.
using Source = uint64_t;

// The numbers and strings that earlier recordings at one entry took for constants.
class ValueHistory {
 public:
  // Notes the value, and says whether this source has ever had another.
  bool has_varied(Source source, PyObject* value);
  // Likewise, for more values than are worth a trace each.
  bool has_many_values(Source source, PyObject* value);
  void mark_varied(Source source) { seen_[source].has_varied = true; }

 private:
  struct Seen {
    std::vector<PyRef> values;  // the first few
    bool has_varied = false;
  };
  std::unordered_map<Source, Seen> seen_;
};

struct Site {
  PyObject* code = nullptr;  // a constant of the trace; null outside the user's code
  uint32_t offset = 0;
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

struct Recording {
  ir::Trace trace;
  std::vector<PyObject*> constants;                      // by the trace's numbering
  std::vector<PyRef> owned;                              // all of them but the class attributes
  std::vector<Site> sites;                               // of each instruction
  std::unordered_map<ir::ValueId, Source> speculations;  // guards that a run-time value could spare
  std::map<ir::ValueId, ResidualNote> residual_notes;
  guards::ClassNames class_names;
  std::map<int64_t, guards::ClassGuard> class_guards;  // of mutable classes, by version tag
  std::optional<Fallback> fallback;                    // why the trace ends in a hand-over
  int64_t recorded_ops = 0;
  int64_t missed_ops = 0;
};

struct RecordingOptions {
  ValueHistory* history = nullptr;  // null keeps every value constant
  bool split_everywhere = false;    // for tests: a segment and a guard before each instruction
};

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

// Goes on where a trace left off. The inputs are the snapshot's filled slots, in its own order.
Recorded record_from(cpython::LiveSnapshot start, const RecordingOptions& options);
bool can_record_from(const cpython::LiveSnapshot& start);

}  // namespace framejit::tracer
