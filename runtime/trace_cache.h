#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "runtime/trace_table.h"

namespace framejit::runtime {

struct CompileOptions {
  LoweringOptions graphs;
  bool fullgraph = false;
  std::optional<bool> dynamic;
};

// Runs one compiled callable: finds traces, follows their exits, and records new ones. The GIL
// protects it, but any call of Python code may change or clear it, so a running call shares
// ownership of what it uses.
class TraceCache {
 public:
  using Fallbacks = std::map<std::pair<std::string, std::string>, int64_t>;  // where, reason

  explicit TraceCache(CompileOptions options, Requester requester = Requester::kUser);
  TraceCache(const TraceCache&) = delete;
  TraceCache& operator=(const TraceCache&) = delete;
  ~TraceCache();

  // Follows the vectorcall convention. Null, with Python's error set, if the call raises.
  PyRef call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords);
  // Likewise, but empty if the whole call is for CPython to run.
  std::optional<PyRef> try_call(PyObject* callee, std::span<PyObject* const> arguments,
                                PyObject* keywords);

  void clear();
  // Keeps the notes on fallbacks.
  void drop_traces();
  static void clear_all();

  [[nodiscard]] const CompileOptions& options() const { return options_; }
  [[nodiscard]] const Fallbacks& fallbacks() const { return fallbacks_; }
  [[nodiscard]] const Tally& tally() const { return table_->tally; }
  [[nodiscard]] const auto& recompiles() const { return table_->recompiles; }
  void for_each_trace(const std::function<void(const CompiledTrace&)>& visit) const {
    table_->for_each_trace(visit);
  }

 private:
  // How far a call has got.
  struct Progress {
    std::shared_ptr<CompiledTrace> trace;  // the last that ran; null if none matched
    RunResult result;
  };

  template <class Accepts, class Run>
  static Progress run_first_match(Tally& tally, Entry& entry, Accepts accepts, Run run_program);
  template <class Accepts, class Run>
  static Progress find_cause(Entry& entry, Accepts accepts, Run run_program, Change& cause);
  PyRef follow(TraceTable& table, Progress progress);
  static bool may_go_on(Progress& progress);
  Progress record_from(TraceTable& table, Entry& entry, Progress progress);
  bool may_record(TraceTable& table, Entry& entry, const tracer::Site& site);
  void note_limit(TraceTable& table, Entry& entry, const tracer::Site& site);
  tracer::RecordingOptions recording_options(TraceTable& table, Entry& entry) const;
  Progress finish_recording(tracer::Recorded recorded, TraceTable& table, Entry& entry,
                            std::shared_ptr<CompiledTrace> trace);
  void compile(CompiledTrace& trace);
  // False, with Python's error set, if logging it raised.
  bool note_fallback(const std::string& where, const std::string& reason);

  CompileOptions options_;
  std::shared_ptr<TraceTable> table_;
  Fallbacks fallbacks_;
};

// framejit.TraceError, made when the module is imported.
inline PyObject* trace_error = nullptr;

}  // namespace framejit::runtime
