#include "runtime/trace_limits.h"

#include <algorithm>

#include "guards/tensors.h"
#include "ir/layout.h"
#include "runtime/settings.h"

namespace framejit::runtime {
namespace {

constexpr int kTracesPerEntry = 32;
constexpr int kTracesPerCallable = 512;
// Recursion reaches one instruction by any number of call paths.
constexpr int kPathsPerInstruction = 24;
constexpr int kMostDoublings = 10;
// What nobody asked to compile has to earn its further recordings.
constexpr int64_t kRecordingsOnCredit = 4;
constexpr int64_t kReplaysPerRecording = 8;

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

}  // namespace

bool is_at_limit(const TraceTable& table, const Entry& entry) {
  const bool is_table_full =
      table.recordings >= kTracesPerCallable || entry.paths_here >= kPathsPerInstruction;
  return entry.recordings >= kTracesPerEntry ||
         (is_table_full && &entry != &table.root && test_mode.jump_after == 0);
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

void close_entry(Entry& entry) { entry.recordings = kTracesPerEntry; }

bool is_recording_due(const TraceTable& table, Entry& entry) {
  if (entry.misses_before_next_recording > 0) {
    --entry.misses_before_next_recording;
    return false;
  }
  const Tally& tally = table.tally;
  return table.requester == Requester::kUser ||
         tally.recordings < kRecordingsOnCredit + (tally.replays / kReplaysPerRecording);
}

void note_recording(Entry& entry, bool is_complete) {
  entry.aborted_recordings = is_complete ? 0 : entry.aborted_recordings + 1;
  if (entry.aborted_recordings <= tracer::kCrowdedEntry) return;
  entry.misses_before_next_recording =
      1 << std::min(entry.aborted_recordings - tracer::kCrowdedEntry, kMostDoublings);
}

bool retire_if_outdated(const std::shared_ptr<CompiledTrace>& trace, const RunResult& result) {
  if (test_mode.is_exit_armed || trace->entry->recordings >= kTracesPerEntry) return false;
  const bool served_only_first_call =
      trace->number == 0 && trace->replays == kHotExit &&
      trace->stops[trace->program.index_of(*result.stop)] == kHotExit;
  if (!learn_from_failure(*trace, result) && !served_only_first_call) return false;
  std::erase(trace->entry->traces, trace);
  return true;
}

}  // namespace framejit::runtime
