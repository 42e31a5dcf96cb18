// Objects whose death has effects end where CPython would end them, not when the call returns.
#include <algorithm>

#include "tracer/tracer.h"

namespace framejit::tracer {
namespace {

// Looks one level deep, which finds a bound method's `self`.
bool has_dropped(const Tracer& t, Value object) {
  const auto holds = [&](const Frame& frame) {
    return frame.generator == object || std::ranges::any_of(frame.slots, [&](Value slot) {
             return slot && (slot == object || t.values.holds(slot, object));
           });
  };
  return holds(t.frames.top_before_instruction()) && std::ranges::none_of(t.frames.all(), holds);
}

}  // namespace

void finalize_dropped_objects(Tracer& t) {
  for (const Value object : Values(t.finalizable)) {
    if (!has_dropped(t, object)) continue;
    t.values.release_dead_objects();
    if (Py_REFCNT(object.object) > 1) continue;
    std::erase(t.finalizable, object);
    if (t.values.is_fresh(object)) {
      if (!t.heap.needs_closing(object)) continue;
      t.frames.top().continuation = ir::Continuation::kResume;
      stand_in(t, "standins.close_dropped", {object});
      continue;
    }
    t.values.emit(ir::Op::kRelease, 0, {object});
    end_segment_at_call(t, Reach::kAnything);
    t.values.release(object);
    resume_after_call(t, ir::Resume::kRestart, {});
  }
}

}  // namespace framejit::tracer
