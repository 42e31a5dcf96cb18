#include "runtime/hook/evaluator.h"

#include <algorithm>

#include "guards/tensors.h"
#include "runtime/callables.h"
#include "runtime/hook/candidates.h"
#include "runtime/hook/chain.h"
#include "runtime/hook/code_records.h"
#include "runtime/hook/pause.h"
#include "runtime/settings.h"

// While any hook is set, each Python call takes up to twice as long and uses the C stack. So ours
// leaves the interpreter wherever it expects no tensor work, and a new tensor brings it back.
namespace framejit::runtime::hook {
namespace {

constexpr int kCallsBeforeIdle = 8;
constexpr int64_t kFramesBeforeSleep = 100'000;
constexpr int64_t kFramesAfterClash = 10'000;
constexpr int kDeepest = 128;

struct Thread {
  int64_t work = 0;     // new tensors, tensor arguments and compiled operators
  uint64_t caller = 0;  // numbers the innermost call that is being watched
  bool has_run_loop = false;
  const Root* root = nullptr;
  int depth = 0;
};

struct Call {
  PyThreadState* python;
  FjFrame* frame;
  int is_throwing;
  Thread& thread;
};

PyObject* evaluate(PyThreadState* python, FjFrame* frame, int is_throwing);

// The GIL protects all of this.
constinit Chain chain(evaluate);
PyTypeObject* tensor_type = nullptr;  // null unless the hook is installed
allocfunc plain_allocate = nullptr;
uint64_t watched_calls = 0;
int64_t frames_without_work = 0;
// The hook is the process's, so one thread must not take it from another that needs it.
const Thread* last_worker = nullptr;
const Thread* absent_for = nullptr;
int64_t frames_to_stay = 0;

constinit thread_local Thread this_thread;

PyObject* pass_on(const Call& call) {
  ++call.thread.depth;
  PyObject* result = chain.next()(call.python, call.frame, call.is_throwing);
  --call.thread.depth;
  return result;
}

PyObject* pass_on_and_leave(const Call& call) {
  chain.leave();
  absent_for = &call.thread;
  PyObject* result = pass_on(call);
  absent_for = nullptr;
  if (tensor_type != nullptr) chain.join();
  return result;
}

// For a frame whose callees are of no interest either.
PyObject* skip(const Call& call) {
  frames_to_stay = std::max<int64_t>(frames_to_stay - 1, 0);
  const bool may_leave =
      frames_to_stay == 0 && (last_worker == &call.thread || last_worker == nullptr);
  return may_leave ? pass_on_and_leave(call) : pass_on(call);
}

void note_work(Thread& thread, int64_t amount) {
  thread.work += amount;
  frames_without_work = 0;
  last_worker = &thread;
}

bool is_in_code_left_alone() {
  for (FjFrame* frame = fj_innermost_frame(PyThreadState_Get()); frame != nullptr;
       frame = fj_caller_of_frame(frame)) {
    if (record_of(frame).role >= Role::kLeftAlone) return true;
  }
  return false;
}

// Nearly every operator that Python calls makes a tensor, and counting those costs torch nothing.
PyObject* allocate_tensor(PyTypeObject* type, Py_ssize_t items) {
  if (pauses.depth == 0) {
    note_work(this_thread, 1);
    if (!chain.is_first() && chain.may_join() && !is_in_code_left_alone()) {
      if (absent_for != nullptr && absent_for != &this_thread) frames_to_stay = kFramesAfterClash;
      chain.join();
    }
  }
  return plain_allocate(type, items);
}

// Such a function may work in place.
bool takes_tensor(FjFrame* frame) {
  const PyCodeObject* code = fj_code_of_frame(frame);
  const int named = code->co_argcount + code->co_kwonlyargcount;
  for (int index = 0; index < named; ++index) {
    if (guards::is_tensor(fj_parameter_of_frame(frame, index))) return true;
  }
  return false;
}

// Finds out how hot a function is. The key is blank until its code has done tensor work.
PyObject* watch(const Call& call, const Key& key) {
  Thread& thread = call.thread;
  const int64_t work_before = thread.work;
  const uint64_t caller = std::exchange(thread.caller, ++watched_calls);
  const bool had_run_loop = std::exchange(thread.has_run_loop, false);
  const bool had_met_fence = std::exchange(pauses.has_met_fence, false);
  if (takes_tensor(call.frame)) note_work(thread, 1);
  PyObject* result = pass_on(call);
  if (Candidate* candidate = find_candidate(key)) {
    thread.has_run_loop |= candidate->note(
        {&thread, caller, thread.work - work_before, thread.has_run_loop, pauses.has_met_fence});
  }
  thread.caller = caller;
  thread.has_run_loop |= had_run_loop;
  pauses.has_met_fence |= had_met_fence;
  return result;
}

// Empty if the frame is left for CPython.
std::optional<PyObject*> run_root(const Call& call, const Key& key,
                                  // NOLINTNEXTLINE(performance-unnecessary-value-param): see reset
                                  const std::shared_ptr<Root> root) {
  Thread& thread = call.thread;
  // Its own trace may call it, if only to have CPython run it.
  if (root->verdict() != nullptr || root.get() == thread.root ||
      fj_is_monitored(call.python) != 0 || !guards::operators_are_plain()) {
    return std::nullopt;
  }
  const int64_t operators_before = root->operators();
  const Root* outer = std::exchange(thread.root, root.get());
  ++thread.depth;
  bool has_run = true;
  PyObject* result = guarded([&] {
    std::optional<PyRef> outcome = root->call(call.frame);
    has_run = outcome.has_value();
    return std::move(outcome).value_or(PyRef{});
  });
  --thread.depth;
  thread.root = outer;
  if (!has_run) return std::nullopt;
  const int64_t work = std::max<int64_t>(root->operators() - operators_before, 1);
  note_work(thread, work);
  if (Candidate* candidate = find_candidate(key))
    thread.has_run_loop |= candidate->note({&thread, thread.caller, work});
  fj_pop_frame(call.python, call.frame);
  return result;
}

std::string name_of(FjFrame* frame, const Key& key) {
  const std::string name = utf8(fj_function_of_frame(frame)->func_qualname);
  return key.subject == key.routine ? name : name + " for " + Py_TYPE(key.subject)->tp_name;
}

// Makes the function a root once it is hot. Null for lack of memory.
Candidate* consider(FjFrame* frame, const Key& key) {
  try {
    Candidate& candidate = find_or_add_candidate(key);
    if (!candidate.root && candidate.is_hot())
      candidate.root = std::make_shared<Root>(name_of(frame, key));
    return &candidate;
  } catch (const std::exception&) {
    PyErr_Clear();
    return nullptr;
  }
}

PyObject* run_candidate(const Call& call, const CodeRecord& record) {
  if (!record.has_worked && !test_mode.hook_after) return watch(call, {});
  const Key key = key_of(call.frame);
  const Candidate* candidate = consider(call.frame, key);
  if (candidate == nullptr || candidate->is_fenced()) return pass_on(call);
  if (!candidate->root) return watch(call, key);
  const std::optional<PyObject*> result = run_root(call, key, candidate->root);
  return result ? *result : pass_on(call);
}

PyObject* run_by_role(const Call& call) {
  CodeRecord& record = record_of(call.frame);
  if (record.role >= Role::kLeftAlone) {
    pauses.has_met_fence |= record.role == Role::kFenced;
    return paused([&] { return skip(call); });
  }
  const int64_t work_before = call.thread.work;
  if (record.calls_without_work >= kCallsBeforeIdle && !test_mode.hook_after) {
    PyObject* result = skip(call);
    if (call.thread.work != work_before) record = {record.role, true};
    return result;
  }
  const bool is_candidate =
      record.role == Role::kCandidate && call.is_throwing == 0 && fj_is_fresh_call(call.frame) != 0;
  PyObject* result = is_candidate ? run_candidate(call, record) : pass_on(call);
  record.has_worked |= call.thread.work != work_before;
  record.calls_without_work = record.has_worked ? 0 : record.calls_without_work + 1;
  return result;
}

PyObject* evaluate(PyThreadState* python, FjFrame* frame, int is_throwing) {
  // A hook that was set after ours, such as Dynamo's, is in control.
  if (!chain.is_first()) return chain.next()(python, frame, is_throwing);
  if (tensor_type == nullptr || ++frames_without_work > kFramesBeforeSleep) {
    chain.leave();
    return chain.next()(python, frame, is_throwing);
  }
  const Call call{python, frame, is_throwing, this_thread};
  if (call.thread.depth >= kDeepest) return paused([&] { return pass_on_and_leave(call); });
  return pauses.depth > 0 ? skip(call) : run_by_role(call);
}

}  // namespace

void install(PyTypeObject* tensor_class) {
  if (tensor_type == nullptr) {
    tensor_type = tensor_class;
    plain_allocate = std::exchange(tensor_type->tp_alloc, allocate_tensor);
  }
  frames_without_work = 0;
  frames_to_stay = 0;
  last_worker = nullptr;
  chain.attach(PyInterpreterState_Get());
  chain.join();
}

void uninstall() {
  if (tensor_type == nullptr) return;
  std::exchange(tensor_type, nullptr)->tp_alloc = plain_allocate;
  chain.leave();
}

}  // namespace framejit::runtime::hook
