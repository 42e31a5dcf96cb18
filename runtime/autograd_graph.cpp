#include "runtime/autograd_graph.h"

#include <algorithm>

#include "codegen/host_target.h"
#include "ir/autodiff/plan.h"
#include "runtime/autograd_node.h"
#include "runtime/cuda/simulation.h"

namespace framejit::runtime {
namespace {

using ir::GraphValue;
using ir::autodiff::Plan;

const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

// A part that runs without autograd, and then gives its results their history.
class DifferentiatedPart {
 public:
  DifferentiatedPart(Plan::Part& part, const CompiledGraph::Options& options,
                     ir::SizeProgram& sizes)
      : forward_(part.forward.value(), options), written_inputs_(part.written_inputs) {
    const std::span inputs = part.recorded.inputs();
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (const auto* type = std::get_if<ir::TensorType>(&part.recorded.graph.inputs[index])) {
        requires_grad_.emplace_back(inputs[index], type->requires_grad);
      }
    }
    for (auto& [plan, origins] : part.regions) {
      auto region = std::make_shared<const CompiledRegion>(std::move(plan), options);
      for (const GraphValue value : region->plan().saved) {
        if (region->facts(value).type != nullptr &&
            std::ranges::count(inputs, origins[value]) != 0) {
          saved_inputs_.push_back(origins[value]);
        }
      }
      const GraphValue result = region->plan().primal.outputs.front();
      regions_.push_back(
          {region, origins, origins[result], RunType(*region->facts(result).type, sizes)});
    }
  }

  // An in-place call gives a tensor history that its type in the graph does not show.
  [[nodiscard]] bool can_run(const ValueTable& table) const {
    const auto is_as_planned = [&](const std::pair<GraphValue, bool>& input) {
      return table.tensor(input.first).requires_grad() == input.second;
    };
    return !needs_eager_nodes() && std::ranges::all_of(requires_grad_, is_as_planned) &&
           !may_write_what_it_saves(table);
  }

  void run(ValueTable& table, const int64_t* symbols, const int64_t* sizes,
           bool& is_committed) const {
    forward_.run(table, symbols, is_committed);
    for (const PlacedRegion& placed : regions_) {
      table.conform(placed.result, placed.result_type, sizes);
      // A composite operator may return a view of a temporary, which autograd would hold against
      // it.
      if (table.tensor(placed.result).is_view()) {
        table.set(placed.result, table.tensor(placed.result).detach());
      }
      attach_history(placed.region, placed.origins, table, symbols);
    }
  }

  [[nodiscard]] const CompiledGraph& forward() const { return forward_.graph(); }

  [[nodiscard]] std::string describe() const {
    std::string text = forward().describe();
    for (const PlacedRegion& placed : regions_) text += placed.region->describe();
    return text;
  }

 private:
  struct PlacedRegion {
    std::shared_ptr<const CompiledRegion> region;
    std::vector<GraphValue> origins;
    GraphValue result;
    RunType result_type;
  };

  [[nodiscard]] bool may_write_what_it_saves(const ValueTable& table) const {
    if (written_inputs_.empty()) return false;
    std::vector<const c10::StorageImpl*> written;
    written.reserve(written_inputs_.size());
    for (const GraphValue input : written_inputs_)
      written.push_back(storage_of(table.tensor(input)));
    std::ranges::sort(written);
    return std::ranges::any_of(saved_inputs_, [&](GraphValue input) {
      return std::ranges::binary_search(written, storage_of(table.tensor(input)));
    });
  }

  CompiledSubgraph forward_;
  std::vector<PlacedRegion> regions_;
  std::vector<std::pair<GraphValue, bool>> requires_grad_;  // of its tensor inputs
  std::vector<GraphValue> written_inputs_;
  std::vector<GraphValue> saved_inputs_;
};

class AutogradGraph final : public CompiledGraph {
 public:
  AutogradGraph(Plan plan, size_t input_count, const Options& options)
      : outputs_(std::move(plan.outputs)),
        input_count_(input_count),
        value_count_(plan.value_count) {
    for (Plan::Part& part : plan.parts) {
      Step& step = steps_.emplace_back(
          Step{CompiledSubgraph(part.recorded, part.forward ? Options{.fuse = false} : options),
               std::nullopt, std::move(part.dying), part.is_irreversible});
      if (part.forward) step.differentiated.emplace(part, options, sizes_);
    }
  }

  void run(GraphRun& run) const override {
    std::vector<int64_t> sizes(sizes_.slot_count());
    compute_sizes(sizes_, run.symbols, sizes.data());
    ValueTable table(value_count_);
    for (GraphValue input = 0; input < input_count_; ++input)
      table.borrow(input, run.inputs[input]);
    for (const Step& step : steps_) {
      // A write to what an earlier part made commits this part, but not the graph.
      bool ignored = false;
      bool& is_committed = step.is_irreversible ? run.is_committed : ignored;
      if (step.differentiated && step.differentiated->can_run(table)) {
        step.differentiated->run(table, run.symbols, sizes.data(), is_committed);
      } else {
        step.recorded.run(table, run.symbols, is_committed);
      }
      for (const GraphValue dead : step.dying) table.take(dead);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) run.outputs[i] = table.take(outputs_[i]);
  }

  [[nodiscard]] size_t kernel_count() const override {
    size_t count = 0;
    for (const Step& step : steps_) count += step.usual().kernel_count();
    return count;
  }

  [[nodiscard]] bool is_long_running() const override {
    return std::ranges::any_of(steps_,
                               [](const Step& step) { return step.usual().is_long_running(); });
  }

  [[nodiscard]] std::string describe() const override {
    std::string text;
    for (const Step& step : steps_) {
      text += step.differentiated ? step.differentiated->describe() : step.usual().describe();
    }
    return text;
  }

 private:
  struct Step {
    CompiledSubgraph recorded;
    std::optional<DifferentiatedPart> differentiated;
    std::vector<GraphValue> dying;
    bool is_irreversible;

    [[nodiscard]] const CompiledGraph& usual() const {
      return differentiated ? differentiated->forward() : recorded.graph();
    }
  };

  ir::SizeProgram sizes_;
  std::vector<Step> steps_;
  std::vector<GraphValue> outputs_;
  size_t input_count_;
  size_t value_count_;
};

}  // namespace

std::unique_ptr<CompiledGraph> compile_with_autodiff(const ir::Graph& graph,
                                                     const CompiledGraph::Options& options) {
  if (options.fuse && codegen::host_target().can_run_kernels) {
    const std::optional<ir::Graph> moved = cuda::moved_to_simulated_device(graph);
    if (std::optional<Plan> plan = ir::autodiff::plan_autodiff(moved ? *moved : graph)) {
      CompiledGraph::Options for_parts = options;
      for_parts.reduce_overhead = false;  // Saved tensors must not live in memory that is reused.
      return std::make_unique<AutogradGraph>(std::move(*plan), graph.inputs.size(), for_parts);
    }
  }
  ir::Graph recorded = graph;
  ir::autodiff::leave_to_autograd(recorded);
  return compile_graph(recorded, options);
}

}  // namespace framejit::runtime
