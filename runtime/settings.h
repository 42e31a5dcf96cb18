// The process's counters and test switches. The GIL protects them.
#pragma once

#include <cstdint>
#include <optional>

namespace framejit::runtime {

struct Counters {
  int64_t calls = 0;
  int64_t replays = 0;
  int64_t recordings = 0;
  int64_t side_exits = 0;
  int64_t fallbacks = 0;
  int64_t residual_calls = 0;
  int64_t recorded_ops = 0;
  int64_t missed_ops = 0;
  int64_t graphs = 0;
  int64_t kernels = 0;
};

struct TestMode {
  bool is_strict = false;
  bool counts_guards = false;
  bool splits_everywhere = false;
  bool is_exit_armed = false;
  int64_t jump_after = 0;
  int64_t guards_until_exit = 0;
  std::optional<int64_t> hook_after;
};

inline Counters counters;
inline TestMode test_mode;

}  // namespace framejit::runtime
