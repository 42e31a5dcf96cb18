#pragma once

#include <memory>

#include "partition/outline.h"

namespace at {
struct RecordFunction;
}

namespace framejit::runtime {

// Whether `torch.profiler`, or any other observer of operators, is watching this thread.
bool is_profiled();

// Shows a launch to the observers, as an operator that lasts as long as this does.
class ProfiledStep {
 public:
  explicit ProfiledStep(const partition::StepOutline& step);
  ProfiledStep(const ProfiledStep&) = delete;
  ProfiledStep& operator=(const ProfiledStep&) = delete;
  ~ProfiledStep();

 private:
  std::unique_ptr<at::RecordFunction> record_;  // null if the step is no launch
};

}  // namespace framejit::runtime
