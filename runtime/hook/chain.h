#pragma once

#include "tracer/cpython/hook.h"

namespace framejit::runtime::hook {

// Our place among the interpreter's frame evaluators. An evaluator that is set after ours comes
// first, and expects to find ours where it left it.
class Chain {
 public:
  constexpr explicit Chain(FjEvaluator ours) : ours_(ours) {}

  void attach(PyInterpreterState* interpreter) { slot_ = fj_hook_slot(interpreter); }

  [[nodiscard]] bool is_first() const { return *slot_ == ours_; }
  [[nodiscard]] bool may_join() {
    const FjEvaluator first = *slot_;
    return first == next_ || first == nullptr || (!is_linked_ && !is_dynamos(first));
  }

  // Each does nothing if another evaluator is in the way.
  void join() {
    if (!may_join()) return;
    next_ = *slot_;
    *slot_ = ours_;
    is_linked_ = true;
  }
  void leave() {
    if (!is_first()) return;
    *slot_ = next_;
    is_linked_ = false;
  }

  [[nodiscard]] FjEvaluator next() const { return next_ != nullptr ? next_ : fj_run_frame; }

 private:
  // Dynamo comes and goes without looking at who came after it, so nothing may chain to it.
  bool is_dynamos(FjEvaluator evaluator);

  FjEvaluator ours_;
  FjEvaluator* slot_ = nullptr;
  FjEvaluator next_ = nullptr;
  FjEvaluator dynamos_ = nullptr;
  bool is_linked_ = false;
};

}  // namespace framejit::runtime::hook
