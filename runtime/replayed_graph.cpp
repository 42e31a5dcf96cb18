#include "runtime/replayed_graph.h"

#include "ir/graph_values.h"
#include "ir/layout.h"
#include "runtime/boxed_call.h"
#include "runtime/run_sizes.h"
#include "runtime/value_table.h"

namespace framejit::runtime {
namespace {

constexpr int64_t kLongRunningElements = 1 << 15;

class ReplayedGraph final : public CompiledGraph {
 public:
  explicit ReplayedGraph(const ir::Graph& graph)
      : input_count_(graph.inputs.size()), outputs_(graph.outputs) {
    const ir::GraphValues values(graph);
    value_count_ = values.size();
    std::vector<int> last_use(values.size());
    int64_t elements = 0;
    for (ir::GraphValue value = 0; value < values.size(); ++value) {
      last_use[value] = values[value].node;
      if (values[value].type != nullptr)
        elements += ir::element_count(values[value].type->sizes).hint();
    }
    is_long_running_ = elements >= kLongRunningElements;
    for (const ir::Graph::Node& node : graph.nodes) {
      for (const ir::GraphValue operand : node.operands) {
        last_use[operand] = static_cast<int>(steps_.size());
      }
      steps_.push_back({BoxedCall(node, graph.inputs, sizes_), values.first_result(steps_.size()),
                        values.is_irreversible(node)});
      is_long_running_ |= !node.call.name.starts_with("aten::");
      outline_.push_back(partition::StepOutline::of_call(node));
    }
    for (const ir::GraphValue output : outputs_) last_use[output] = -1;
    for (ir::GraphValue value = input_count_; value < values.size(); ++value) {
      if (last_use[value] >= 0) steps_[last_use[value]].dying.push_back(value);
    }
  }

  void run(GraphRun& run) const override {
    ValueTable table(value_count_, {run.inputs, input_count_});
    std::vector<int64_t> sizes(sizes_.slot_count());
    compute_sizes(sizes_, run.symbols, sizes.data());
    BoxedCall::Stack stack;
    for (const Step& step : steps_) {
      run.is_committed |= step.is_irreversible;
      step.call.run(table.values().data(), sizes.data(), stack);
      table.set_results(step.first_result, stack);
      for (const ir::GraphValue dead : step.dying) table.take(dead);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) run.outputs[i] = table.take(outputs_[i]);
  }

  [[nodiscard]] size_t kernel_count() const override { return 0; }
  [[nodiscard]] bool is_long_running() const override { return is_long_running_; }
  [[nodiscard]] std::string describe() const override { return partition::describe(outline_); }
  void list_steps(StepListing& listing) const override {
    for (const partition::StepOutline& step : outline_) listing.add(step);
  }

 private:
  struct Step {
    BoxedCall call;
    ir::GraphValue first_result;
    bool is_irreversible;
    std::vector<ir::GraphValue> dying;
  };

  size_t input_count_;
  size_t value_count_ = 0;
  ir::SizeProgram sizes_;
  std::vector<Step> steps_;
  std::vector<ir::GraphValue> outputs_;
  bool is_long_running_ = false;
  std::vector<partition::StepOutline> outline_;
};

}  // namespace

std::unique_ptr<CompiledGraph> make_replayed_graph(const ir::Graph& graph) {
  return std::make_unique<ReplayedGraph>(graph);
}

}  // namespace framejit::runtime
