#include "runtime/hook/candidates.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "runtime/settings.h"

namespace framejit::runtime::hook {
namespace {

// A function is hot once one call of its caller repeats it. Until then the caller is as hot as it
// is, and that is how the outermost comes first.
constexpr int64_t kHotRepeats = 6;
// One that holds a loop over such functions, as an epoch does, gains little more.
constexpr int64_t kHotRepeatsAroundLoop = 256;
constexpr int64_t kLeastWorkInLoop = 8;
// For one whose callers never get hot, such as a module that is made for each call.
constexpr int64_t kHotCalls = 1'000;

struct Subject {
  PyRef weak_reference;
  std::vector<std::pair<PyObject*, Candidate>> by_routine;
};

using Subjects = std::unordered_map<PyObject*, Subject>;

Subjects& subjects() {
  static auto& all = *new Subjects;  // Subjects may outlive static objects.
  return all;
}

PyObject* subject_classes = nullptr;

PyObject* forget_subject(PyObject* address, PyObject* /*weak_reference*/) {
  // Freed afterwards, since freeing a trace may free another subject.
  const auto dropped = subjects().extract(static_cast<PyObject*>(PyLong_AsVoidPtr(address)));
  Py_RETURN_NONE;
}

PyRef watch_for_death(PyObject* subject) {
  static PyMethodDef definition{"forget_subject", forget_subject, METH_O};
  const PyRef address = PyRef::check(PyLong_FromVoidPtr(subject));
  const PyRef callback = PyRef::check(PyCFunction_New(&definition, address.get()));
  return PyRef::check(PyWeakref_NewRef(subject, callback.get()));
}

PyObject* first_argument(FjFrame* frame) {
  const PyCodeObject* code = fj_code_of_frame(frame);
  if (code->co_argcount > 0) return fj_parameter_of_frame(frame, 0);
  if ((code->co_flags & CO_VARARGS) == 0) return Py_None;
  const auto rest = items_of(fj_parameter_of_frame(frame, code->co_kwonlyargcount));
  return rest.empty() ? Py_None : rest.front();
}

PyObject* routine_of(FjFrame* frame) {
  PyCodeObject* code = fj_code_of_frame(frame);
  PyFunctionObject* function = fj_function_of_frame(frame);
  // All that one decorator wraps shares its code.
  const bool is_wrapper = function->func_qualname != code->co_qualname;
  const bool is_remade = (code->co_flags & CO_NESTED) != 0 ||
                         PyUnicode_CompareWithASCIIString(code->co_name, "<lambda>") == 0;
  return is_remade && !is_wrapper ? as_object(code) : as_object(function);
}

}  // namespace

bool Candidate::note(const Sighting& sighting) {
  is_fenced_ |= sighting.has_met_fence;
  runs_loop_ |= sighting.has_run_loop;
  if (sighting.work == 0 && !test_mode.hook_after) return false;
  ++calls_;
  const bool is_repeat = sighting.caller == last_.caller || sighting.thread != last_.thread;
  repeats_ = is_repeat ? repeats_ + 1 : 1;
  last_ = sighting;
  return repeats_ >= kHotRepeats && sighting.work >= kLeastWorkInLoop;
}

bool Candidate::is_hot() const {
  if (is_fenced_) return false;
  if (test_mode.hook_after) return calls_ >= *test_mode.hook_after;
  return repeats_ >= (runs_loop_ ? kHotRepeatsAroundLoop : kHotRepeats) || calls_ >= kHotCalls;
}

void set_subject_classes(PyObject* tuple) { Py_XSETREF(subject_classes, Py_NewRef(tuple)); }

Key key_of(FjFrame* frame) {
  PyObject* first = first_argument(frame);
  PyObject* routine = routine_of(frame);
  const bool is_subject = std::ranges::any_of(items_of(subject_classes), [&](PyObject* type) {
    return PyObject_TypeCheck(first, as_type(type)) != 0;
  });
  return {is_subject ? first : routine, routine};
}

Candidate* find_candidate(const Key& key) {
  const auto subject = subjects().find(key.subject);
  if (subject == subjects().end()) return nullptr;
  for (auto& [routine, candidate] : subject->second.by_routine) {
    if (routine == key.routine) return &candidate;
  }
  return nullptr;
}

Candidate& find_or_add_candidate(const Key& key) {
  if (Candidate* candidate = find_candidate(key)) return *candidate;
  if (!subjects().contains(key.subject))
    subjects().emplace(key.subject, Subject{watch_for_death(key.subject)});
  return subjects().at(key.subject).by_routine.emplace_back(key.routine, Candidate{}).second;
}

void for_each_root(const std::function<void(const Key&, const std::shared_ptr<Root>&)>& visit) {
  for (const auto& [address, subject] : subjects()) {
    for (const auto& [routine, candidate] : subject.by_routine) {
      if (candidate.root) visit({address, routine}, candidate.root);
    }
  }
}

void forget_candidates() { const Subjects dropped = std::exchange(subjects(), {}); }

}  // namespace framejit::runtime::hook
