// The traces of one compiled callable, by where they start.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/program.h"
#include "tracer/recording.h"

namespace framejit::runtime {

struct Entry;

struct CompiledTrace {
  int number = 0;
  std::string origin;
  size_t argument_count = 0;  // with `keywords`, the shape of the call that a root trace serves
  PyRef keywords;
  tracer::Recording recording;
  Program program;
  Entry* entry = nullptr;
  std::vector<Entry*> targets;             // by exit, once it has been taken
  std::vector<int64_t> stops;              // by stop site
  const StopSite* last_refusal = nullptr;  // the entry guard that failed last
  int64_t replays = 0;
};

// A place where traces start: the compiled call, or an instruction with the calls that lead to it.
struct Entry {
  std::vector<std::shared_ptr<CompiledTrace>> traces;
  tracer::ValueHistory history;
  int recordings = 0;
  int64_t misses = 0;
  // Once it may record no more: its recent misses less its hits, and the calls that did not look.
  int surplus_misses = 0;
  uint32_t skipped = 0;
  std::pair<std::string, std::string> limit_note;  // where, and why
};

// Entries live as long as the table, which a running call shares.
class TraceTable {
 public:
  Entry root;
  tracer::PlaceHistory places;
  int recordings = 0;
  bool has_warned = false;

  // The entry where a stop's frames go on, which every trace that stops there shares.
  Entry& target(CompiledTrace& trace, const RunResult& result);

  void for_each_trace(const std::function<void(const CompiledTrace&)>& visit) const;

 private:
  std::map<std::vector<uintptr_t>, Entry> inner_;
};

// The value that most of an entry's traces refused the latest call for, and where it is used.
std::string describe_changing_value(const Entry& entry);

}  // namespace framejit::runtime
