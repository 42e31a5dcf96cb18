#include "runtime/journey.h"

#include "runtime/settings.h"

namespace framejit::runtime {
namespace {

constexpr int64_t kMostIdleIterations = 200'000;
// Leaving a trace costs about as much as compiling this many operators saves.
constexpr int64_t kOperatorsPerExit = 8;

}  // namespace

bool Journey::arrive(const StopSite& stop, Entry& entry) {
  ++stops_;
  operators_ += stop.operators_before;
  if (stop.operators_before > 0) idle_iterations_ = 0;
  if (stop.kind != Stop::kJump || test_mode.jump_after != 0) return true;
  if (++idle_iterations_ > longest_.iterations) {
    longest_ = {idle_iterations_, operators_};
    longest_entry_ = &entry;
  }
  if (idle_iterations_ > kMostIdleIterations) entry.idle_loop = {idle_iterations_};
  return entry.idle_loop.pays();
}

void Journey::finish(const Program& last) {
  if (longest_entry_ == nullptr) return;
  longest_entry_->idle_loop = {longest_.iterations,
                               operators_ + last.operator_count - longest_.operators_after};
}

bool Journey::has_paid() const { return operators_ >= kOperatorsPerExit * stops_; }

}  // namespace framejit::runtime
