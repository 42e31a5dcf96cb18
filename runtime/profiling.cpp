#include "runtime/profiling.h"

#include <ATen/record_function.h>

namespace framejit::runtime {

bool is_profiled() {
  return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
}

ProfiledStep::ProfiledStep(const partition::StepOutline& step) {
  if (step.kernel_count == 0) return;
  record_ = std::make_unique<at::RecordFunction>(at::RecordScope::FUNCTION);
  if (record_->isActive()) record_->before(step.kernel_name(), c10::ArrayRef<const c10::IValue>());
}

ProfiledStep::~ProfiledStep() = default;

}  // namespace framejit::runtime
