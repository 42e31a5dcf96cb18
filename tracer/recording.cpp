#include "tracer/recording.h"

#include <algorithm>
#include <stdexcept>

#include "tracer/evaluator.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

constexpr size_t kLongestTrace = 1'000'000;
constexpr int64_t kMostSteps = 2'000'000;
constexpr uint32_t kMostSegments = 4'096;
constexpr int64_t kBytesBetweenReleases = int64_t{8} << 20;

cpython::LiveSnapshot to_live(const FrameSnapshot& snapshot) {
  return snapshot.transform([](Value value) { return PyRef::borrow(value.object); });
}

class Recorder {
 public:
  explicit Recorder(const RecordingOptions& options) : t_(options), options_(options) {}

  Tracer& tracer() { return t_; }

  Recorded run(const FrameSnapshot& start) && {
    for (const Frame& frame : start.frames) t_.frames.enter(frame);
    t_.values.open_segment(start);
    if (start.resume == ir::Resume::kDeliver) deliver(t_, start.value);
    try {
      while (!t_.frames.empty()) run_instruction();
    } catch (const GiveUp& reason) {
      hand_over(reason);
    } catch (const PythonError&) {
      // An interrupt, or lack of memory: it is the program's to handle.
      outcome_.rest = to_live(t_.frames.before_instruction());
      outcome_.rest.resume = ir::Resume::kThrow;
      outcome_.rest.value = take_error();
    } catch (const std::exception& fault) {
      abandon(fault.what());
    }
    outcome_.recording = std::move(t_.values.recording());
    return std::move(outcome_);
  }

 private:
  void run_instruction() {
    t_.frames.begin_instruction();
    t_.values.begin_instruction();
    const bool has_too_many_segments =
        t_.values.segment() > kMostSegments && !options_.split_everywhere;
    if (++steps_ > kMostSteps || t_.values.recording().trace.size() > kLongestTrace ||
        has_too_many_segments) {
      throw GiveUp{"the trace is too long"};
    }
    if (t_.bytes_since_release > kBytesBetweenReleases) {
      t_.bytes_since_release = 0;
      t_.values.release_dead_objects();
    }
    if (options_.split_everywhere) {
      t_.values.flush();
      t_.values.emit(ir::Op::kGuardIs, 0, {t_.values.none(), t_.values.none()});
    }
    try {
      if (const Value result = step(t_)) {
        finish(ir::Op::kReturn, 0, {result});
        outcome_.rest = to_live({{}, ir::Resume::kDeliver, result});
      } else {
        finalize_dropped_objects(t_);
      }
    } catch (const Raised& raised) {
      t_.values.note_action();
      if (unwind(t_, raised)) return finalize_dropped_objects(t_);
      // An error from a residual call or an operator is mostly down to this one call's data.
      const auto& instructions = t_.values.recording().trace.instructions;
      if (std::ranges::count(instructions, ir::Op::kCallRaising, &ir::Instruction::op) == 0) {
        finish(ir::Op::kRaise, 0, {raised.exception});
      }
      outcome_.rest = to_live({{}, ir::Resume::kThrow, raised.exception});
    }
  }

  void finish(ir::Op op, int64_t immediate, const Values& operands) {
    for (const Value object : t_.finalizable) {  // A generator has to exist to be closed.
      if (t_.heap.needs_closing(object)) t_.values.make_real(object);
    }
    t_.values.close_segment();
    t_.values.emit(op, immediate, operands);
    outcome_.is_complete = true;
  }

  void hand_over(const GiveUp& reason) {
    if (t_.values.has_instruction_acted()) return abandon(reason.reason);
    const FrameSnapshot rest = t_.frames.before_instruction();
    t_.values.recording().fallback = {describe(t_.frames.site()), reason.reason};
    finish(ir::Op::kHandOver, t_.values.add_snapshot(rest), {});
    outcome_.rest = to_live(rest);
  }

  void abandon(const std::string& fault) {
    outcome_.fault = fault + " at " + describe(t_.frames.site());
    outcome_.rest = to_live(t_.frames.before_instruction());
    if (!t_.values.has_instruction_acted()) return;
    // Running the instruction again would repeat its effect.
    PyErr_Format(PyExc_RuntimeError, "framejit failed: %s", outcome_.fault.c_str());
    outcome_.rest.resume = ir::Resume::kThrow;
    outcome_.rest.value = take_error();
  }

  Tracer t_;
  RecordingOptions options_;
  Recorded outcome_;
  int64_t steps_ = 0;
};

}  // namespace

Recorded record_call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords,
                     const RecordingOptions& options) {
  Recorder recorder(options);
  Tracer& t = recorder.tracer();
  const Value function = t.values.input(callee);
  Values positional;
  for (PyObject* argument : arguments) positional.push_back(t.values.input(argument));
  const Value named = t.heap.new_dict();
  if (keywords != nullptr) {
    const size_t first = positional.size() - items_of(keywords).size();
    for (size_t index = first; index < positional.size(); ++index) {
      t.heap.insert(named, t.values.constant(items_of(keywords)[index - first]), positional[index]);
    }
    positional.resize(first);
  }
  const Value enter = t.values.known("standins.enter");
  const Frame root{.function = enter,
                   .code = t.values.constant(PyFunction_GET_CODE(enter.object)),
                   .slots = {function, t.heap.new_tuple(positional), named}};
  return std::move(recorder).run({{root}});
}

Recorded record_from(cpython::LiveSnapshot start, const RecordingOptions& options) {
  Recorder recorder(options);
  Builder& values = recorder.tracer().values;
  FrameSnapshot inputs =
      start.transform([&](const PyRef& slot) { return slot ? values.input(slot.get()) : Value{}; });
  for (Frame& frame : inputs.frames) frame.code = values.constant(frame.code.object);
  start = {};
  return std::move(recorder).run(inputs);
}

bool can_record_from(const cpython::LiveSnapshot& start) {
  return start.resume != ir::Resume::kThrow &&
         std::ranges::none_of(start.frames,
                              [](const auto& frame) { return bool{frame.generator}; });
}

}  // namespace framejit::tracer
