#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "tracer/builder.h"
#include "tracer/frame_stack.h"
#include "tracer/heap.h"
#include "tracer/tensor_memory.h"
#include "tracer/tensor_types.h"

namespace framejit::tracer {

// What a call gives: its result, or nothing if a frame was entered that will deliver it later.
// So a call is always the last thing that C++ code does for an instruction; protocols with more
// steps are Python stand-ins, whose frames an exit can rebuild like any other.
using Outcome = Value;

// How much a residual call may change.
enum class Reach : uint8_t {
  kNothing,   // nothing that the trace knows about
  kSettings,  // the thread's state, and what queries report
  kAnything,
};

// The part of the segment's tensor graph since the last checkpoint.
struct GraphPart {
  uint32_t segment = 0;
  int64_t effects_at_start = 0;
  bool is_protected_at_start = false;
  ir::ValueId start = 0;
  bool is_committed = false;                   // it has done what cannot be done again
  std::unordered_set<ir::ValueId> own_memory;  // tensors whose storage it allocated
};

// The state of one recording. The files beside this one model Python on top of it.
struct Tracer {
  explicit Tracer(const RecordingOptions& options)
      : values(frames, options), heap(values), tensors(values), memory(values) {}

  FrameStack frames;
  Builder values;
  Heap heap;
  TensorTypes tensors;
  TensorMemory memory;
  GraphPart part;
  int64_t bytes_since_release = 0;
  int64_t steps = 0;
  int call_depth = 0;
  Values finalizable;  // objects whose death runs code
};

// Any call. Whatever is not modelled becomes a residual call. Throws Raised or GiveUp.
Outcome call(Tracer& t, Value callee, const Arguments& arguments);
inline Outcome call(Tracer& t, const char* known, const Arguments& arguments) {
  return call(t, t.values.known(known), arguments);
}

// Enters a Python function's frame. Declines if the arguments do not fit.
Outcome inline_call(Tracer& t, Value function, const Arguments& arguments);
inline Outcome stand_in(Tracer& t, const char* known, const Arguments& arguments) {
  return inline_call(t, t.values.known(known), arguments);
}

// A call that the trace repeats as it is.
struct ResidualCall {
  Value callee;
  Arguments arguments;
  Reach reach = Reach::kAnything;
  std::string reason;
  bool shows_locals = false;
};
Value run_residual(Tracer& t, const ResidualCall& residual);
// For one that has just been run, giving `result` or else Python's current error.
Value record_residual(Tracer& t, const ResidualCall& residual, PyRef result);
// Ends the segment, forgetting what the call could change, and then starts the next one.
void end_segment_at_call(Tracer& t, Reach reach);
void resume_after_call(Tracer& t, ir::Resume resume, Value value);

// Call once the top frame has gone back to a loop's header. Throws Jump unless the loop is
// unrolled.
void end_loop_iteration(Tracer& t, uint32_t back_edge);
// How much of the limits on one trace it has used up, as a fraction.
double fullness(Tracer& t);

bool acts_when_it_dies(PyObject* object);
// Likewise, or it is a method or iterator that may be the only holder of such an object.
bool may_act_when_it_dies(PyObject* object);
void finalize_when_dropped(Tracer& t, Value object);
// A residual call may have put such an object into its result, or into another operand.
void follow_into_call(Tracer& t, const Values& operands, Value result);
// Call after an instruction. A file or generator that it dropped is closed now, as in CPython.
void finalize_dropped_objects(Tracer& t);

}  // namespace framejit::tracer
