#include "runtime/trace_cache.h"

#include <algorithm>
#include <set>

#include "ir/dead_code.h"
#include "ir/trace_verifier.h"
#include "runtime/hook/pause.h"
#include "runtime/journey.h"
#include "runtime/log.h"
#include "runtime/settings.h"
#include "runtime/trace_limits.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/interrupts.h"
#include "tracer/heap.h"
#include "tracer/known.h"

namespace framejit::runtime {
namespace {

std::set<TraceCache*>& all_caches() {
  static auto& caches = *new std::set<TraceCache*>();  // Callables may outlive static objects.
  return caches;
}

bool has_same_keywords(PyObject* expected, PyObject* given) {
  if (expected == given) return true;
  if (expected == nullptr || given == nullptr) return false;
  return std::ranges::equal(items_of(expected), items_of(given), [](PyObject* a, PyObject* b) {
    return a == b || (PyUnicode_CheckExact(b) && PyUnicode_Compare(a, b) == 0);
  });
}

// A recording starts with them in a modelled dict.
bool can_model(PyObject* keywords) {
  if (keywords == nullptr) return true;
  const auto is_exact = [](PyObject* name) { return PyUnicode_CheckExact(name); };
  return Py_SIZE(keywords) <= tracer::kLargestTable &&
         std::ranges::all_of(items_of(keywords), is_exact);
}

std::string name_of(PyObject* callee) {
  if (PyMethod_Check(callee)) callee = PyMethod_GET_FUNCTION(callee);
  return PyFunction_Check(callee) ? tracer::label_of(callee) : Py_TYPE(callee)->tp_name;
}

PyRef call_in_cpython(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords) {
  const size_t named = keywords == nullptr ? 0 : items_of(keywords).size();
  return PyRef::steal(
      PyObject_Vectorcall(callee, arguments.data(), arguments.size() - named, keywords));
}

// False if that raised, as it does in tests and when warnings are errors.
bool report_fault(const std::string& fault, bool must_raise, Requester requester) {
  const std::string message = "framejit could not compile a call: " + fault;
  if (must_raise) {
    PyErr_SetString(trace_error, message.c_str());
    return false;
  }
  return requester == Requester::kHook ||
         PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) == 0;
}

}  // namespace

TraceCache::TraceCache(CompileOptions options, Requester requester)
    : options_(std::move(options)), table_(std::make_shared<TraceTable>(requester)) {
  all_caches().insert(this);
}

TraceCache::~TraceCache() { all_caches().erase(this); }

void TraceCache::clear() {
  fallbacks_.clear();
  drop_traces();
}

void TraceCache::drop_traces() {
  const auto dropped = std::exchange(table_, std::make_shared<TraceTable>(table_->requester));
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
TraceCache::Progress TraceCache::run_first_match(Tally& tally, Entry& entry, Accepts accepts,
                                                 Run run_program) {
  for (size_t index = 0; index < entry.traces.size(); ++index) {
    if (!accepts(*entry.traces[index])) continue;
    std::shared_ptr<CompiledTrace> trace = entry.traces[index];
    RunResult result = run_program(trace->program);
    if (result.stop != nullptr) {
      ++trace->stops[trace->program.index_of(*result.stop)];
      ++tally.stops;
    }
    if (result.stop != nullptr && result.stop->kind == Stop::kEntryGuard) {
      trace->last_refusal = result.stop;
      continue;
    }
    ++counters.replays;
    ++trace->replays;
    ++tally.replays;
    tally.host_steps += trace->host_steps;
    tally.operators +=
        result.stop != nullptr ? result.stop->operators_before : trace->program.operator_count;
    entry.backoff.note_hit();
    if (index > 0 && index < entry.traces.size())
      std::swap(entry.traces[index - 1], entry.traces[index]);
    return {std::move(trace), std::move(result)};
  }
  return {};
}

// Refusals keep no value, which would then outlive its last use. So the trace that got furthest is
// asked again, and may take the call after all if another thread has changed something.
template <class Accepts, class Run>
TraceCache::Progress TraceCache::find_cause(Entry& entry, Accepts accepts, Run run_program,
                                            Change& cause) {
  cause = std::exchange(entry.pending_cause, {});
  const auto reach = [](const CompiledTrace& trace) {
    return trace.program.index_of(*trace.last_refusal);
  };
  std::shared_ptr<CompiledTrace> closest;
  for (const auto& trace : entry.traces) {
    if (trace->last_refusal == nullptr || !accepts(*trace)) continue;
    if (!closest || reach(*trace) > reach(*closest)) closest = trace;
  }
  if (!closest || !cause.where.empty()) return {};
  RunResult result = run_program(closest->program);
  if (result.stop == nullptr || result.stop->kind != Stop::kEntryGuard)
    return {std::move(closest), std::move(result)};
  cause = describe_change(closest->recording, result);
  return {};
}

PyRef TraceCache::call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords) {
  const hook::Fence fence;
  std::optional<PyRef> result = try_call(callee, arguments, keywords);
  return result ? *std::move(result) : call_in_cpython(callee, arguments, keywords);
}

std::optional<PyRef> TraceCache::try_call(PyObject* callee, std::span<PyObject* const> arguments,
                                          PyObject* keywords) {
  ++counters.calls;
  if (fj_is_being_debugged(PyThreadState_Get()) != 0 || !table_->root.backoff.should_try())
    return std::nullopt;
  const std::shared_ptr<TraceTable> table = table_;
  const auto accepts = [&](const CompiledTrace& trace) {
    return trace.argument_count == arguments.size() &&
           has_same_keywords(trace.keywords.get(), keywords);
  };
  const auto run_program = [&](const Program& program) { return run(program, callee, arguments); };
  Progress progress = run_first_match(table->tally, table->root, accepts, run_program);
  if (progress.trace && progress.result.stop == nullptr &&
      progress.result.resume == ir::Resume::kDeliver)
    return std::move(progress.result.value);
  if (progress.trace) return follow(*table, std::move(progress));
  if (!can_model(keywords)) {
    ++counters.fallbacks;
    const char* reason = "it has too many keywords, or one that is not exactly a str";
    if (!note_fallback("the compiled call", reason)) return PyRef{};
    if (!options_.fullgraph) return std::nullopt;
    PyErr_Format(trace_error, "fullgraph=True, but the call is not traced: %s", reason);
    return PyRef{};
  }
  if (!may_record(*table, table->root, {})) {
    return PyErr_Occurred() != nullptr ? std::optional(PyRef{}) : std::nullopt;
  }

  auto trace = std::make_shared<CompiledTrace>();
  progress = find_cause(table->root, accepts, run_program, trace->cause);
  if (progress.trace) return follow(*table, std::move(progress));
  if (trace->cause.where.empty() && !table->root.traces.empty()) {
    const CompiledTrace& other = *table->root.traces.front();
    trace->cause = {tracer::describe({}), "the argument list",
                    describe_arguments(other.argument_count, other.keywords.get()),
                    describe_arguments(arguments.size(), keywords)};
  }
  table->name = name_of(callee);
  trace->origin = "entry";
  trace->argument_count = arguments.size();
  trace->keywords = PyRef::borrow(keywords);
  tracer::Recorded recorded = hook::paused([&] {
    return tracer::record_call(callee, arguments, keywords, recording_options(*table, table->root));
  });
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
      note_fallback(tracer::describe(site), "the loop is long, and does no tensor work");
      break;
    }
    if (entry.backoff.should_try()) {
      if (!entry.traces.empty()) progress.result.value = {};  // A trace may be due to free it.
      Progress next = run_first_match(
          table.tally, entry, [](const CompiledTrace&) { return true; },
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
  if (progress.result.stop == nullptr) journey.finish(progress.trace->program);
  cpython::LiveSnapshot rest = rest_of(progress.trace->program, std::move(progress.result));
  if (PyErr_Occurred() != nullptr) cpython::interrupt(rest);
  return cpython::resume(std::move(rest));
}

// Whether another trace may take over from this stop. May set Python's error if not.
bool TraceCache::may_go_on(Progress& progress) {
  const Stop kind = progress.result.stop->kind;
  if (kind == Stop::kJump)
    return cpython::run_pending_work(tracer::known_object("standins.do_nothing"));
  if (kind == Stop::kHandOver) return false;
  ++counters.side_exits;
  if (kind == Stop::kGraph) return false;
  if (!retire_if_outdated(progress.trace, progress.result)) return true;
  progress.trace->entry->pending_cause =
      describe_change(progress.trace->recording, progress.result);
  return false;
}

TraceCache::Progress TraceCache::record_from(TraceTable& table, Entry& entry, Progress progress) {
  const CompiledTrace& from = *progress.trace;
  const StopSite& stop = *progress.result.stop;
  auto trace = std::make_shared<CompiledTrace>();
  Progress late = find_cause(
      entry, [](const CompiledTrace&) { return true; },
      [&](const Program& program) { return run(program, progress.result.slots); }, trace->cause);
  if (late.trace) return late;
  if (trace->cause.where.empty() && stop.kind != Stop::kJump)
    trace->cause = describe_change(from.recording, progress.result);
  trace->origin = (stop.kind == Stop::kJump ? "loop at " : "exit at ") +
                  tracer::describe(from.recording.sites[stop.instruction]);
  tracer::Recorded recorded = hook::paused([&] {
    return tracer::record_from(rest_of(from.program, std::move(progress.result)),
                               from.program.exits[stop.exit].variations,
                               recording_options(table, entry));
  });
  return finish_recording(std::move(recorded), table, entry, std::move(trace));
}

// For a call that no trace of the entry took. May set Python's error if it is false.
bool TraceCache::may_record(TraceTable& table, Entry& entry, const tracer::Site& site) {
  if (test_mode.is_exit_armed) return false;
  if (is_at_limit(table, entry)) {
    note_limit(table, entry, site);
    return false;
  }
  if (!is_recording_due(table, entry)) return false;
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
  if (!note_fallback(note.first, note.second)) return;
  if (table.requester == Requester::kHook || std::exchange(table.has_warned, true)) return;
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
  const hook::Pause pause;
  ir::Trace& code = trace.recording.trace;
  ir::remove_dead_code(code);
  ir::verify(code);
  lower(trace.recording, options_.graphs, trace.program);
  trace.recording.backend_notes.clear();
  trace.targets.resize(trace.program.exits.size());
  trace.stops.resize(trace.program.stop_sites.size());
  trace.host_steps =
      std::ssize(trace.program.applications) + std::ssize(trace.program.residual_steps);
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
  ++table.tally.recordings;
  table.tally.operators += recorded.recording.recorded_ops;
  const std::optional<tracer::Fallback> fallback = recorded.recording.fallback;
  if (fallback) {
    ++counters.fallbacks;
    if (!note_fallback(fallback->where, fallback->reason)) cpython::interrupt(recorded.rest);
  }
  const bool is_refused = fallback && options_.fullgraph;

  note_recording(entry, recorded.is_complete);
  PyRef backend_error;
  if (recorded.is_complete && !is_refused) {
    trace->recording = std::move(recorded.recording);
    try {
      compile(*trace);
      trace->number = table.recordings++;
      trace->entry = &entry;
      entry.traces.insert(entry.traces.begin(), trace);
      ++entry.recordings;
      if (!trace->cause.where.empty()) table.recompiles.emplace_back(trace->number, trace->cause);
      const auto jump = std::ranges::find(trace->program.stop_sites, Stop::kJump, &StopSite::kind);
      if (!log_trace(table.name, *trace)) {
        cpython::interrupt(recorded.rest);
      } else if (jump != trace->program.stop_sites.end()) {
        return {trace,
                {&*jump, ir::Resume::kRestart, {}, LiveSlots(std::exchange(recorded.rest, {}))}};
      }
    } catch (BackendFailure& failure) {
      backend_error = std::move(failure.error);
    } catch (const std::exception& fault) {
      dismiss_error();
      recorded.fault = fault.what();
    }
  }
  const bool raises_faults = options_.fullgraph || test_mode.is_strict;
  if (!recorded.fault.empty()) {
    ++counters.fallbacks;
    if (!note_fallback("the compiled call", "the compiler failed: " + recorded.fault))
      cpython::interrupt(recorded.rest);
  }
  if (!recorded.fault.empty() && !raises_faults) {
    close_entry(entry);  // It would only fail, and warn, again.
    entry.limit_note = {"the compiled call", "the compiler failed: " + recorded.fault};
    table.has_warned = true;
  }

  // The call is finished first in any case, so that its `with` and `finally` blocks run.
  PyRef result = cpython::resume(std::move(recorded.rest));
  if (result && backend_error)
    return {std::move(trace), {nullptr, ir::Resume::kThrow, std::move(backend_error)}};
  if (result && !recorded.fault.empty() &&
      !report_fault(recorded.fault, raises_faults, table.requester))
    result = {};
  if (result && is_refused) {
    result = {};
    PyErr_Format(trace_error, "fullgraph=True, but tracing stopped at %s: %s",
                 fallback->where.c_str(), fallback->reason.c_str());
  }
  if (!result) return {std::move(trace), {nullptr, ir::Resume::kThrow, take_error()}};
  return {std::move(trace), {nullptr, ir::Resume::kDeliver, std::move(result)}};
}

bool TraceCache::note_fallback(const std::string& where, const std::string& reason) {
  return ++fallbacks_[{where, reason}] > 1 || log_fallback(table_->name, where, reason);
}

}  // namespace framejit::runtime
