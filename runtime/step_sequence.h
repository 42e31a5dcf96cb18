#pragma once

#include <algorithm>
#include <vector>

#include "runtime/value_table.h"

namespace framejit::runtime {

// A graph that runs as steps over one table of its values. `Work` is what a step does, and its
// `graph()` is the one that usually does that.
template <class Work>
class StepSequence : public CompiledGraph {
 public:
  [[nodiscard]] size_t kernel_count() const final {
    size_t count = 0;
    for (const Step& step : steps_) count += step.work.graph().kernel_count();
    return count;
  }

  [[nodiscard]] bool is_long_running() const final {
    return std::ranges::any_of(
        steps_, [](const Step& step) { return step.work.graph().is_long_running(); });
  }

 protected:
  struct Step {
    Work work;
    std::vector<ir::GraphValue> dying;  // what no later step needs
    bool is_irreversible;               // for the graph as a whole
  };

  StepSequence(size_t input_count, size_t value_count, std::vector<ir::GraphValue> outputs)
      : outputs_(std::move(outputs)), input_count_(input_count), value_count_(value_count) {}

  void add_step(Step step) { steps_.push_back(std::move(step)); }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

  // Calls `run_step(work, table, is_committed)` for each step.
  template <class RunStep>
  void run_steps(GraphRun& run, const RunStep& run_step) const {
    ValueTable table(value_count_);
    for (ir::GraphValue input = 0; input < input_count_; ++input)
      table.borrow(input, run.inputs[input]);
    for (const Step& step : steps_) {
      // A write to what an earlier step made commits this step, but not the graph.
      bool ignored = false;
      run_step(step.work, table, step.is_irreversible ? run.is_committed : ignored);
      for (const ir::GraphValue dead : step.dying) table.take(dead);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) run.outputs[i] = table.take(outputs_[i]);
  }

 private:
  std::vector<Step> steps_;
  std::vector<ir::GraphValue> outputs_;
  size_t input_count_;
  size_t value_count_;
};

}  // namespace framejit::runtime
