// The traces of one compiled callable, by where they start.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/changes.h"
#include "runtime/program.h"
#include "tracer/recording.h"

namespace framejit::runtime {

struct Entry;

struct CompiledTrace {
  int number = 0;
  std::string origin;
  Change cause;               // if an earlier trace did not fit
  size_t argument_count = 0;  // with `keywords`, the shape of the call that a root trace serves
  PyRef keywords;
  tracer::Recording recording;
  Program program;
  Entry* entry = nullptr;
  std::vector<Entry*> targets;             // by exit, once it has been taken
  std::vector<int64_t> stops;              // by stop site
  const StopSite* last_refusal = nullptr;  // the entry guard that failed last
  int64_t replays = 0;
  int64_t host_steps = 0;  // what it leaves to C++, other than graphs
};

// Keeps calls from paying for the guards of traces that mostly refuse them.
class Backoff {
 public:
  bool should_try() { return std::exchange(calls_to_skip_, std::max(calls_to_skip_ - 1, 0)) == 0; }

  void note_hit() {
    surplus_misses_ = std::max(surplus_misses_ - 1, 0);
    pause_ /= 2;
  }

  void note_miss() {
    if (surplus_misses_ < kPatience) {
      ++surplus_misses_;
    } else {
      calls_to_skip_ = pause_ = std::min((2 * pause_) + 1, kLongestPause);
    }
  }

  // For a call that was a hit, but would have been faster in CPython.
  void note_waste() {
    for (int count = 0; count < 3; ++count) note_miss();
  }

 private:
  static constexpr int kPatience = 32;
  static constexpr int kLongestPause = 1'000;

  int surplus_misses_ = 0;  // recent misses less hits
  int pause_ = 0;
  int calls_to_skip_ = 0;
};

// A loop without tensor work runs faster in CPython, which then keeps the rest of the call. So it
// is left to CPython if, last time, the operators after it did not make up for it.
struct IdleLoop {
  int64_t iterations = 0;
  int64_t operators_after = 0;

  [[nodiscard]] bool pays() const {
    return iterations <= kIterationsPerOperator * (operators_after + 1);
  }

  static constexpr int64_t kIterationsPerOperator = 50;
};

// A place where traces start: the compiled call, or an instruction with the calls that lead to it.
struct Entry {
  std::vector<std::shared_ptr<CompiledTrace>> traces;
  tracer::ValueHistory history;
  int recordings = 0;
  int64_t misses = 0;
  int aborted_recordings = 0;  // in a row; an error that ends the call leaves no trace
  int misses_before_next_recording = 0;
  IdleLoop idle_loop;
  int paths_here = 0;  // entries for the same instruction that are older
  Backoff backoff;     // once it may record no more
  std::pair<std::string, std::string> limit_note;  // where, and why
  Change pending_cause;                            // of its next trace, since one was dropped
};

// Who wants a callable compiled. What the hook chose has fewer recordings, and never warns.
enum class Requester : bool { kUser, kHook };

// What a callable's traces have done so far.
struct Tally {
  int64_t recordings = 0;
  int64_t replays = 0;
  int64_t operators = 0;  // recorded or replayed
  int64_t host_steps = 0;
  int64_t stops = 0;  // refusals too
};

// Entries live as long as the table, which a running call shares.
class TraceTable {
 public:
  explicit TraceTable(Requester requester) : requester(requester) {}

  Requester requester;
  std::string name;                                // of the callable, once it has been recorded
  std::vector<std::pair<int, Change>> recompiles;  // each with the number of the trace it led to
  Tally tally;
  Entry root;
  tracer::PlaceHistory places;
  int recordings = 0;
  bool has_warned = false;

  // The entry where a stop's frames go on, which every trace that stops there shares.
  Entry& target(CompiledTrace& trace, const RunResult& result);

  void for_each_trace(const std::function<void(const CompiledTrace&)>& visit) const;

 private:
  std::map<std::vector<uintptr_t>, Entry> inner_;
  std::map<std::pair<PyObject*, uint32_t>, int> paths_;  // by code and offset
};

// The value that most of an entry's traces refused the latest call for, and where it is used.
std::string describe_changing_value(const Entry& entry);

}  // namespace framejit::runtime
