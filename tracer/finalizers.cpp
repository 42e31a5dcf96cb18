// Objects whose death has effects end where CPython would end them, not when the call returns.
#include <algorithm>
#include <string_view>

#include "guards/tensors.h"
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

void finalize(Tracer& t, Value object) {
  std::erase(t.finalizable, object);
  if (t.values.is_fresh(object)) {
    if (!t.heap.needs_closing(object)) return;
    t.frames.top().continuation = ir::Continuation::kResume;
    stand_in(t, "standins.close_dropped", {object});
    return;
  }
  t.values.emit(ir::Op::kRelease, 0, {object});
  for (auto [copy, end] = t.copies.equal_range(object.id); copy != end; ++copy)
    t.values.emit(ir::Op::kRelease, 0, {copy->second});
  end_segment_at_call(t, Reach::kAnything);
  t.values.release(object);
  resume_after_call(t, ir::Resume::kRestart, {});
}

}  // namespace

// Torch's guard objects restore the thread's state in their C++ destructors.
bool acts_when_it_dies(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  return (type->tp_finalize != nullptr ||
          std::string_view(type->tp_name).starts_with("torch._C._")) &&
         !guards::is_exact_tensor(object);
}

bool may_act_when_it_dies(PyObject* object) {
  PyObject* self = nullptr;
  if (PyMethod_Check(object)) self = PyMethod_GET_SELF(object);
  if (PyCFunction_Check(object)) self = PyCFunction_GET_SELF(object);
  return acts_when_it_dies(self != nullptr ? self : object) ||
         is_listed(as_object(Py_TYPE(object)), "WRAPPING_ITERATOR_TYPES");
}

void finalize_dropped_objects(Tracer& t) {
  const auto is_dropped = [&](Value object) { return has_dropped(t, object); };
  if (std::ranges::none_of(t.finalizable, is_dropped)) return;
  // One may have been the last holder of another.
  const auto is_unused = [&](Value object) {
    return Py_REFCNT(object.object) == 1 && !t.frames.holds(object);
  };
  while (true) {
    t.values.release_dead_objects();
    std::erase_if(t.finalizable, [&](Value object) { return !t.values.is_alive(object); });
    const auto unused = std::ranges::find_if(t.finalizable, is_unused);
    if (unused == t.finalizable.end()) return;
    finalize(t, *unused);
  }
}

}  // namespace framejit::tracer
