#include "runtime/hook/root.h"

#include <algorithm>
#include <vector>

#include "runtime/settings.h"

namespace framejit::runtime::hook {
namespace {

// Counts rather than times, so that a seeded program is compiled alike in each run.
constexpr int64_t kCallsPerJudgement = 32;
// What compiling an operator saves, and what leaving a trace costs, in host steps.
constexpr int64_t kOperatorSaving = 32;
constexpr int64_t kStopCost = 16;

// Arguments that bind to the parameters as a frame has them. The frame keeps them alive.
struct Arguments {
  std::vector<PyObject*> values;
  PyRef keywords;
};

std::optional<Arguments> arguments_of(FjFrame* frame) {
  const PyCodeObject* code = fj_code_of_frame(frame);
  const int named = code->co_argcount + code->co_kwonlyargcount;
  int next_special = named;
  std::vector<PyObject*> values;
  std::vector<PyObject*> names;
  values.reserve(named + 4);
  for (int index = 0; index < code->co_argcount; ++index)
    values.push_back(fj_parameter_of_frame(frame, index));
  if ((code->co_flags & CO_VARARGS) != 0) {
    const auto rest = items_of(fj_parameter_of_frame(frame, next_special++));
    values.insert(values.end(), rest.begin(), rest.end());
  }
  for (int index = code->co_argcount; index < named; ++index) {
    names.push_back(PyTuple_GET_ITEM(code->co_localsplusnames, index));
    values.push_back(fj_parameter_of_frame(frame, index));
  }
  if ((code->co_flags & CO_VARKEYWORDS) != 0) {
    PyObject* extra = fj_parameter_of_frame(frame, next_special);
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(extra, &position, &name, &value) != 0;) {
      if (!PyUnicode_CheckExact(name)) return std::nullopt;  // A trace would forget its class.
      names.push_back(name);
      values.push_back(value);
    }
  }
  return Arguments{std::move(values), names.empty() ? PyRef{} : tuple_of(names)};
}

}  // namespace

Root::Root(std::string name)
    : name_(std::move(name)),
      cache_({}, test_mode.hook_after ? Requester::kUser : Requester::kHook) {}

std::optional<PyRef> Root::call(FjFrame* frame) {
  const std::optional<Arguments> arguments = arguments_of(frame);
  if (!arguments) return std::nullopt;
  std::optional<PyRef> result = cache_.try_call(as_object(fj_function_of_frame(frame)),
                                                arguments->values, arguments->keywords.get());
  if (verdict_ == nullptr && !test_mode.hook_after) {
    verdict_ = judge();
    if (verdict_ != nullptr) cache_.drop_traces();
  }
  return result;
}

const char* Root::judge() {
  const Tally& tally = cache_.tally();
  if (tally.recordings > 0 && tally.operators == 0) return "it has no tensor operators to compile";
  if (++calls_ % kCallsPerJudgement != 0) return nullptr;
  const Tally before = std::exchange(judged_, tally);
  if (tally.replays == before.replays) return "its traces do not fit its calls";
  const int64_t saving = kOperatorSaving * (tally.operators - before.operators);
  const int64_t cost =
      tally.host_steps - before.host_steps + (kStopCost * (tally.stops - before.stops));
  return saving > cost ? nullptr : "it runs too few tensor operators for the rest of its work";
}

}  // namespace framejit::runtime::hook
