#include "runtime/verify/verified_graph.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "ir/graph_probes.h"
#include "runtime/boxed_call.h"
#include "runtime/replayed_graph.h"
#include "runtime/run_sizes.h"
#include "runtime/value_table.h"
#include "runtime/verify/comparison.h"
#include "runtime/verify/trial.h"

namespace framejit::runtime {
namespace {

using ir::GraphValue;
using Values = std::vector<c10::IValue>;

struct Finding {
  size_t node;
  std::string difference;
};

// Runs a graph's nodes one at a time through the dispatcher.
class Stepper {
 public:
  Stepper(const ir::Graph& graph, const ir::GraphValues& values, const GraphInput* inputs,
          const int64_t* symbols)
      : values_(values), table_(values.size(), {inputs, graph.inputs.size()}) {
    ir::SizeProgram program;
    for (const ir::Graph::Node& node : graph.nodes)
      calls_.emplace_back(node, graph.inputs, program);
    sizes_.resize(program.slot_count());
    compute_sizes(program, symbols, sizes_.data());
  }

  void run(size_t node) {
    BoxedCall::Stack stack;
    calls_[node].run(table_.values().data(), sizes_.data(), stack);
    table_.set_results(values_.first_result(node), stack);
  }

  // What rounding in its operands would make of a node's results. It must have no effects.
  [[nodiscard]] Values run_jittered(size_t node, const std::vector<GraphValue>& operands) const {
    std::vector<GraphInput> table = table_.values();
    std::map<GraphValue, at::Tensor> jittered;
    for (const GraphValue operand : operands) {
      if (values_[operand].type != nullptr)
        table[operand].tensor = &(jittered[operand] = jitter(tensor(operand)));
    }
    BoxedCall::Stack stack;
    calls_[node].run(table.data(), sizes_.data(), stack);
    return stack;
  }

  [[nodiscard]] const at::Tensor& tensor(GraphValue value) const { return table_.tensor(value); }

 private:
  const ir::GraphValues& values_;
  std::vector<BoxedCall> calls_;
  std::vector<int64_t> sizes_;
  ValueTable table_;
};

class VerifiedGraph final : public CompiledGraph {
 public:
  VerifiedGraph(const ir::Graph& graph, Options options, std::shared_ptr<const SourceLines> lines)
      : graph_(ir::with_defined_memory(graph)),
        values_(graph_),
        options_(std::move(options)),
        lines_(std::move(lines)),
        compiled_(compile_graph(graph_, options_)),
        eager_(make_replayed_graph(graph_)) {
    std::map<GraphValue, size_t> last_writers;
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const ir::Graph::Node& node = graph_.nodes[index];
      for (const uint32_t position : node.call.writes) {
        const GraphValue root = values_[node.operands[position]].root;
        last_writers[root] = index;
        if (values_.is_input_memory(root)) written_.insert(root);
      }
    }
    for (const GraphValue output : graph_.outputs) {
      const auto writer = last_writers.find(values_[output].root);
      makers_.push_back(writer != last_writers.end() ? writer->second : values_[output].node);
    }
    for (const GraphValue input : written_) makers_.push_back(last_writers[input]);
  }

  void run(GraphRun& run) const override {
    if (compiled_->kernel_count() == 0) {
      compiled_->run(run);
      return;
    }
    const TrialInputs inputs(graph_, written_, run.inputs);
    const Start start{inputs, RandomState(graph_), run.symbols};
    compiled_->run(run);

    const RandomState afterwards(graph_);
    const auto restore = c10::make_scope_exit([&] { afterwards.restore(); });
    const c10::NoGradGuard no_history;
    const std::optional<Finding> finding = check(results_of(run), start);
    if (!finding) return;
    const ir::Graph::Node& node = graph_.nodes[finding->node];
    const auto line = lines_->find(node.source);
    throw ShownError("framejit: verify: " + node.call.name +
                     (line != lines_->end() ? " at " + line->second : "") +
                     " differs from eager: " + finding->difference);
  }

  [[nodiscard]] size_t kernel_count() const override { return compiled_->kernel_count(); }
  [[nodiscard]] bool is_long_running() const override { return compiled_->is_long_running(); }
  [[nodiscard]] std::string describe() const override { return compiled_->describe(); }
  void list_steps(StepListing& listing) const override { compiled_->list_steps(listing); }

 private:
  // All that a run starts from.
  struct Start {
    const TrialInputs& inputs;
    RandomState random;
    const int64_t* symbols;
  };

  // The graph's outputs, and then the inputs that it wrote.
  [[nodiscard]] Values results_of(const GraphRun& run) const {
    Values results(run.outputs, run.outputs + graph_.outputs.size());
    for (const GraphValue input : written_) results.emplace_back(*run.inputs[input].tensor);
    return results;
  }

  // `outputs` must have room for all of the graph's.
  Values try_out(const CompiledGraph& graph, const Start& start, Values& outputs) const {
    const TrialInputs inputs(graph_, written_, start.inputs.data());
    start.random.restore();
    GraphRun run{inputs.data(), outputs.data(), start.symbols};
    graph.run(run);
    return results_of(run);
  }

  [[nodiscard]] std::optional<Finding> compare(const Values& ours, const Values& theirs) const {
    std::optional<Finding> first;
    for (size_t index = 0; index < ours.size(); ++index) {
      if (first && first->node <= makers_[index]) continue;
      if (auto difference = find_difference(ours[index], theirs[index]))
        first = {makers_[index], *std::move(difference)};
    }
    return first;
  }

  // Later operators can make much of a last bit, so a difference at the end proves nothing yet.
  // It is rounding if kernels that show every value give the same, and each of those is right.
  [[nodiscard]] std::optional<Finding> check(const Values& results, const Start& start) const {
    Values outputs(graph_.outputs.size());
    std::optional<Finding> finding = compare(results, try_out(*eager_, start, outputs));
    if (!finding) return std::nullopt;

    const ir::Graph probed = ir::with_probes(graph_);
    outputs.assign(probed.outputs.size(), {});
    const Values probed_results = try_out(*compile_graph(probed, options_), start, outputs);
    if (auto faulty = find_faulty_node(std::span(outputs).subspan(graph_.outputs.size()), start))
      return faulty;
    if (!compare(results, probed_results)) return std::nullopt;
    finding->difference +=
        ". It is right when each operator's result is stored, so the cause may lie in an earlier "
        "operator that is fused with it";
    return finding;
  }

  // Eager goes on from the kernels' values after each node, so that errors do not add up.
  [[nodiscard]] std::optional<Finding> find_faulty_node(std::span<const c10::IValue> probes,
                                                        const Start& start) const {
    const TrialInputs inputs(graph_, written_, start.inputs.data());
    start.random.restore();
    Stepper eager(graph_, values_, inputs.data(), start.symbols);
    auto probe = probes.begin();
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const ir::Graph::Node& node = graph_.nodes[index];
      std::vector<at::Tensor> operands;
      for (const GraphValue operand : node.operands) {
        if (values_[operand].type != nullptr) operands.push_back(eager.tensor(operand));
      }
      eager.run(index);
      for (const GraphValue value : ir::probed_values(graph_, values_, index)) {
        const at::Tensor& compiled = (probe++)->toTensor();
        auto difference = find_difference(compiled, eager.tensor(value), operands);
        // Where terms cancel, a result may be nothing but rounding.
        if (difference && values_[value].root == value && node.call.writes.empty() &&
            !node.call.is_random) {
          const Values jittered = eager.run_jittered(index, node.operands);
          difference = find_difference(compiled, eager.tensor(value), operands,
                                       jittered[value - values_.first_result(index)]);
        }
        if (difference) return Finding{index, *std::move(difference)};
        if (values_[value].root == value || !node.call.writes.empty())
          eager.tensor(value).copy_(compiled);
      }
    }
    return std::nullopt;
  }

  ir::Graph graph_;
  ir::GraphValues values_;
  Options options_;
  std::shared_ptr<const SourceLines> lines_;
  std::unique_ptr<CompiledGraph> compiled_;
  std::unique_ptr<CompiledGraph> eager_;
  std::set<GraphValue> written_;  // inputs
  std::vector<size_t> makers_;    // by result: the node that last gave it its elements
};

}  // namespace

std::unique_ptr<CompiledGraph> make_verified_graph(const ir::Graph& graph,
                                                   CompiledGraph::Options options) {
  std::shared_ptr<const SourceLines> lines = std::exchange(options.verified_lines, nullptr);
  if (!options.fuse) return compile_graph(graph, options);
  return std::make_unique<VerifiedGraph>(graph, std::move(options), std::move(lines));
}

}  // namespace framejit::runtime
