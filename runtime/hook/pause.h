// Keeps the process-wide hook away from the frames that this thread runs for a while.
#pragma once

namespace framejit::runtime::hook {

struct PauseState {
  int depth = 0;
  bool has_met_fence = false;
};

inline constinit thread_local PauseState pauses;

class Pause {
 public:
  Pause() { ++pauses.depth; }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() { --pauses.depth; }
};

// The hook does not compile the callers either, since their traces would take these frames in.
class Fence : Pause {
 public:
  Fence() { pauses.has_met_fence = true; }
};

template <class Body>
auto paused(Body body) {
  const Pause pause;
  return body();
}

}  // namespace framejit::runtime::hook
