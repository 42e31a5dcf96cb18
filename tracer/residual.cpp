#include "tracer/dispatch_observer.h"
#include "tracer/faults.h"
#include "tracer/tracer.h"

namespace framejit::tracer {
namespace {

Value emit_residual(Tracer& t, const ResidualCall& residual, PyRef result, bool has_raised) {
  const Arguments& arguments = residual.arguments;
  const Value keywords = t.values.constant(arguments.keywords ? arguments.keywords : Py_None);
  const Values operands = arguments.after({residual.callee, keywords}).values;
  for (const Value operand : operands) t.values.escape(operand);
  for (const Frame& frame : t.frames.all()) {  // What the shadow frames show has to exist.
    t.values.make_real(frame.function);
    if (frame.handled) t.values.make_real(frame.handled);
    for (int index = 0; residual.shows_locals && index < code_of(frame)->co_nlocalsplus; ++index) {
      if (frame.slots[index]) t.values.make_real(frame.slots[index]);
    }
  }
  end_segment_at_call(t, residual.reach);

  FrameSnapshot waiting = t.frames.waiting(ir::Resume::kAwait);
  waiting.shows_locals = residual.shows_locals;
  const ir::ValueId id = t.values.emit(has_raised ? ir::Op::kCallRaising : ir::Op::kCall,
                                       t.values.add_snapshot(waiting), operands);
  t.values.recording().residual_notes[id] = {label_of(residual.callee.object), residual.reason};
  const Value value = t.values.define_late(id, std::move(result), false);
  resume_after_call(t, has_raised ? ir::Resume::kThrow : ir::Resume::kDeliver, value);
  const Value known = t.values.canonical(value);
  follow_into_call(t, operands, known);
  if (has_raised) throw Raised{known};
  if (known == value && acts_when_it_dies(value.object)) finalize_when_dropped(t, value);
  return known;
}

}  // namespace

Value run_residual(Tracer& t, const ResidualCall& residual) {
  PyRef result;
  {
    cpython::ShadowStack shadow;
    t.frames.show(shadow, residual.shows_locals);
    // A call that changes settings may save the thread's dispatch keys, and ours with them.
    std::optional<DispatchObserver> observer;
    if (residual.reach != Reach::kSettings) observer.emplace(DispatchObserver::Mode::kCount);
    result = residual.arguments.pass_to(residual.callee.object);
    if (observer) t.values.recording().missed_ops += observer->count();
  }
  return record_residual(t, residual, std::move(result));
}

Value record_residual(Tracer& t, const ResidualCall& residual, PyRef result) {
  const bool has_raised = !result;
  if (has_raised) result = take_error();
  return record_finished_call(has_raised ? ir::Resume::kThrow : ir::Resume::kDeliver, result, [&] {
    return emit_residual(t, residual, std::move(result), has_raised);
  });
}

void end_segment_at_call(Tracer& t, Reach reach) {
  if (reach == Reach::kAnything) {
    t.heap.release_iterators_over_shared_containers();
    t.values.forget_everything();
    t.heap.forget_shared_contents();
    t.tensors.forget_guards();
  } else if (reach == Reach::kSettings) {
    t.values.forget_settings();
  }
  t.values.close_segment();
}

void resume_after_call(Tracer& t, ir::Resume resume, Value value) {
  t.values.note_action();
  t.values.open_segment(t.frames.waiting(resume, value));
}

}  // namespace framejit::tracer
