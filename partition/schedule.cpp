#include "partition/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "ir/decompose.h"
#include "ir/layout.h"
#include "partition/arena.h"

namespace framejit::partition {
namespace {

using ir::GraphValue;
using ir::NodeKind;

constexpr int64_t kShortLoop = 8;
constexpr int64_t kLargePass = 1 << 15;

// What a value must be when the graph runs.
enum class Need : uint8_t {
  kNothing,
  kElements,  // some tensor over the right memory
  kIdentity,  // the very tensor that eager makes, with its base and version counter
};

class Scheduler {
 public:
  Scheduler(const ir::Graph& graph, const ir::GraphValues& values, ir::PrimitiveGraph primitives,
            ir::Premises& premises)
      : graph_(graph),
        values_(values),
        premises_(premises),
        primitives_(std::move(primitives)),
        placement_(place_nodes(graph, values, primitives_)),
        tensor_of_(values.size()),
        needs_(values.size(), Need::kNothing),
        exists_(values.size(), false),
        last_use_(values.size()) {}

  Schedule run() && {
    std::vector<FusedItem> items = fuse(primitives_, graph_.inputs.size(), placement_, premises_);
    name_tensors();
    find_needs(items);
    std::fill_n(exists_.begin(), graph_.inputs.size(), true);
    for (BatchedItem& item : batch(std::move(items))) {
      if (auto* kernels = std::get_if<Batch>(&item)) {
        add_batch(std::move(*kernels));
      } else {
        add_node(primitives_.nodes[std::get<ir::NodeId>(item)]);
      }
    }
    for (const GraphValue output : graph_.outputs) schedule_.outputs.push_back(tensor_of_[output]);
    std::ranges::for_each(schedule_.outputs, [&](GraphValue output) { make_exist(output); });
    plan_releases();
    plan_arenas();
    find_preconditions();
    return std::move(schedule_);
  }

 private:
  void name_tensors() {
    std::iota(tensor_of_.begin(), tensor_of_.end(), 0);
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      GraphValue value = values_.first_result(index);
      for (const ir::Result& result : graph_.nodes[index].call.results) {
        if (result.alias && result.alias->is_same_tensor) {
          tensor_of_[value] = tensor_of_[graph_.nodes[index].operands[result.alias->operand]];
        }
        ++value;
      }
    }
  }

  [[nodiscard]] bool needs_autograd(uint32_t index) const {
    const ir::Call& call = graph_.nodes[index].call;
    const auto is_fresh = [](const ir::Result& result) {
      return !result.alias && result.type && !result.type->requires_grad;
    };
    return call.is_opaque || !call.writes.empty() || !std::ranges::all_of(call.results, is_fresh);
  }

  [[nodiscard]] bool is_view_dispatched(uint32_t index) const {
    return std::ranges::any_of(values_.results(index),
                               [&](GraphValue value) { return needs_[value] == Need::kIdentity; });
  }

  void need(GraphValue value, Need need) {
    const ir::ValueFacts& facts = values_[value];
    if (facts.is_reinterpreted || (facts.type != nullptr && facts.type->device != ir::Device{} &&
                                   !facts.type->device.is_cuda())) {
      need = Need::kIdentity;
    }
    needs_[tensor_of_[value]] = std::max(needs_[tensor_of_[value]], need);
  }

  void find_needs(const std::vector<FusedItem>& items) {
    for (const GraphValue output : graph_.outputs) need(output, Need::kIdentity);
    for (const FusedItem& item : items | std::views::reverse) {
      const auto* id = std::get_if<ir::NodeId>(&item);
      if (id == nullptr) continue;
      const ir::PrimitiveNode& node = primitives_.nodes[*id];
      if (node.kind == NodeKind::kCall ||
          (node.kind == NodeKind::kViewCall && is_view_dispatched(node.origin))) {
        if (graph_.nodes[node.origin].call.is_opaque) {
          for (const GraphValue result : values_.results(node.origin))
            need(result, Need::kIdentity);
        }
        for (const GraphValue operand : graph_.nodes[node.origin].operands) {
          // An operand that only lends its sizes, as in `view_as`, must exist too.
          placement_.is_exposed[values_[operand].root] = true;
          need(operand, needs_autograd(node.origin) ? Need::kIdentity : Need::kElements);
        }
      }
    }
  }

  // Tensors are made as late as possible.
  void make_exist(GraphValue value) {
    if (exists_[value]) return;
    const GraphValue root = values_[value].root;
    if (value == root) {
      append({Schedule::Allocate{value}}, {});
    } else {
      append({Schedule::Alias{value}}, {root});
    }
    exists_[value] = true;
    last_use_[value] = schedule_.steps.size() - 1;
  }

  void append(Schedule::Step step, const std::vector<GraphValue>& used) {
    for (const GraphValue value : used) make_exist(value);
    for (const GraphValue value : used) last_use_[value] = schedule_.steps.size();
    schedule_.steps.push_back(std::move(step));
  }

  [[nodiscard]] bool is_tensor_memory(BufferId buffer) const {
    return buffer < values_.size() && placement_.is_exposed[buffer];
  }

  [[nodiscard]] ir::Device device_of(BufferId buffer) const {
    if (buffer >= values_.size()) return primitives_.nodes[buffer - values_.size()].device;
    return values_[buffer].type != nullptr ? values_[buffer].type->device : ir::Device{};
  }

  std::vector<BatchedItem> batch(std::vector<FusedItem> items) const {
    for (FusedItem& item : items) {
      auto* kernel = std::get_if<FusedKernel>(&item);
      if (kernel == nullptr) continue;
      for (const auto& [buffer, offset] : kernel->arguments) {
        kernel->is_on_host.push_back(!device_of(buffer).is_cuda());
      }
    }
    std::set<BufferId> returned;
    for (const GraphValue output : graph_.outputs) returned.insert(values_[output].root);
    return batch_kernels(std::move(items), primitives_, [&](BufferId buffer) {
      const bool outlives_run = buffer < graph_.inputs.size() || returned.contains(buffer);
      return outlives_run ? 0 : byte_count(buffer).hint();
    });
  }

  void add_launch(Schedule::Step step) {
    std::vector<GraphValue> used = step.buffers();
    std::erase_if(used, [&](BufferId buffer) { return !is_tensor_memory(buffer); });
    append(std::move(step), used);
  }

  void add_batch(Batch batch) {
    const FusedKernel& first = batch.kernels.front();
    schedule_.scatters_in_any_order |=
        first.device.is_cuda() && first.plan.passes.front().has(StoreKind::kScatter);
    const bool commits = std::ranges::any_of(batch.kernels, &FusedKernel::writes_input);
    add_launch({std::move(batch), commits});
  }

  void add_node(const ir::PrimitiveNode& node) {
    const ir::Graph::Node& source = graph_.nodes[node.origin];
    if (node.kind == NodeKind::kVersionBump) {
      const GraphValue root = values_[values_.first_result(node.origin)].root;
      const bool is_input = values_.is_input_memory(root);
      if (is_input || needs_[root] == Need::kIdentity) {
        append({Schedule::BumpVersion{root}, is_input}, {root});
      }
    } else if (node.kind == NodeKind::kRoutine) {
      Schedule::RunRoutine step{node.origin, node.routine};
      for (const ir::View& view : node.operands)
        step.operands.push_back(
            {placement_.buffer_of(view.node, primitives_.nodes[view.node]), view});
      add_launch({std::move(step)});
    } else if (node.kind == NodeKind::kCall || is_view_dispatched(node.origin)) {
      std::vector<GraphValue> operands;
      operands.reserve(source.operands.size());
      for (const GraphValue operand : source.operands) operands.push_back(tensor_of_[operand]);
      append({Schedule::Dispatch{node.origin, operands, needs_autograd(node.origin)},
              values_.is_irreversible(source)},
             operands);
      for (const GraphValue value : values_.results(node.origin)) {
        exists_[value] = true;
        last_use_[value] = schedule_.steps.size() - 1;
      }
    }
  }

  void plan_releases() {
    for (const GraphValue output : schedule_.outputs) exists_[output] = false;
    for (GraphValue value = graph_.inputs.size(); value < values_.size(); ++value) {
      if (exists_[value]) schedule_.steps[last_use_[value]].released.push_back(value);
    }
  }

  [[nodiscard]] Size byte_count(BufferId buffer) const {
    if (buffer < values_.size()) {
      const ir::TensorType& type = *values_[buffer].type;
      return ir::span_of(type.sizes, type.strides) * byte_size(type.dtype);
    }
    const ir::PrimitiveNode& node = primitives_.nodes[buffer - values_.size()];
    return ir::span_of(node.sizes, node.strides) * byte_size(node.dtype);
  }

  void plan_arenas() {
    struct Requests {
      std::vector<ArenaRequest> list;
      std::map<BufferId, size_t> position_of;
    };
    std::map<ir::Device, Requests> by_device;
    for (size_t step = 0; step < schedule_.steps.size(); ++step) {
      for (const BufferId buffer : schedule_.steps[step].buffers()) {
        if (is_tensor_memory(buffer)) continue;
        auto& [requests, position_of] = by_device[device_of(buffer)];
        const auto [entry, is_new] = position_of.try_emplace(buffer, requests.size());
        if (is_new) requests.push_back({byte_count(buffer), step});
        requests[entry->second].last_step = step;
      }
    }
    for (const auto& [device, requests] : by_device) {
      const ArenaLayout layout = lay_out_arena(requests.list);
      Schedule::Arena& arena = schedule_.arenas[device];
      for (const auto& [buffer, position] : requests.position_of) {
        arena.buffers.push_back({buffer, layout.offsets[position]});
      }
      arena.bytes = layout.bytes;
    }
  }

  void find_preconditions() {
    std::set<GraphValue> written;
    for (const ir::Graph::Node& node : graph_.nodes) {
      for (const uint32_t position : node.call.writes) {
        const GraphValue value = node.operands[position];
        if (values_.is_input_memory(value)) written.insert(values_[value].root);
      }
    }
    schedule_.written_inputs.assign(written.begin(), written.end());
    schedule_.conditions = premises_.conditions();
    schedule_.number_ranges = primitives_.number_ranges;
    schedule_.leaves_memory_undefined =
        std::ranges::count(primitives_.nodes, NodeKind::kUndefined, &ir::PrimitiveNode::kind) > 0;
  }

  const ir::Graph& graph_;
  const ir::GraphValues& values_;
  ir::Premises& premises_;
  ir::PrimitiveGraph primitives_;
  Placement placement_;
  std::vector<GraphValue> tensor_of_;
  std::vector<Need> needs_;
  std::vector<bool> exists_;
  std::vector<size_t> last_use_;
  Schedule schedule_;
};

}  // namespace

std::vector<BufferId> Schedule::Step::buffers() const {
  std::vector<BufferId> used;
  for (const FusedKernel& kernel : kernels()) {
    for (const auto& [buffer, offset] : kernel.arguments) used.push_back(buffer);
  }
  if (const auto* routine = std::get_if<RunRoutine>(&action)) {
    for (const auto& [buffer, view] : routine->operands) used.push_back(buffer);
  }
  return used;
}

std::optional<Schedule> schedule_graph(const ir::Graph& graph, const ir::GraphValues& values,
                                       ir::Premises::Reach reach) {
  ir::Premises premises(graph.facts, reach);
  std::optional<ir::PrimitiveGraph> primitives = decompose(graph, values, premises);
  if (!primitives) return std::nullopt;
  return Scheduler(graph, values, std::move(*primitives), premises).run();
}

std::vector<ir::Condition> pins_for_short_loops(const Schedule& schedule) {
  ir::Assumptions pins;
  for (const Schedule::Step& step : schedule.steps) {
    for (const FusedKernel& kernel : step.kernels()) {
      if (kernel.symbols.empty()) continue;
      for (const LoopNest& pass : kernel.plan.passes) {
        if (kernel.in_graph(pass.iterations()).hint() < kLargePass) continue;
        const Size innermost = kernel.in_graph(pass.loops.back().size);
        if (innermost.hint() > kShortLoop) continue;
        for_each_symbol(innermost,
                        [&](const ir::Symbol& symbol) { pins.specialize(Size(symbol)); });
      }
    }
  }
  return pins.conditions();
}

std::vector<StepOutline> outline(const Schedule& schedule, const ir::Graph& graph) {
  std::vector<StepOutline> steps;
  steps.reserve(schedule.steps.size());
  for (const Schedule::Step& step : schedule.steps) {
    const auto* call = std::get_if<Schedule::Dispatch>(&step.action);
    StepOutline& added = steps.emplace_back(
        call != nullptr ? StepOutline::of_call(graph.nodes[call->node]) : StepOutline{});
    if (const auto* routine = std::get_if<Schedule::RunRoutine>(&step.action)) {
      added = StepOutline::of_call(graph.nodes[routine->node]);
      added.kernel_count = 1;
    }
    for (const FusedKernel& kernel : step.kernels()) {
      for (const uint32_t origin : kernel.origins) {
        if (added.kernel_count == 0) added.operators.push_back(graph.nodes[origin].call.name);
        added.sources.push_back(graph.nodes[origin].source);
      }
      ++added.kernel_count;
    }
  }
  return steps;
}

}  // namespace framejit::partition
