#include "runtime/autograd_graph.h"

#include <algorithm>

#include "codegen/host_target.h"
#include "ir/autodiff/calls.h"
#include "ir/autodiff/plan.h"
#include "runtime/autograd_node.h"
#include "runtime/cuda/simulation.h"
#include "runtime/step_sequence.h"
#include "runtime/tensor_layout.h"

namespace framejit::runtime {
namespace {

using ir::GraphValue;
using ir::autodiff::Plan;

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

  void list_backward_steps(StepListing& listing) const {
    for (const PlacedRegion& placed : regions_) placed.region->list_steps(listing);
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

struct CompiledPart {
  CompiledSubgraph recorded;
  std::optional<DifferentiatedPart> differentiated;

  [[nodiscard]] const CompiledGraph& graph() const {
    return differentiated ? differentiated->forward() : recorded.graph();
  }
};

class AutogradGraph final : public StepSequence<CompiledPart> {
 public:
  AutogradGraph(Plan plan, size_t input_count, const Options& options)
      : StepSequence(input_count, plan.value_count, std::move(plan.outputs)) {
    for (Plan::Part& part : plan.parts) {
      CompiledPart compiled{{part.recorded, part.forward ? Options{.fuse = false} : options}};
      if (part.forward) compiled.differentiated.emplace(part, options, sizes_);
      add_step({std::move(compiled), std::move(part.dying), part.is_irreversible});
    }
  }

  void run(GraphRun& run) const override {
    std::vector<int64_t> sizes(sizes_.slot_count());
    compute_sizes(sizes_, run.symbols, sizes.data());
    run_steps(run, [&](const CompiledPart& part, ValueTable& table, bool& is_committed) {
      if (part.differentiated && part.differentiated->can_run(table)) {
        part.differentiated->run(table, run.symbols, sizes.data(), is_committed);
      } else {
        part.recorded.run(table, run.symbols, is_committed);
      }
    });
  }

  [[nodiscard]] std::string describe() const override {
    std::string text;
    for (const Step& step : steps()) {
      const CompiledPart& part = step.work;
      text += part.differentiated ? part.differentiated->describe() : part.graph().describe();
    }
    return text;
  }

  void list_steps(StepListing& listing) const override {
    for (const Step& step : steps()) {
      step.work.graph().list_steps(listing);
      if (step.work.differentiated) step.work.differentiated->list_backward_steps(listing);
    }
  }

 private:
  ir::SizeProgram sizes_;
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
