// What the builder checks about values, and which of them it leaves to vary.
#include <algorithm>

#include "tracer/builder.h"
#include "tracer/cpython/internals.h"

namespace framejit::tracer {

using ir::Op;
using Lifetime = guards::GuardSet::Lifetime;

void Builder::guard_apart(size_t count, const Values& tensors) {
  apart_ = {Op::kGuardApart, static_cast<int64_t>(count), ids_of(tensors)};
}

void Builder::add_guard(ir::Instruction guard, Lifetime lifetime) {
  if (guards_.find(guard)) return;
  make_available(guard.operands);
  keep_unsteady_guards_apart();
  guards_.add(guard, ir::kNoValue, lifetime);
  emit(std::move(guard));
}

void Builder::keep_unsteady_guards_apart() {
  if (has_instruction_acted_ || !options_.places.is_unsteady(frames_.place())) return;
  if (unsteady_instruction_ && unsteady_instruction_ != instruction_start_) flush();
  unsteady_instruction_ = instruction_start_;
}

void Builder::guard(Op op, int64_t immediate, const Values& operands) {
  const bool lasts = op == Op::kGuardIs || op == Op::kGuardIsNot;
  add_guard({op, immediate, ids_of(operands)},
            lasts ? Lifetime::kForever : Lifetime::kUntilUnknownCode);
}

int64_t Builder::version_of(PyTypeObject* type) {
  if (fj_assign_version(type) == 0) {
    throw GiveUp{std::string("class ") + type->tp_name + " has no version tag"};
  }
  recording_.names.classes.try_emplace(type->tp_version_tag, type->tp_name);
  if (!is_immutable(type)) recording_.class_guards.try_emplace(type->tp_version_tag, type);
  return type->tp_version_tag;
}

PyObject* Builder::look_up(PyTypeObject* type, PyObject* name) {
  if (!is_immutable(type)) recording_.class_guards.at(version_of(type)).rely_on(type, name);
  return fj_lookup_in_class(type, name);
}

PyTypeObject* Builder::guard_type(Value value) {
  PyTypeObject* type = value.type();
  if (facts_[value.id].has_fixed_type) return type;
  if (is_fresh(value)) {
    const Value made_as = facts_[value.id].type;
    return guard_class(made_as ? made_as : constant(as_object(type)));
  }
  guard(Op::kGuardType, version_of(type), {value});
  facts_[value.id].has_fixed_type = is_immutable(type) && !PyModule_Check(value.object);
  return type;
}

PyTypeObject* Builder::guard_class(Value value) {
  PyTypeObject* type = as_type(value.object);
  if (is_immutable(type)) {
    guard_identity(value);
    return type;
  }
  guard_type(value);  // That makes it safe to read the version.
  guard(Op::kGuardClass, version_of(type), {value});
  return type;
}

void Builder::guard_identity(Value value) {
  if (is_constant(value)) return;
  guard(Op::kGuardIs, 0, {value, constant(value.object)});
  facts_[value.id].is_constant = true;
  facts_[value.id].has_fixed_type = is_immutable(value.type());
}

void Builder::guard_thread_state() {
  if (std::exchange(is_thread_state_guarded_, true)) return;
  recording_.trace.thread_states.push_back(state_at_segment_start_);
  emit(Op::kGuardThreadState, std::ssize(recording_.trace.thread_states) - 1, {});
}

void Builder::guard_distinct(Value value) {
  if (is_fresh(value)) return;
  make_available({value.id});
  const auto [member, is_new] = distinct_members_.try_emplace(value.object, value);
  if (is_new) distinct_.push_back(value.id);
  is_same_object(value, member->second);
}

bool Builder::is_same_object(Value left, Value right) {
  if (left == right) return true;
  const bool same = left.object == right.object;
  const Facts& a = facts_[left.id];
  const Facts& b = facts_[right.id];
  if (!same && (a.is_fresh || b.is_fresh)) return false;
  if (a.has_fixed_type && b.has_fixed_type && left.type() != right.type()) return false;
  if (!same && a.is_constant && b.is_constant) return false;
  if (same && is_constant(right) && !can_vary(right.object)) {
    guard_identity(left);
  } else {
    guard(same ? Op::kGuardIs : Op::kGuardIsNot, 0, {left, right});
  }
  return same;
}

bool Builder::keep_varying(Value value) {
  if (is_constant(value)) return false;
  if (is_sized(value)) {
    if (!assumptions_.simplify(sizes_.at(value.id)).is_constant()) return true;
  } else if (can_vary(value.object)) {
    Facts& facts = facts_[value.id];
    const Source source = facts.source;
    const bool may_learn = options_.dynamic != false;
    if (!facts.is_varying) {
      facts.is_varying = may_learn && options_.history.count_values(source, value.object) > 1;
      facts.is_guess =
          !facts.is_varying &&
          ((options_.dynamic == true && facts.is_argument && !PyUnicode_Check(value.object)) ||
           (may_learn && facts.is_setting && PyFloat_Check(value.object)));
    }
    if (facts.is_varying || facts.is_guess) {
      guard_type(value);
      mark_varying(value);
      return true;
    }
    specialize(value);
    if (may_learn) recording_.speculations[recording_.trace.size() - 1] = source;
  }
  specialize(value);
  return false;
}

void Builder::mark_derived(Value result, const Values& operands) {
  mark_varying(result);
  facts_[result.id].is_guess = std::ranges::all_of(
      operands, [&](Value operand) { return !is_varying(operand) || is_guess(operand); });
}

bool Builder::withdraw_guess(Value value) {
  if (is_constant(value)) return true;
  if (!is_guess(value) || options_.history.count_values(source(value), value.object) > 1)
    return false;
  specialize(value);
  recording_.speculations[recording_.trace.size() - 1] = source(value);
  return true;
}

bool Builder::has_many_values(Value value) {
  return !is_constant(value) && (options_.dynamic != false || is_varying(value)) &&
         options_.history.count_values(source(value), value.object) == ValueHistory::kManyValues;
}

size_t Builder::count_values(Source source, PyObject* observed) {
  return options_.dynamic == false ? 1 : options_.history.count_values(source, observed);
}

bool Builder::branch(Value truth) {
  const bool outcome = truth.object == Py_True;
  if (is_constant(truth)) return outcome;
  if (is_varying(truth)) {
    options_.places.note_branch(frames_.place(), outcome);
    frames_.note(&Activation::last_branch);
  } else if (options_.history.count_values(source(truth), truth.object) > 1 &&
             options_.earlier_recordings >= kCrowdedEntry) {
    options_.places.mark_unsteady(frames_.place());
  }
  guard_identity(truth);
  return outcome;
}

void Builder::specialize(Value value) {
  if (is_constant(value)) return;
  if (is_sized(value)) {
    assumptions_.specialize(sizes_.at(value.id));
    guard_assumptions();
    facts_[value.id].is_constant = true;
    return;
  }
  PyObject* object = value.object;
  if (object == Py_None || PyBool_Check(object) || PyCode_Check(object)) {
    guard_identity(value);
    return;
  }
  add_guard({Op::kGuardEqual, 0, {value.id, constant(object).id}}, Lifetime::kForever);
  facts_[value.id].is_constant = true;
  facts_[value.id].has_fixed_type = true;
}

}  // namespace framejit::tracer
