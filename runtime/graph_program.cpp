#include "runtime/graph_program.h"

#include <algorithm>
#include <set>

#include "ir/layout.h"

namespace framejit::runtime::graph_program {
namespace {

using partition::Schedule;

// Above these a run takes long enough to be worth letting other threads in.
constexpr int64_t kLongKernelCost = 1 << 20;
constexpr int64_t kLongCallElements = 1 << 15;

class ProgramBuilder {
 public:
  ProgramBuilder(const ir::Graph& graph, const ir::GraphValues& values, const Schedule& schedule,
                 const CompiledGraph::Options& options)
      : graph_(graph),
        values_(values),
        schedule_(schedule),
        options_(options),
        slots_(values.size(), kNone) {}

  Program build() && {
    compile_kernels();
    find_addresses();
    for (const Schedule::Step& step : schedule_.steps) {
      Step& added = program_.steps.emplace_back(std::visit(
          [&](const auto& action) { return Step{prepare(action), step.commits}; }, step.action));
      for (const GraphValue value : step.released) {
        added.released_slots.push_back(slots_[value]);
        free_slots_.push_back(slots_[value]);
      }
    }
    program_.outputs = schedule_.outputs;
    for (const GraphValue output : schedule_.outputs)
      program_.output_slots.push_back(slots_[output]);
    program_.is_long_running |=
        kernel_cost_ >= kLongKernelCost || call_elements_ >= kLongCallElements;
    return std::move(program_);
  }

 private:
  void compile_kernels() {
    std::vector<const partition::Batch*> cpu_batches;
    std::vector<const partition::Batch*> cuda_batches;
    for (const Schedule::Step& step : schedule_.steps) {
      if (const auto* alias = std::get_if<Schedule::Alias>(&step.action)) {
        aliased_roots_.insert(values_[alias->value].root);
      } else if (const auto* batch = std::get_if<partition::Batch>(&step.action)) {
        const ir::Device device = batch->kernels.front().device;
        (device.is_cuda() ? cuda_batches : cpu_batches).push_back(batch);
        if (device.is_cuda()) program_.gpu_arenas.try_emplace(gpu_for(device));
      }
      for (const partition::BufferId buffer : step.buffers())
        addresses_.try_emplace(buffer, addresses_.size());
    }
    cpu_launches_ = prepare_cpu_launches(cpu_batches, addresses_, program_.sizes);
    cuda_launches_ =
        cuda::prepare_launches(cuda_batches, addresses_, program_.sizes, options_.reduce_overhead);
    program_.kernel_count = cpu_launches_.size() + cuda_launches_.size();
  }

  void find_addresses() {
    program_.address_count = addresses_.size();
    for (const auto& [device, planned] : schedule_.arenas) {
      Program::Arena& arena =
          device.is_cuda() ? program_.gpu_arenas[gpu_for(device)] : program_.arena;
      arena.bytes = {planned.bytes, program_.sizes};
      for (const auto& [buffer, offset] : planned.buffers) {
        arena.offsets.emplace_back(addresses_.at(buffer), RunSize(offset, program_.sizes));
      }
    }
    for (const auto& [buffer, address] : addresses_) {
      if (buffer >= graph_.inputs.size()) break;
      if (values_[buffer].type == nullptr) {
        program_.numbers.push_back({address, buffer});
      } else if (std::ranges::binary_search(schedule_.written_inputs, buffer)) {
        program_.written_inputs.push_back({address, buffer});
      } else {
        program_.read_inputs.push_back({address, buffer});
      }
    }
  }

  Binding binding_for(GraphValue value) {
    if (free_slots_.empty()) free_slots_.push_back(program_.slot_count++);
    Binding binding{.value = value, .slot = slots_[value] = free_slots_.back()};
    free_slots_.pop_back();
    if (addresses_.contains(value)) binding.address = addresses_.at(value);
    if (values_[value].type != nullptr) binding.type.emplace(*values_[value].type, program_.sizes);
    return binding;
  }

  Action prepare(const partition::Batch& batch) {
    for (const partition::FusedKernel& kernel : batch.kernels) kernel_cost_ += kernel.cost().hint();
    if (batch.kernels.front().device.is_cuda())
      return CudaLaunch{std::move(cuda_launches_[next_cuda_launch_++])};
    return Launch{std::move(cpu_launches_[next_cpu_launch_++])};
  }

  RoutineLaunch prepare(const Schedule::RunRoutine& step) {
    ++program_.kernel_count;
    for (const auto& [buffer, view] : step.operands)
      call_elements_ += ir::element_count(view.sizes).hint();
    return {{step, addresses_, program_.sizes}};
  }

  Allocate prepare(const Schedule::Allocate& step) {
    return {binding_for(step.value), gpu_for(values_[step.value].type->device)};
  }
  static BumpVersion prepare(const Schedule::BumpVersion& step) { return {step.value}; }

  Alias prepare(const Schedule::Alias& step) {
    return {binding_for(step.value),
            values_[step.value].root,
            {values_[step.value].offset, program_.sizes}};
  }

  Dispatch prepare(const Schedule::Dispatch& step) {
    const ir::Call& call = graph_.nodes[step.node].call;
    Dispatch dispatch{BoxedCall({call, step.operands}, graph_.inputs, program_.sizes),
                      step.needs_autograd};
    for (size_t i = 0; i < call.results.size(); ++i) {
      const GraphValue value = values_.first_result(step.node) + i;
      dispatch.results.push_back(
          {binding_for(value), addresses_.contains(value) || aliased_roots_.contains(value)});
      if (values_[value].root == value && values_[value].type != nullptr) {
        call_elements_ += ir::element_count(values_[value].type->sizes).hint();
      }
    }
    program_.is_long_running |= !call.name.starts_with("aten::");
    return dispatch;
  }

  const ir::Graph& graph_;
  const ir::GraphValues& values_;
  const Schedule& schedule_;
  const CompiledGraph::Options& options_;
  Program program_;
  std::vector<CpuLaunch> cpu_launches_;
  std::vector<cuda::Launch> cuda_launches_;
  size_t next_cpu_launch_ = 0;
  size_t next_cuda_launch_ = 0;
  AddressNumbers addresses_;
  std::set<GraphValue> aliased_roots_;
  std::vector<uint32_t> slots_;  // by value
  std::vector<uint32_t> free_slots_;
  int64_t kernel_cost_ = 0;
  int64_t call_elements_ = 0;
};

}  // namespace

Program build(const ir::Graph& graph, const ir::GraphValues& values, const Schedule& schedule,
              const CompiledGraph::Options& options) {
  return ProgramBuilder(graph, values, schedule, options).build();
}

}  // namespace framejit::runtime::graph_program
