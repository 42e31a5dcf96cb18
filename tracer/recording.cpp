#include "tracer/recording.h"

#include <algorithm>
#include <stdexcept>

#include "tracer/cpython/interrupts.h"
#include "tracer/evaluator.h"
#include "tracer/faults.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

constexpr int64_t kBytesBetweenReleases = int64_t{8} << 20;

cpython::LiveSnapshot to_live(const FrameSnapshot& snapshot) {
  return snapshot.transform([](Value value) { return PyRef::borrow(value.object); });
}

class Recorder {
 public:
  explicit Recorder(const RecordingOptions& options) : t_(options), options_(options) {}

  Tracer& tracer() { return t_; }

  Recorded run(const FrameSnapshot& start) && {
    try {
      begin(start);
      while (!t_.frames.empty()) run_instruction();
    } catch (const Jump&) {
      const FrameSnapshot rest = t_.frames.waiting(ir::Resume::kRestart);
      finish(ir::Op::kJump, t_.values.add_snapshot(rest), {});
      outcome_.rest = to_live(rest);
    } catch (FaultAfterCall& late) {
      note_fault(late.fault);
      outcome_.rest = to_live(t_.frames.waiting(late.resume));
      outcome_.rest.value = std::move(late.outcome);
    } catch (const GiveUp& reason) {
      hand_over(reason);
    } catch (const PythonError&) {
      // An interrupt, or lack of memory: it is the program's to handle.
      outcome_.rest = to_live(t_.frames.before_instruction());
      cpython::interrupt(outcome_.rest);
    } catch (const std::exception& fault) {
      abandon(fault.what());
    }
    outcome_.recording = std::move(t_.values.recording());
    return std::move(outcome_);
  }

 private:
  void begin(const FrameSnapshot& start) {
    for (const Frame& frame : start.frames) {
      t_.frames.enter(frame);
      t_.frames.activation().resumed_at = frame.offset;
    }
    t_.values.open_segment(start);
    if (start.resume == ir::Resume::kDeliver) deliver(t_, start.value);
    if (start.resume == ir::Resume::kThrow) handle(Raised{start.value});
  }

  void run_instruction() {
    t_.frames.begin_instruction();
    t_.values.begin_instruction(t_.steps == 0 && !t_.values.has_instruction_acted());
    if (options_.jump_after != 0 && t_.steps == options_.jump_after) throw Jump{};
    ++t_.steps;
    ir::pass_fault_point();
    if (fullness(t_) > 1) throw GiveUp{"the trace is too long"};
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
      handle(raised);
      if (!t_.frames.empty()) finalize_dropped_objects(t_);
    }
  }

  void handle(const Raised& raised) {
    t_.values.note_action();
    if (unwind(t_, raised)) return;
    // An error from a residual call or an operator is mostly down to this one call's data.
    const auto& instructions = t_.values.recording().trace.instructions;
    if (std::ranges::count(instructions, ir::Op::kCallRaising, &ir::Instruction::op) == 0) {
      finish(ir::Op::kRaise, 0, {raised.exception});
    }
    outcome_.rest = to_live({{}, ir::Resume::kThrow, raised.exception});
  }

  void note_variations() {
    Recording& recording = t_.values.recording();
    for (const ir::Snapshot& snapshot : recording.trace.snapshots) {
      snapshot.for_each([&](ir::ValueId id) {
        if (id == ir::kNoValue) return;
        const Variation variation{t_.values.was_varying(id), t_.tensors.varying_dims(id)};
        if (variation.is_varying || variation.dims != 0) recording.variations[id] = variation;
      });
    }
  }

  // The program can go on from here whatever becomes of its trace.
  void finish(ir::Op op, int64_t immediate, const Values& operands) try {
    ir::pass_fault_point();
    for (const Value object : t_.finalizable) {  // A generator has to exist to be closed.
      if (t_.heap.needs_closing(object)) t_.values.make_real(object);
    }
    t_.values.close_segment();
    t_.values.emit(op, immediate, operands);
    note_variations();
    outcome_.is_complete = true;
  } catch (const std::exception& fault) {
    dismiss_error();
    note_fault(fault.what());
  }

  void hand_over(const GiveUp& reason) {
    if (t_.values.has_instruction_acted()) return abandon(reason.reason);
    const FrameSnapshot rest = t_.frames.before_instruction();
    t_.values.recording().fallback = {describe(t_.frames.site()), reason.reason};
    finish(ir::Op::kHandOver, t_.values.add_snapshot(rest), {});
    outcome_.rest = to_live(rest);
  }

  void note_fault(const std::string& fault) {
    outcome_.fault = fault + " at " + describe(t_.frames.site());
  }

  void abandon(const std::string& fault) {
    note_fault(fault);
    outcome_.rest = to_live(t_.frames.before_instruction());
    if (!t_.values.has_instruction_acted()) return;
    // Running the instruction again would repeat its effect.
    PyErr_Format(PyExc_RuntimeError, "framejit failed: %s", outcome_.fault.c_str());
    cpython::interrupt(outcome_.rest);
  }

  Tracer t_;
  RecordingOptions options_;
  Recorded outcome_;
};

}  // namespace

Recorded record_call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords,
                     const RecordingOptions& options) {
  Recorder recorder(options);
  Tracer& t = recorder.tracer();
  const Value function = t.values.adopt(t.values.input(callee));
  Values positional;
  for (PyObject* argument : arguments) {
    positional.push_back(t.values.adopt(t.values.input(argument)));
    t.values.mark_argument(positional.back());
  }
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

Recorded record_from(cpython::LiveSnapshot start, std::span<const Variation> variations,
                     const RecordingOptions& options) {
  Recorder recorder(options);
  Tracer& t = recorder.tracer();
  auto variation = variations.begin();
  FrameSnapshot inputs = start.transform([&](const PyRef& slot) {
    const Value value =
        t.values.input(slot ? slot.get() : cpython::empty_slot, variation->is_varying);
    t.tensors.presume(value, variation++->dims);
    return value;
  });
  start = {};
  const auto adopt = [&](Value& slot) {
    slot = t.values.adopt(slot);
    if (may_act_when_it_dies(slot.object)) finalize_when_dropped(t, slot);
  };
  const auto adopt_if_filled = [&](Value& part) {
    if (part.object == cpython::empty_slot) part = {};
    if (part) adopt(part);
  };
  adopt_if_filled(inputs.value);
  for (Frame& frame : inputs.frames) {
    frame.code = t.values.constant(frame.code.object);
    for (Value* part : {&frame.function, &frame.generator, &frame.handled}) adopt_if_filled(*part);
    if (frame.handled) t.values.is_same_object(frame.handled, t.values.none());
    // Variables wait until they are loaded, so that dead ones need no guards.
    for (int index = 0; index < std::ssize(frame.slots); ++index) {
      Value& slot = frame.slots[index];
      if (index >= code_of(frame)->co_nlocalsplus || PyCell_Check(slot.object) ||
          may_act_when_it_dies(slot.object))
        adopt(slot);
    }
  }
  return std::move(recorder).run(inputs);
}

}  // namespace framejit::tracer
