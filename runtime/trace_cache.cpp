#include "runtime/trace_cache.h"

#include <algorithm>
#include <set>

#include "ir/dead_code.h"
#include "ir/trace_verifier.h"
#include "runtime/settings.h"
#include "tracer/cpython/layout.h"

namespace framejit::runtime {
namespace {

// An exit that is taken only once is not worth compiling for.
constexpr int64_t kHotExit = 2;

std::set<TraceCache*>& all_caches() {
  static auto& caches = *new std::set<TraceCache*>();  // Callables may outlive static objects.
  return caches;
}

bool has_same_keywords(PyObject* expected, PyObject* given) {
  if (expected == given) return true;
  if (expected == nullptr || given == nullptr) return false;
  return std::ranges::equal(items_of(expected), items_of(given), [](PyObject* a, PyObject* b) {
    return a == b || PyUnicode_Compare(a, b) == 0;
  });
}

PyRef call_in_cpython(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords) {
  const size_t named = keywords == nullptr ? 0 : items_of(keywords).size();
  return PyRef::steal(
      PyObject_Vectorcall(callee, arguments.data(), arguments.size() - named, keywords));
}

// False if that raised, as it does in tests and when warnings are errors.
bool report_fault(const std::string& fault, bool must_raise) {
  const std::string message = "framejit could not compile a call: " + fault;
  if (!must_raise) return PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) == 0;
  PyErr_SetString(trace_error, message.c_str());
  return false;
}

void visit_traces(const Entry& entry, const std::function<void(const CompiledTrace&)>& visit) {
  for (const auto& trace : entry.traces) {
    visit(*trace);
    for (const auto& [exit, inner] : trace->exit_entries) visit_traces(*inner, visit);
  }
}

}  // namespace

TraceCache::TraceCache(const CompileOptions& options)
    : options_(options), root_(std::make_shared<Entry>()) {
  all_caches().insert(this);
}

TraceCache::~TraceCache() { all_caches().erase(this); }

void TraceCache::clear() {
  trace_count_ = exit_trace_count_ = 0;
  fallbacks_.clear();
  const auto dropped = std::exchange(root_, std::make_shared<Entry>());
}

void TraceCache::clear_all() {
  // Freed afterwards, since freeing a trace may free another callable.
  std::vector<std::shared_ptr<Entry>> dropped;
  for (TraceCache* cache : all_caches()) {
    dropped.push_back(cache->root_);
    cache->clear();
  }
}

void TraceCache::for_each_trace(const std::function<void(const CompiledTrace&)>& visit) const {
  visit_traces(*root_, visit);
}

template <class Accepts>
TraceCache::Attempt TraceCache::run_first_match(Entry& entry, PyObject* first,
                                                std::span<PyObject* const> others,
                                                Accepts accepts) {
  for (size_t index = 0; index < entry.traces.size(); ++index) {
    if (!accepts(*entry.traces[index])) continue;
    std::shared_ptr<CompiledTrace> trace = entry.traces[index];
    RunResult result = run(trace->program, first, others);
    if (result.stop != nullptr && result.stop->kind == Stop::kEntryGuard) {
      ++trace->stops[result.stop];
      continue;
    }
    ++counters.replays;
    ++trace->replays;
    if (index > 0 && index < entry.traces.size())
      std::swap(entry.traces[index - 1], entry.traces[index]);
    return {std::move(trace), std::move(result)};
  }
  return {};
}

PyRef TraceCache::call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords) {
  ++counters.calls;
  if (cpython::is_being_debugged(PyThreadState_Get()))
    return call_in_cpython(callee, arguments, keywords);
  const std::shared_ptr<Entry> root = root_;
  Attempt attempt = run_first_match(*root, callee, arguments, [&](const CompiledTrace& trace) {
    return trace.argument_count == arguments.size() &&
           has_same_keywords(trace.keywords.get(), keywords);
  });
  if (attempt.trace && attempt.result.stop == nullptr &&
      attempt.result.rest.resume == ir::Resume::kDeliver)
    return std::move(attempt.result.rest.value);
  if (attempt.trace) return leave(std::move(attempt));
  if (!may_record(*root, kTracesPerEntry, "the compiled call"))
    return call_in_cpython(callee, arguments, keywords);

  auto trace = std::make_shared<CompiledTrace>();
  trace->origin = "entry";
  trace->argument_count = arguments.size();
  trace->keywords = PyRef::borrow(keywords);
  return finish_recording(
      tracer::record_call(callee, arguments, keywords, recording_options(*root)), root,
      std::move(trace));
}

// Follows exits into other traces for as long as there are any, and leaves the rest to CPython.
PyRef TraceCache::leave(Attempt attempt) {
  while (const StopSite* stop = attempt.result.stop) {
    CompiledTrace& trace = *attempt.trace;
    cpython::LiveSnapshot& rest = attempt.result.rest;
    ++trace.stops[stop];
    if (stop->kind != Stop::kHandOver) ++counters.side_exits;
    const bool is_branch = stop->kind == Stop::kGuard || stop->kind == Stop::kCall;
    if (!is_branch || !tracer::can_record_from(rest) || retire_if_outdated(attempt)) break;

    std::shared_ptr<Entry>& stored = trace.exit_entries[stop->exit];
    if (!stored) stored = std::make_shared<Entry>();
    const std::shared_ptr<Entry> entry = stored;
    std::vector<PyObject*> inputs;
    rest.for_each([&](const PyRef& slot) {
      if (slot) inputs.push_back(slot.get());
    });
    Attempt next =
        run_first_match(*entry, nullptr, inputs, [](const CompiledTrace&) { return true; });
    if (next.trace) {
      attempt = std::move(next);
      continue;
    }
    if (test_mode.is_exit_armed || ++entry->arrivals < kHotExit) break;
    const std::string where = tracer::describe(trace.recording.sites[stop->instruction]);
    if (!may_record(*entry, exit_trace_count_ < kExitTracesPerCallable ? kTracesPerExit : 0, where))
      break;
    ++exit_trace_count_;
    auto branch = std::make_shared<CompiledTrace>();
    branch->origin = "exit of trace " + std::to_string(trace.number) + " at " + where;
    return finish_recording(tracer::record_from(std::move(rest), recording_options(*entry)), entry,
                            std::move(branch));
  }
  return cpython::resume(std::move(attempt.result.rest));
}

// Drops a trace that a new recording will improve on: one that took a changing number for a
// constant, or that recorded what only the first call does, such as filling a cache.
bool TraceCache::retire_if_outdated(const Attempt& attempt) {
  CompiledTrace& trace = *attempt.trace;
  const std::shared_ptr<Entry> entry = trace.entry.lock();
  if (!entry || test_mode.is_exit_armed) return false;
  if (entry->recordings >= (entry == root_ ? kTracesPerEntry : kTracesPerExit)) return false;
  const auto speculation = trace.recording.speculations.find(attempt.result.stop->instruction);
  if (speculation != trace.recording.speculations.end()) {
    entry->history.mark_varied(speculation->second);
  } else if (trace.number != 0 || trace.replays != kHotExit ||
             trace.stops[attempt.result.stop] != kHotExit) {
    return false;
  }
  std::erase(entry->traces, attempt.trace);
  return true;
}

bool TraceCache::may_record(const Entry& entry, int limit, const std::string& where) {
  if (test_mode.is_exit_armed) return false;
  if (entry.recordings < limit) return true;
  ++fallbacks_[{where, "no trace fits, and the limit of " + std::to_string(entry.recordings) +
                           " traces here is reached"}];
  return false;
}

tracer::RecordingOptions TraceCache::recording_options(Entry& entry) const {
  return {options_.dynamic == false ? nullptr : &entry.history, test_mode.splits_everywhere};
}

void TraceCache::compile(CompiledTrace& trace) {
  ir::Trace& code = trace.recording.trace;
  ir::remove_dead_code(code);
  ir::verify(code);
  lower(trace.recording, {options_.fuse}, trace.program);
  counters.graphs += trace.program.graph_count;
  for (const GraphStep& step : trace.program.graph_steps) {
    counters.kernels += static_cast<int64_t>(step.graph->kernel_count());
  }
}

PyRef TraceCache::finish_recording(tracer::Recorded recorded, const std::shared_ptr<Entry>& entry,
                                   std::shared_ptr<CompiledTrace> trace) {
  ++counters.recordings;
  counters.recorded_ops += recorded.recording.recorded_ops;
  counters.missed_ops += recorded.recording.missed_ops;
  const std::optional<tracer::Fallback> fallback = recorded.recording.fallback;
  if (fallback) note_fallback(fallback->where, fallback->reason);
  const bool is_refused = fallback && options_.fullgraph;

  if (recorded.is_complete && !is_refused) {
    trace->recording = std::move(recorded.recording);
    try {
      compile(*trace);
      trace->number = trace_count_++;
      trace->entry = entry;
      entry->traces.insert(entry->traces.begin(), std::move(trace));
      ++entry->recordings;
    } catch (const std::exception& fault) {
      PyErr_Clear();
      recorded.fault = fault.what();
    }
  }
  if (!recorded.fault.empty()) {
    note_fallback("the compiled call", "the compiler failed: " + recorded.fault);
    entry->recordings = kTracesPerEntry;  // It would only fail, and warn, again.
  }

  // The call is finished first in any case, so that its `with` and `finally` blocks run.
  PyRef result = cpython::resume(std::move(recorded.rest));
  if (!result) return {};
  if (!recorded.fault.empty() &&
      !report_fault(recorded.fault, options_.fullgraph || test_mode.is_strict))
    return {};
  if (!is_refused) return result;
  PyErr_Format(trace_error, "fullgraph=True, but tracing stopped at %s: %s",
               fallback->where.c_str(), fallback->reason.c_str());
  return {};
}

void TraceCache::note_fallback(const std::string& where, const std::string& reason) {
  ++counters.fallbacks;
  ++fallbacks_[{where, reason}];
}

}  // namespace framejit::runtime
