#include "runtime/trace_table.h"

#include <algorithm>

namespace framejit::runtime {

Entry& TraceTable::target(CompiledTrace& trace, const RunResult& result) {
  Entry*& target = trace.targets[result.stop->exit];
  if (target != nullptr) return *target;
  // A code object's address is safe here: any trace of the entry keeps the object alive.
  std::vector<uintptr_t> key = {static_cast<uintptr_t>(result.resume)};
  const auto is_filled = [](const Slot& slot) {
    return static_cast<uintptr_t>(slot.index >= 0 || slot.constant != nullptr);
  };
  for (const auto& frame : trace.program.exits[result.stop->exit].snapshot.frames) {
    key.insert(key.end(), {reinterpret_cast<uintptr_t>(frame.code.constant), frame.offset,
                           static_cast<uintptr_t>(frame.continuation), frame.slots.size(),
                           is_filled(frame.generator), is_filled(frame.handled)});
  }
  const auto [entry, is_new] = inner_.try_emplace(std::move(key));
  target = &entry->second;
  const tracer::Site& site = trace.recording.sites[result.stop->instruction];
  if (is_new) target->paths_here = paths_[{site.code, site.offset}]++;
  return *target;
}

void TraceTable::for_each_trace(const std::function<void(const CompiledTrace&)>& visit) const {
  for (const auto& trace : root.traces) visit(*trace);
  for (const auto& [key, entry] : inner_) {
    for (const auto& trace : entry.traces) visit(*trace);
  }
}

std::string describe_changing_value(const Entry& entry) {
  std::map<std::string, int> votes;
  for (const auto& trace : entry.traces) {
    if (trace->last_refusal == nullptr) continue;
    const tracer::Recording& recording = trace->recording;
    const ir::ValueId guard = trace->last_refusal->instruction;
    ++votes["`" + guards::describe_subject(recording.trace, guard, recording.names) + "` at " +
            tracer::describe(recording.sites[guard])];
  }
  if (votes.empty()) return "the way in which arguments are passed";
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

}  // namespace framejit::runtime
