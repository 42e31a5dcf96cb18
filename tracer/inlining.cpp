// Binds a call's arguments to a Python function's parameters, and enters its frame.
#include <algorithm>
#include <utility>

#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"
#include "tracer/tracer.h"

namespace framejit::tracer {
namespace {

constexpr size_t kDeepestInlining = 600;

[[noreturn]] void mismatch() { throw Decline{"the arguments do not fit its signature"}; }

class Binder {
 public:
  Binder(Tracer& t, Frame& frame, bool is_stand_in)
      : t_(t), frame_(frame), code_(code_of(frame)), is_stand_in_(is_stand_in) {}

  void bind(const Arguments& arguments) {
    const int named = code_->co_argcount + code_->co_kwonlyargcount;
    int next_special = named;
    const auto given = static_cast<int>(arguments.positional());
    const int taken = std::min(given, code_->co_argcount);
    std::copy_n(arguments.values.begin(), taken, frame_.slots.begin());
    if ((code_->co_flags & CO_VARARGS) != 0) {
      frame_.slots[next_special++] =
          t_.heap.new_tuple({arguments.values.begin() + taken, arguments.values.begin() + given});
    } else if (given > taken) {
      mismatch();
    }
    Value extra;
    if ((code_->co_flags & CO_VARKEYWORDS) != 0)
      extra = frame_.slots[next_special] = t_.heap.new_dict();
    for (size_t index = given; index < arguments.size(); ++index) {
      bind_keyword(PyTuple_GET_ITEM(arguments.keywords, index - given), arguments[index]);
    }
    for (int slot = taken; slot < named; ++slot) {
      if (!frame_.slots[slot]) frame_.slots[slot] = default_of(slot);
    }
    for (const auto& [name, value] : extra_keywords_) {
      if (!extra) mismatch();
      t_.heap.insert(extra, t_.values.constant(name), value);
    }
  }

 private:
  [[nodiscard]] PyObject* name_of(int slot) const {
    return PyTuple_GET_ITEM(code_->co_localsplusnames, slot);
  }

  void bind_keyword(PyObject* name, Value value) {
    const int named = code_->co_argcount + code_->co_kwonlyargcount;
    for (int slot = code_->co_posonlyargcount; slot < named; ++slot) {
      if (name_of(slot) != name && PyUnicode_Compare(name_of(slot), name) != 0) continue;
      if (frame_.slots[slot]) mismatch();
      frame_.slots[slot] = value;
      return;
    }
    extra_keywords_.emplace_back(name, value);
  }

  Value default_of(int slot) {
    const bool is_positional = slot < code_->co_argcount;
    const Py_ssize_t offset =
        is_positional ? cpython::kFunctionDefaults : cpython::kFunctionKeywordDefaults;
    PyObject* observed = field_at(frame_.function.object, offset);
    if (observed == nullptr) mismatch();
    const Value defaults =
        is_stand_in_ ? t_.values.constant(observed) : t_.heap.field(frame_.function, offset);
    if (is_positional) {
      const Py_ssize_t index = t_.heap.size(defaults) - (code_->co_argcount - slot);
      if (index < 0) mismatch();
      return t_.heap.item(defaults, index);
    }
    const Value value = t_.heap.find(defaults, t_.values.constant(name_of(slot)));
    if (!value) mismatch();
    return value;
  }

  Tracer& t_;
  Frame& frame_;
  PyCodeObject* code_;
  bool is_stand_in_;
  std::vector<std::pair<PyObject*, Value>> extra_keywords_;
};

}  // namespace

Outcome inline_call(Tracer& t, Value function, const Arguments& arguments) {
  PyObject* code = PyFunction_GET_CODE(function.object);
  const int flags = reinterpret_cast<PyCodeObject*>(code)->co_flags;
  if ((flags & (CO_COROUTINE | CO_ASYNC_GENERATOR | CO_ITERABLE_COROUTINE)) != 0) {
    throw Decline{"it is a coroutine"};
  }
  if ((flags & CO_OPTIMIZED) == 0) throw Decline{"it is a module or class body"};
  const size_t depth = t.frames.all().size();
  if (depth >= kDeepestInlining) {
    throw GiveUp{"calls nest more than " + std::to_string(kDeepestInlining) + " deep"};
  }
  if (std::cmp_greater(depth, cpython::frames_left(PyThreadState_Get()))) {
    throw GiveUp{"the recursion limit is near"};
  }
  const bool is_stand_in = t.values.is_constant(function) && fj_is_code_hidden(code) != 0;
  if (!is_stand_in) {
    t.values.guard_type(function);
    t.values.guard_identity(t.heap.field(function, cpython::kFunctionCode));
  }
  Frame frame{.function = function, .code = t.values.constant(code)};
  frame.slots.resize(code_of(frame)->co_nlocalsplus);
  Binder(t, frame, is_stand_in).bind(arguments);
  if (!t.frames.empty()) frame.handled = t.frames.top().handled;
  t.frames.enter(std::move(frame));
  return {};
}

}  // namespace framejit::tracer
