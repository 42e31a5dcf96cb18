#include "runtime/trace_cache.h"

#include <algorithm>
#include <set>

#include "guards/tensors.h"
#include "ir/dead_code.h"
#include "ir/layout.h"
#include "ir/trace_verifier.h"
#include "runtime/settings.h"
#include "tracer/cpython/layout.h"
#include "tracer/known.h"

namespace framejit::runtime {
namespace {

constexpr int kTracesPerEntry = 32;
constexpr int kTracesPerCallable = 512;
// An exit that is taken only once is not worth compiling for.
constexpr int64_t kHotExit = 2;
// Recursion reaches one instruction by any number of call paths.
constexpr int kPathsPerInstruction = 24;
constexpr int64_t kMostIdleIterations = 200'000;
// Leaving a trace costs about as much as compiling this many operators saves.
constexpr int64_t kOperatorsPerExit = 8;
constexpr int kMostDoublings = 10;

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

std::string describe_limit(const Entry& entry) {
  using std::to_string;
  if (entry.recordings >= kTracesPerEntry) {
    return describe_changing_value(entry) + " keeps changing, and the limit of " +
           to_string(kTracesPerEntry) + " traces is reached";
  }
  return entry.paths_here >= kPathsPerInstruction
             ? "the depth of recursion keeps changing, and the limit of " +
                   to_string(kPathsPerInstruction) + " call paths is reached"
             : "the limit of " + to_string(kTracesPerCallable) +
                   " traces for one compiled callable is reached";
}

// Weighs what one call's way from trace to trace costs against the operators that it runs.
class Journey {
 public:
  // False if the rest of the call is better left to CPython.
  bool arrive(const StopSite& stop, Entry& entry) {
    ++stops_;
    operators_ += stop.operators_before;
    if (stop.operators_before > 0) idle_iterations_ = 0;
    if (stop.kind != Stop::kJump || test_mode.jump_after != 0) return true;
    if (++idle_iterations_ > longest_.iterations) {
      longest_ = {idle_iterations_, operators_};
      longest_entry_ = &entry;
    }
    if (idle_iterations_ > kMostIdleIterations) entry.idle_loop = {idle_iterations_};
    return entry.idle_loop.pays();
  }

  void finish(const Program& last) {
    if (longest_entry_ == nullptr) return;
    longest_entry_->idle_loop = {longest_.iterations,
                                 operators_ + last.operator_count - longest_.operators_after};
  }

  [[nodiscard]] bool has_paid() const { return operators_ >= kOperatorsPerExit * stops_; }

 private:
  int64_t stops_ = 0;
  int64_t operators_ = 0;
  int64_t idle_iterations_ = 0;
  IdleLoop longest_;  // with the operators before it
  Entry* longest_entry_ = nullptr;
};

// Whether the failed guard took for a constant what has now been seen to vary.
bool learn_from_failure(CompiledTrace& trace, const RunResult& result) {
  const auto speculation = trace.recording.speculations.find(result.stop->instruction);
  if (speculation == trace.recording.speculations.end()) return false;
  tracer::ValueHistory& history = trace.entry->history;
  if (trace.recording.trace[speculation->first].op != ir::Op::kGuardTensor) {
    history.mark_varied(speculation->second);
    return true;
  }
  const auto actual =
      result.value ? guards::describe(guards::unwrap(result.value.get())) : std::nullopt;
  return actual && history.note_shape(speculation->second, ir::hints_of(actual->type.sizes),
                                      ir::hints_of(actual->type.strides));
}

// Drops a trace that a new recording will improve on: one that took a changing number or size for
// a constant, or that recorded what only the first call does, such as filling a cache.
bool retire_if_outdated(const std::shared_ptr<CompiledTrace>& trace, const RunResult& result) {
  if (test_mode.is_exit_armed || trace->entry->recordings >= kTracesPerEntry) return false;
  const bool served_only_first_call =
      trace->number == 0 && trace->replays == kHotExit &&
      trace->stops[trace->program.index_of(*result.stop)] == kHotExit;
  if (!learn_from_failure(*trace, result) && !served_only_first_call) return false;
  std::erase(trace->entry->traces, trace);
  return true;
}

}  // namespace

TraceCache::TraceCache(const CompileOptions& options)
    : options_(options), table_(std::make_shared<TraceTable>()) {
  all_caches().insert(this);
}

TraceCache::~TraceCache() { all_caches().erase(this); }

void TraceCache::clear() {
  fallbacks_.clear();
  const auto dropped = std::exchange(table_, std::make_shared<TraceTable>());
}

void TraceCache::clear_all() {
  // Freed afterwards, since freeing a trace may free another callable.
  std::vector<std::shared_ptr<TraceTable>> dropped;
  for (TraceCache* cache : all_caches()) {
    dropped.push_back(cache->table_);
    cache->clear();
  }
}

template <class Accepts, class Run>
TraceCache::Progress TraceCache::run_first_match(Entry& entry, Accepts accepts, Run run_program) {
  for (size_t index = 0; index < entry.traces.size(); ++index) {
    if (!accepts(*entry.traces[index])) continue;
    std::shared_ptr<CompiledTrace> trace = entry.traces[index];
    RunResult result = run_program(trace->program);
    if (result.stop != nullptr) ++trace->stops[trace->program.index_of(*result.stop)];
    if (result.stop != nullptr && result.stop->kind == Stop::kEntryGuard) {
      trace->last_refusal = result.stop;
      continue;
    }
    ++counters.replays;
    ++trace->replays;
    entry.backoff.note_hit();
    if (index > 0 && index < entry.traces.size())
      std::swap(entry.traces[index - 1], entry.traces[index]);
    return {std::move(trace), std::move(result)};
  }
  return {};
}

PyRef TraceCache::call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords) {
  ++counters.calls;
  if (cpython::is_being_debugged(PyThreadState_Get()) || !table_->root.backoff.should_try())
    return call_in_cpython(callee, arguments, keywords);
  const std::shared_ptr<TraceTable> table = table_;
  Progress progress = run_first_match(
      table->root,
      [&](const CompiledTrace& trace) {
        return trace.argument_count == arguments.size() &&
               has_same_keywords(trace.keywords.get(), keywords);
      },
      [&](const Program& program) { return run(program, callee, arguments); });
  if (progress.trace && progress.result.stop == nullptr &&
      progress.result.resume == ir::Resume::kDeliver)
    return std::move(progress.result.value);
  if (progress.trace) return follow(*table, std::move(progress));
  if (!may_record(*table, table->root, {})) {
    return PyErr_Occurred() != nullptr ? PyRef{} : call_in_cpython(callee, arguments, keywords);
  }

  auto trace = std::make_shared<CompiledTrace>();
  trace->origin = "entry";
  trace->argument_count = arguments.size();
  trace->keywords = PyRef::borrow(keywords);
  tracer::Recorded recorded =
      tracer::record_call(callee, arguments, keywords, recording_options(*table, table->root));
  return follow(*table,
                finish_recording(std::move(recorded), *table, table->root, std::move(trace)));
}

// Goes from trace to trace for as long as there are any, and leaves the rest to CPython.
PyRef TraceCache::follow(TraceTable& table, Progress progress) {
  Journey journey;
  while (progress.result.stop != nullptr && may_go_on(progress)) {
    const StopSite& stop = *progress.result.stop;
    const tracer::Site& site = progress.trace->recording.sites[stop.instruction];
    Entry& entry = table.target(*progress.trace, progress.result);
    if (!journey.arrive(stop, entry)) {
      ++fallbacks_[{tracer::describe(site), "the loop is long, and does no tensor work"}];
      break;
    }
    if (entry.backoff.should_try()) {
      Progress next = run_first_match(
          entry, [](const CompiledTrace&) { return true; },
          [&](const Program& program) { return run(program, progress.result.slots); });
      if (next.trace) {
        progress = std::move(next);
        continue;
      }
      if ((stop.kind == Stop::kJump || ++entry.misses >= kHotExit) &&
          may_record(table, entry, site)) {
        progress = record_from(table, entry, std::move(progress));
        continue;
      }
    }
    if (!entry.limit_note.first.empty() && !journey.has_paid()) table.root.backoff.note_waste();
    break;
  }
  if (progress.result.stop == nullptr) {
    journey.finish(progress.trace->program);
  } else if (PyErr_Occurred() != nullptr) {
    progress.result.resume = ir::Resume::kThrow;
    progress.result.slots.set_value(take_error());
  }
  return cpython::resume(rest_of(progress.trace->program, std::move(progress.result)));
}

// Whether another trace may take over from this stop. May set Python's error if not.
bool TraceCache::may_go_on(Progress& progress) {
  const Stop kind = progress.result.stop->kind;
  if (kind == Stop::kJump)
    return cpython::run_pending_work(tracer::known_object("standins.do_nothing"));
  if (kind == Stop::kHandOver) return false;
  ++counters.side_exits;
  return kind != Stop::kGraph && !retire_if_outdated(progress.trace, progress.result);
}

TraceCache::Progress TraceCache::record_from(TraceTable& table, Entry& entry, Progress progress) {
  const CompiledTrace& from = *progress.trace;
  const StopSite& stop = *progress.result.stop;
  auto trace = std::make_shared<CompiledTrace>();
  trace->origin = (stop.kind == Stop::kJump ? "loop at " : "exit at ") +
                  tracer::describe(from.recording.sites[stop.instruction]);
  tracer::Recorded recorded = tracer::record_from(rest_of(from.program, std::move(progress.result)),
                                                  from.program.exits[stop.exit].variations,
                                                  recording_options(table, entry));

  return finish_recording(std::move(recorded), table, entry, std::move(trace));
}

// For a call that no trace of the entry took. May set Python's error if it is false.
bool TraceCache::may_record(TraceTable& table, Entry& entry, const tracer::Site& site) {
  if (test_mode.is_exit_armed) return false;
  const bool is_table_full =
      table.recordings >= kTracesPerCallable || entry.paths_here >= kPathsPerInstruction;
  if (entry.recordings >= kTracesPerEntry ||
      (is_table_full && &entry != &table.root && test_mode.jump_after == 0)) {
    note_limit(table, entry, site);
    return false;
  }
  if (entry.misses_before_next_recording > 0) {
    --entry.misses_before_next_recording;
    return false;
  }
  if (entry.recordings < tracer::kCrowdedEntry) return true;
  for (const auto& trace : entry.traces) {
    if (trace->last_refusal != nullptr)
      table.places.mark_unsteady(trace->recording.sites[trace->last_refusal->instruction].place);
  }
  return true;
}

void TraceCache::note_limit(TraceTable& table, Entry& entry, const tracer::Site& site) {
  entry.backoff.note_miss();
  if (entry.limit_note.first.empty())
    entry.limit_note = {tracer::describe(site), describe_limit(entry)};
  const auto note = entry.limit_note;
  ++fallbacks_[note];
  if (std::exchange(table.has_warned, true)) return;
  PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                   "framejit: %s; calls that no trace fits run in CPython from %s on",
                   note.second.c_str(), note.first.c_str());
}

tracer::RecordingOptions TraceCache::recording_options(TraceTable& table, Entry& entry) const {
  // What reaches an inner entry comes from many places, and is not for the user to pin down.
  return {entry.history,
          table.places,
          &entry == &table.root ? options_.dynamic : std::nullopt,
          options_.graphs.fuse,
          entry.recordings,
          test_mode.splits_everywhere,
          test_mode.jump_after,
          options_.graphs.backend.get()};
}

void TraceCache::compile(CompiledTrace& trace) {
  ir::Trace& code = trace.recording.trace;
  ir::remove_dead_code(code);
  ir::verify(code);
  lower(trace.recording, options_.graphs, trace.program);
  trace.recording.backend_notes.clear();
  trace.targets.resize(trace.program.exits.size());
  trace.stops.resize(trace.program.stop_sites.size());
  counters.graphs += trace.program.graph_count;
  for (const GraphStep& step : trace.program.graph_steps) {
    counters.kernels += static_cast<int64_t>(step.graph->kernel_count());
  }
}

// Unless the trace ends in a jump, also finishes the call.
TraceCache::Progress TraceCache::finish_recording(tracer::Recorded recorded, TraceTable& table,
                                                  Entry& entry,
                                                  std::shared_ptr<CompiledTrace> trace) {
  ++counters.recordings;
  counters.recorded_ops += recorded.recording.recorded_ops;
  counters.missed_ops += recorded.recording.missed_ops;
  const std::optional<tracer::Fallback> fallback = recorded.recording.fallback;
  if (fallback) note_fallback(fallback->where, fallback->reason);
  const bool is_refused = fallback && options_.fullgraph;

  entry.aborted_recordings = recorded.is_complete ? 0 : entry.aborted_recordings + 1;
  if (entry.aborted_recordings > tracer::kCrowdedEntry) {
    entry.misses_before_next_recording =
        1 << std::min(entry.aborted_recordings - tracer::kCrowdedEntry, kMostDoublings);
  }
  PyRef backend_error;
  if (recorded.is_complete && !is_refused) {
    trace->recording = std::move(recorded.recording);
    try {
      compile(*trace);
      trace->number = table.recordings++;
      trace->entry = &entry;
      entry.traces.insert(entry.traces.begin(), trace);
      ++entry.recordings;
      const auto jump = std::ranges::find(trace->program.stop_sites, Stop::kJump, &StopSite::kind);
      if (jump != trace->program.stop_sites.end())
        return {trace,
                {&*jump, ir::Resume::kRestart, {}, LiveSlots(std::exchange(recorded.rest, {}))}};
    } catch (BackendFailure& failure) {
      backend_error = std::move(failure.error);
    } catch (const std::exception& fault) {
      PyErr_Clear();
      recorded.fault = fault.what();
    }
  }
  if (!recorded.fault.empty()) {
    note_fallback("the compiled call", "the compiler failed: " + recorded.fault);
    entry.recordings = kTracesPerEntry;  // It would only fail, and warn, again.
    entry.limit_note = {"the compiled call", "the compiler failed: " + recorded.fault};
    table.has_warned = true;
  }

  // The call is finished first in any case, so that its `with` and `finally` blocks run.
  PyRef result = cpython::resume(std::move(recorded.rest));
  if (result && backend_error)
    return {std::move(trace), {nullptr, ir::Resume::kThrow, std::move(backend_error)}};
  if (result && !recorded.fault.empty() &&
      !report_fault(recorded.fault, options_.fullgraph || test_mode.is_strict))
    result = {};
  if (result && is_refused) {
    result = {};
    PyErr_Format(trace_error, "fullgraph=True, but tracing stopped at %s: %s",
                 fallback->where.c_str(), fallback->reason.c_str());
  }
  if (!result) return {std::move(trace), {nullptr, ir::Resume::kThrow, take_error()}};
  return {std::move(trace), {nullptr, ir::Resume::kDeliver, std::move(result)}};
}

void TraceCache::note_fallback(const std::string& where, const std::string& reason) {
  ++counters.fallbacks;
  ++fallbacks_[{where, reason}];
}

}  // namespace framejit::runtime
