#include "runtime/autograd_node.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

#include "guards/tensors.h"

namespace framejit::runtime {
namespace {

namespace autograd = torch::autograd;
using autograd::variable_list;
using ir::GraphValue;

// Older versions of torch hold nodes by shared_ptr, and newer ones by intrusive_ptr.
template <class Made, class... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Made>) {
    return c10::make_intrusive<Made>(std::forward<Arguments>(arguments)...);
  } else {
    return std::shared_ptr<Made>(new Made(std::forward<Arguments>(arguments)...),
                                 [](Made* node) { deleteNode(node); });
  }
}

template <class Pointer>
void announce(const Pointer& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

bool is_plain(const at::Tensor& tensor) {
  return !tensor.defined() || guards::describe(tensor).has_value();
}

// Its edges are the inputs of the region's primal.
class RegionNode final : public autograd::Node {
 public:
  RegionNode(std::shared_ptr<const CompiledRegion> region, autograd::edge_list edges,
             const int64_t* symbols)
      : Node(std::move(edges)),
        region_(std::move(region)),
        symbols_(symbols, symbols + region_->symbol_count()),
        saved_(region_->plan().saved.size()) {}

  // Makes this the node of a value of the primal.
  void adopt(GraphValue value, const at::Tensor& tensor) {
    seeds_.push_back(value);
    autograd::impl::set_gradient_edge(tensor, {getptr(), add_input_metadata(tensor)});
  }

  void save(size_t index, GraphInput input, bool is_own_result) {
    if (facts_of_saved(index).type == nullptr) {
      saved_[index].number = input;
    } else if (region_->plan().is_viewed[region_->plan().saved[index]]) {
      // Unlike the tensor itself, a view keeps its memory when `.data` is assigned.
      const c10::AutoGradMode keeps_history(true);
      saved_[index].tensor = autograd::SavedVariable(input.tensor->alias(), false);
    } else {
      saved_[index].tensor = autograd::SavedVariable(*input.tensor, is_own_result);
    }
  }

  [[nodiscard]] std::string name() const override { return "FusedBackward"; }

  void will_release_variables() override { is_last_pass_ = true; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    release_unless_partial();
  }

 private:
  struct Saved {
    autograd::SavedVariable tensor;
    GraphInput number{};
  };

  variable_list apply(variable_list&& incoming) override {
    const ir::autodiff::BackwardRequest request = request_for(incoming);
    is_partial_ = false;
    for (size_t input = 0; input < num_outputs(); ++input) {
      if (next_edge(input).is_valid() && !request.is_wanted[input]) is_partial_ = true;
    }
    if (request.seeds.empty()) return variable_list(num_outputs());
    // Batched, sparse and dual gradients, and modes that watch operators, need the dispatcher.
    const bool may_fuse = !request.builds_graph && guards::dispatcher_is_plain() &&
                          std::ranges::all_of(incoming, is_plain);
    const std::shared_ptr<const CompiledBackward> backward = region_->backward(request, may_fuse);

    ValueTable table(backward->value_count());
    GraphValue seed = region_->first_seed();
    for (at::Tensor& gradient : incoming) {
      if (gradient.defined()) table.set(seed++, std::move(gradient));
    }
    unpack(*backward, request.builds_graph, table);
    if (request.builds_graph) give_history_to_intermediates(*backward, table);
    // The forward pass was not under autocast, and its dtypes are the backward graph's.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return backward->run(table, symbols_.data());
  }

  [[nodiscard]] const ir::ValueFacts& facts_of_saved(size_t index) const {
    return region_->facts(region_->plan().saved[index]);
  }

  [[nodiscard]] ir::autodiff::BackwardRequest request_for(const variable_list& incoming) const {
    ir::autodiff::BackwardRequest request{.builds_graph = c10::GradMode::is_enabled()};
    for (size_t index = 0; index < incoming.size(); ++index) {
      if (incoming[index].defined()) request.seeds.push_back(seeds_[index]);
    }
    request.is_wanted.reserve(num_outputs());
    for (size_t input = 0; input < num_outputs(); ++input) {
      request.is_wanted.push_back(task_should_compute_output(input));
    }
    return request;
  }

  // In the last pass the table becomes the only holder, so that it can free tensors as it goes.
  void unpack(const CompiledBackward& backward, bool needs_all, ValueTable& table) {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(!is_released_ || !region_->plan().eager_saves, autograd::ERR_BACKWARD_TWICE);
    for (size_t index = 0; index < saved_.size(); ++index) {
      const GraphValue value = region_->plan().saved[index];
      if (facts_of_saved(index).type == nullptr) {
        table.borrow(value, saved_[index].number);
      } else if (needs_all || backward.reads(value)) {
        table.set(value, saved_[index].tensor.unpack(getptr()));
      }
    }
    if (is_last_pass_) release_unless_partial();
  }

  // Eager frees only the nodes that a pass ran, so another pass may ask for the other inputs.
  void release_unless_partial() {
    if (is_partial_) return;
    for (Saved& each : saved_) each.tensor.reset_data();
    is_released_ = true;
  }

  // To be differentiated again, the gradients must depend on the inputs through the saved
  // intermediates too. So those become the results of a second node for the same region.
  void give_history_to_intermediates(const CompiledBackward& backward, ValueTable& table) const {
    const ir::autodiff::Region& plan = region_->plan();
    std::vector<GraphValue> intermediates;
    for (const GraphValue value : plan.saved) {
      const ir::ValueFacts& facts = region_->facts(value);
      if (facts.node >= 0 && !plan.is_viewed[value] && facts.type->requires_grad &&
          value != plan.primal.outputs.front() && backward.reads(value)) {
        intermediates.push_back(value);
      }
    }
    if (intermediates.empty()) return;

    const std::vector<bool> is_source = ir::find_sources(plan.primal, intermediates);
    autograd::edge_list edges = next_edges();
    for (size_t input = 0; input < edges.size(); ++input) {
      if (!is_source[input]) edges[input] = {};
    }
    const auto twin = make_node<RegionNode>(region_, std::move(edges), symbols_.data());
    for (size_t index = 0; index < saved_.size(); ++index) {
      twin->save(index, table[plan.saved[index]], false);
    }
    for (const GraphValue value : intermediates) {
      table.set(value, table.tensor(value).detach());
      twin->adopt(value, table.tensor(value));
    }
    announce(twin);
  }

  std::shared_ptr<const CompiledRegion> region_;
  std::vector<int64_t> symbols_;
  std::vector<Saved> saved_;
  c10::SmallVector<GraphValue, 1> seeds_;  // for each incoming gradient
  std::atomic<bool> is_last_pass_ = false;
  std::atomic<bool> is_partial_ = false;  // the latest pass
  bool is_released_ = false;
};

}  // namespace

void attach_history(const std::shared_ptr<const CompiledRegion>& region,
                    std::span<const GraphValue> origins, const ValueTable& table,
                    const int64_t* symbols) {
  const ir::autodiff::Region& plan = region->plan();
  autograd::edge_list edges(plan.primal.inputs.size());
  for (GraphValue input = 0; input < edges.size(); ++input) {
    const ir::TensorType* type = region->facts(input).type;
    if (type == nullptr || !type->requires_grad) continue;
    edges[input] = autograd::impl::gradient_edge(table.tensor(origins[input]));
  }
  const auto node = make_node<RegionNode>(region, std::move(edges), symbols);
  const GraphValue result = plan.primal.outputs.front();
  node->adopt(result, table.tensor(origins[result]));
  for (size_t index = 0; index < plan.saved.size(); ++index) {
    node->save(index, table[origins[plan.saved[index]]], plan.saved[index] == result);
  }
  announce(node);
}

bool needs_eager_nodes() { return autograd::AnomalyMode::is_enabled(); }

}  // namespace framejit::runtime
