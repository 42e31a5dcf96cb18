// Objects whose death has effects end where CPython would end them, not when the call returns.
#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "guards/tensors.h"
#include "tracer/tracer.h"

namespace framejit::tracer {
namespace {

constexpr int kMostToEndInTrace = 16;  // Each may need a frame.

// Whether only the recording keeps it alive.
bool is_unused(const Tracer& t, Value value) {
  return Py_REFCNT(value.object) == 1 && !t.frames.holds(value);
}

// Counts references down as CPython would if the recording let go of the object and its holders.
class TrialRelease {
 public:
  TrialRelease(const Tracer& t, const Values& values) : frames_(t.frames) {
    for (const Value value : values) {
      if (value && values_.emplace(value.object, value).second) drop(value.object);
    }
  }

  bool frees(Value object) {
    while (!dying_.empty()) {
      PyObject* next = dying_.back();
      dying_.pop_back();
      const auto found = values_.find(next);
      if (found != values_.end() && frames_.holds(found->second)) continue;
      if (next == object.object) return true;
      if (PyObject_IS_GC(next) != 0) Py_TYPE(next)->tp_traverse(next, visit, this);
    }
    return false;
  }

 private:
  static int visit(PyObject* held, void* self) {
    static_cast<TrialRelease*>(self)->drop(held);
    return 0;
  }

  void drop(PyObject* object) {
    if (++dropped_[object] == Py_REFCNT(object)) dying_.push_back(object);
  }

  const FrameStack& frames_;
  std::unordered_map<PyObject*, Value> values_;
  std::unordered_map<PyObject*, Py_ssize_t> dropped_;
  std::vector<PyObject*> dying_;
};

// Spares most instructions the trial.
bool may_have_dropped_any(const Tracer& t) {
  const auto has_left = [&](Value value) {
    return value && t.values.is_watched(value) && !t.frames.holds(value);
  };
  const Frame& before = t.frames.top_before_instruction();
  return t.values.has_instruction_acted() || has_left(before.generator) ||
         has_left(before.function) || has_left(before.handled) ||
         std::ranges::any_of(before.slots, has_left);
}

bool is_dropped(const Tracer& t, Value object) {
  if (!t.values.is_alive(object) || t.frames.holds(object)) return false;
  Values values = t.values.holders(object);
  values.push_back(object);
  return TrialRelease(t, values).frees(object);
}

// Otherwise a replay would still hold it somewhere, up to the end of the trace.
bool can_end_in_trace(const Tracer& t, Value object) {
  if (!is_unused(t, object) || t.values.is_duplicated(object)) return false;
  const auto is_private = [&](Value value) {
    return t.values.is_fresh(value) && !t.values.has_escaped(value);
  };
  return t.values.is_fresh(object) ? is_private(object)
                                   : std::ranges::all_of(t.values.holders(object), is_private);
}

void finalize(Tracer& t, Value object) {
  if (!t.values.is_fresh(object)) {
    t.values.emit(ir::Op::kRelease, 0, {object});
    end_segment_at_call(t, Reach::kAnything);
    t.values.release(object);
    resume_after_call(t, ir::Resume::kRestart, {});
  } else if (t.heap.needs_closing(object)) {
    t.frames.top().continuation = ir::Continuation::kResume;
    stand_in(t, "standins.close_dropped", {object});
  }
  std::erase(t.finalizable, object);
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

void finalize_when_dropped(Tracer& t, Value object) {
  if (std::ranges::count(t.finalizable, object) == 0) t.finalizable.push_back(object);
  t.values.watch(object);
}

void follow_into_call(Tracer& t, const Values& operands, Value result) {
  for (const Value held : operands) {
    if (!t.values.is_watched(held)) continue;
    const auto follow_into = [&](Value holder) {
      if (holder != held && PyObject_IS_GC(holder.object) != 0 && !t.values.is_constant(holder))
        t.values.add_held(holder, held);
    };
    follow_into(result);
    std::ranges::for_each(operands, follow_into);
  }
}

void finalize_dropped_objects(Tracer& t) {
  if (t.finalizable.empty() || !may_have_dropped_any(t)) return;
  const auto is_due = [&](Value object) { return is_dropped(t, object); };
  const auto can_end = [&](Value object) { return can_end_in_trace(t, object); };
  // One may have been the last holder of another.
  while (const auto count = std::ranges::count_if(t.finalizable, is_due)) {
    // The instruction is over, and what it dropped is about to go: it cannot be run again.
    t.frames.begin_instruction();
    t.values.begin_instruction(false);
    t.values.release_dead_objects();
    std::erase_if(t.finalizable, [&](Value object) { return !t.values.is_alive(object); });
    const auto next = std::ranges::find_if(t.finalizable, can_end);
    // The end of a trace lets go of everything.
    if (next == t.finalizable.end() || count > kMostToEndInTrace) throw Jump{};
    finalize(t, *next);
  }
}

}  // namespace framejit::tracer
