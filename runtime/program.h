#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/glue.h"
#include "guards/sizes.h"
#include "guards/tensor_check.h"
#include "partition/segments.h"
#include "runtime/backend_step.h"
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
  kJump,
};

struct StopSite {
  Stop kind = Stop::kEffect;
  ir::ValueId instruction = 0;
  partition::ExitId exit = 0;
  int64_t operators_before = 0;
  int32_t checked = -1;         // the register of what a guard is about
  int32_t checked_symbols = 0;  // if it is about this many symbols instead, from that register on
};

// A recording as native code, with all that the code points to. Built by `lower`.
struct Program {
  struct Exit {
    std::vector<Application> recipe;
    ir::BasicSnapshot<Slot> snapshot;
    std::vector<Slot> slots;                    // all of the snapshot's, in its order
    std::vector<tracer::Variation> variations;  // likewise
  };

  // Registers hold, in this order: owned references, the inputs, borrowed references, the values of
  // the symbols, and the objects that only exits make.
  int32_t owned_count = 0;
  int32_t running_count = 0;
  int32_t exiting_count = 0;
  std::vector<int32_t> registers;  // by value; -1 for none
  Slot result;
  ir::Resume ending = ir::Resume::kDeliver;  // or kThrow, if the result is raised
  std::vector<Exit> exits;
  std::vector<StopSite> stop_sites;  // by the number that glue returns
  std::unique_ptr<codegen::Glue> glue;
  int64_t graph_count = 0;
  int64_t operator_count = 0;

  std::deque<Application> applications;
  std::vector<std::unique_ptr<guards::MergedCheck>> merged_checks;
  std::deque<guards::CheckSequence> check_sequences;
  std::deque<guards::TensorCheck> tensor_checks;
  std::deque<guards::SizeCheck> size_checks;
  std::deque<ResidualStep> residual_steps;
  std::deque<GraphStep> graph_steps;
  std::deque<BackendStep> backend_steps;
  std::deque<std::vector<int32_t>> release_lists;
  std::deque<Py_ssize_t> lookup_hints;

  [[nodiscard]] size_t index_of(const StopSite& stop) const { return &stop - stop_sites.data(); }
};

struct LoweringOptions : CompiledGraph::Options {
  std::vector<std::string> splitting_ops;  // "aten::add", or with its overload: "aten::add.Tensor"
  PyRef backend;                           // a custom one, which then does its own splitting
  bool freeze = false;
  bool verify = false;
};

// The program refers into the recording, which must outlive it. May throw BackendFailure.
void lower(const tracer::Recording& recording, const LoweringOptions& options, Program& program);

// The slots of a snapshot in its own order, with cpython::empty_slot for the empty ones. This is
// what one trace hands the next.
class LiveSlots {
 public:
  LiveSlots() = default;
  explicit LiveSlots(const cpython::LiveSnapshot& snapshot);
  LiveSlots(std::span<const Slot> slots, Registers registers);
  LiveSlots(LiveSlots&&) = default;
  LiveSlots& operator=(LiveSlots other) noexcept {
    objects_.swap(other.objects_);
    return *this;
  }
  ~LiveSlots();

  [[nodiscard]] std::span<PyObject* const> all() const { return objects_; }
  std::span<PyObject*> all() { return objects_; }
  // Sets the snapshot's `value`, which comes first.
  void set_value(PyRef value) { Py_SETREF(objects_[0], value.release()); }

 private:
  std::vector<PyObject*> objects_;
};

struct RunResult {
  const StopSite* stop = nullptr;  // null if the call is over
  ir::Resume resume = ir::Resume::kDeliver;
  PyRef value;  // the call's result or error; or else what a guard refused, symbols as a tuple
  LiveSlots slots;
};

// What remains of the call. It has no frames if there is only a result or an error to give.
cpython::LiveSnapshot rest_of(const Program& program, RunResult result);

RunResult run(const Program& program, PyObject* callee, std::span<PyObject* const> arguments);
// The trace may release some of the inputs, leaving None.
RunResult run(const Program& program, LiveSlots& inputs);

}  // namespace framejit::runtime
