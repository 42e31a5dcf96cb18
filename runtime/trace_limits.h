// How many traces a callable may have, and when another is worth recording.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/trace_table.h"

namespace framejit::runtime {

// An exit that is taken only once is not worth compiling for.
inline constexpr int64_t kHotExit = 2;

// Whether the entry may never record again, and why.
bool is_at_limit(const TraceTable& table, const Entry& entry);
std::string describe_limit(const Entry& entry);
void close_entry(Entry& entry);

// For a call that no trace of the entry took. Counts as one of the misses that it waits for.
bool is_recording_due(const TraceTable& table, Entry& entry);
// Spaces recordings out while errors keep ending them.
void note_recording(Entry& entry, bool is_complete);

// Drops a trace that a new recording will improve on: one that took a changing number or size for
// a constant, or that recorded what only the first call does, such as filling a cache.
bool retire_if_outdated(const std::shared_ptr<CompiledTrace>& trace, const RunResult& result);

}  // namespace framejit::runtime
