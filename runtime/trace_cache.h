#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/program.h"
#include "tracer/recording.h"

namespace framejit::runtime {

inline constexpr int kTracesPerEntry = 32;
inline constexpr int kTracesPerExit = 8;
inline constexpr int kExitTracesPerCallable = 128;

struct CompileOptions {
  bool fuse = true;
  bool fullgraph = false;
  std::optional<bool> dynamic;
};

struct CompiledTrace;

// A place where traces start: the compiled call, or an exit of another trace.
struct Entry {
  std::vector<std::shared_ptr<CompiledTrace>> traces;
  tracer::ValueHistory history;
  int recordings = 0;
  int64_t arrivals = 0;
};

struct CompiledTrace {
  int number = 0;
  std::string origin;
  size_t argument_count = 0;  // with `keywords`, the shape of the call that a root trace serves
  PyRef keywords;
  tracer::Recording recording;
  Program program;
  std::weak_ptr<Entry> entry;
  std::map<partition::ExitId, std::shared_ptr<Entry>> exit_entries;
  std::map<const StopSite*, int64_t> stops;
  int64_t replays = 0;
};

// The traces of one compiled callable. The GIL protects it, but any call of Python code may change
// or clear it, so a running call shares ownership of what it uses.
class TraceCache {
 public:
  using Fallbacks = std::map<std::pair<std::string, std::string>, int64_t>;  // where, reason

  explicit TraceCache(const CompileOptions& options);
  TraceCache(const TraceCache&) = delete;
  TraceCache& operator=(const TraceCache&) = delete;
  ~TraceCache();

  // Follows the vectorcall convention. Null, with Python's error set, if the call raises.
  PyRef call(PyObject* callee, std::span<PyObject* const> arguments, PyObject* keywords);

  void clear();
  static void clear_all();

  [[nodiscard]] const CompileOptions& options() const { return options_; }
  [[nodiscard]] const Fallbacks& fallbacks() const { return fallbacks_; }
  void for_each_trace(const std::function<void(const CompiledTrace&)>& visit) const;

 private:
  struct Attempt {
    std::shared_ptr<CompiledTrace> trace;  // null if none matched
    RunResult result;
  };

  template <class Accepts>
  static Attempt run_first_match(Entry& entry, PyObject* first, std::span<PyObject* const> others,
                                 Accepts accepts);
  PyRef leave(Attempt attempt);
  bool retire_if_outdated(const Attempt& attempt);
  bool may_record(const Entry& entry, int limit, const std::string& where);
  tracer::RecordingOptions recording_options(Entry& entry) const;
  PyRef finish_recording(tracer::Recorded recorded, const std::shared_ptr<Entry>& entry,
                         std::shared_ptr<CompiledTrace> trace);
  void compile(CompiledTrace& trace);
  void note_fallback(const std::string& where, const std::string& reason);

  CompileOptions options_;
  std::shared_ptr<Entry> root_;
  int trace_count_ = 0;
  int exit_trace_count_ = 0;
  Fallbacks fallbacks_;
};

// framejit.TraceError, made when the module is imported.
inline PyObject* trace_error = nullptr;

}  // namespace framejit::runtime
