#include "runtime/fused_graph.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "ir/layout.h"
#include "runtime/boxed_call.h"
#include "runtime/cpu_device.h"
#include "runtime/cuda/device_scope.h"
#include "runtime/cuda/launch.h"
#include "runtime/preconditions.h"
#include "runtime/profiling.h"
#include "runtime/replayed_graph.h"
#include "runtime/routines/launch.h"
#include "runtime/workspace.h"

namespace framejit::runtime {
namespace {

using ir::GraphValue;
using partition::Schedule;

// Above these a run takes long enough to be worth letting other threads in.
constexpr int64_t kLongKernelCost = 1 << 20;
constexpr int64_t kLongCallElements = 1 << 15;

constexpr uint32_t kNone = UINT32_MAX;

// The state of one run. A slot holds a tensor that the run made, and an address the memory that a
// kernel sees.
struct Frame {
  const int64_t* sizes;
  void** addresses;
  GraphInput* values;  // by graph value
  c10::IValue* slots;
  BoxedCall::Stack stack;
  cuda::LaunchQueue queue;
};

// Where a tensor goes when it comes to exist.
struct Binding {
  GraphValue value = 0;
  uint32_t slot = 0;
  uint32_t address = kNone;
  std::optional<RunType> type;

  void bind(Frame& frame, c10::IValue tensor) const {
    frame.slots[slot] = std::move(tensor);
    if (!type) return;
    frame.values[value].tensor = &frame.slots[slot].toTensor();
    if (address != kNone) frame.addresses[address] = frame.values[value].tensor->mutable_data_ptr();
  }
};

struct Launch {
  CpuLaunch launch;

  void operator()(Frame& frame) const {
    if (!launch.run(frame.addresses, frame.sizes)) {
      throw std::runtime_error("framejit: an index is out of range, or a divisor is zero");
    }
  }
};

struct RoutineLaunch {
  routines::Launch launch;

  void operator()(Frame& frame) const { launch.run(frame.addresses, frame.sizes); }
};

struct CudaLaunch {
  cuda::Launch launch;

  void operator()(Frame& frame) const { launch.run(frame.addresses, frame.sizes, frame.queue); }
};

struct Allocate {
  Binding result;
  const cuda::Gpu* gpu;  // null for the CPU

  void operator()(Frame& frame) const {
    result.bind(frame, gpu != nullptr ? cuda::DeviceScope(*gpu).allocate(*result.type, frame.sizes)
                                      : allocate_on_cpu(*result.type, frame.sizes));
  }
};

struct Alias {
  Binding result;
  GraphValue root;
  RunSize offset;

  void operator()(Frame& frame) const {
    const at::Tensor& base = *frame.values[root].tensor;
    auto view = at::detail::make_tensor<c10::TensorImpl>(
        c10::TensorImpl::VIEW, c10::Storage(base.storage()), base.key_set(), base.dtype());
    const Geometry geometry(*result.type, frame.sizes);
    view.unsafeGetTensorImpl()->set_sizes_and_strides(
        geometry.sizes, geometry.strides, base.storage_offset() + offset.in(frame.sizes));
    result.bind(frame, std::move(view));
  }
};

bool has_strides(const at::Tensor& tensor, const Geometry& geometry) {
  const c10::IntArrayRef strides = tensor.strides();
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (geometry.sizes[dim] > 1 && strides[dim] != geometry.strides[dim])
      return tensor.numel() == 0;
  }
  return true;
}

// A backend flag may have changed the layout that an operator gives since it was recorded.
void restore_recorded_layout(c10::IValue& result, const RunType& type, const int64_t* sizes) {
  const Geometry geometry(type, sizes);
  const at::Tensor& tensor = result.toTensor();
  TORCH_CHECK(tensor.defined() && tensor.sizes() == geometry.sizes &&
                  tensor.scalar_type() == static_cast<c10::ScalarType>(type.dtype) &&
                  tensor.device() == cuda::torch_device(type.device),
              "framejit: an operator's result has another type than when it was recorded");
  if (has_strides(tensor, geometry)) return;
  const c10::AutoGradMode keep_history(tensor.requires_grad());
  result = tensor.new_empty_strided(geometry.sizes, geometry.strides).copy_(tensor);
}

struct Dispatch {
  struct Result {
    Binding binding;
    bool is_layout_relied_on;
  };

  BoxedCall call;
  bool needs_autograd;
  std::vector<Result> results;

  void operator()(Frame& frame) const {
    frame.queue.flush();
    if (needs_autograd) {
      call.run(frame.values, frame.sizes, frame.stack);
    } else {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      call.run(frame.values, frame.sizes, frame.stack);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].is_layout_relied_on)
        restore_recorded_layout(frame.stack[i], *results[i].binding.type, frame.sizes);
      results[i].binding.bind(frame, std::move(frame.stack[i]));
    }
  }
};

struct BumpVersion {
  GraphValue value;

  void operator()(Frame& frame) const {
    // An inference tensor has no counter, and may be written through a `detach()` of it.
    c10::TensorImpl* tensor = frame.values[value].tensor->unsafeGetTensorImpl();
    if (tensor->version_counter().enabled()) tensor->bump_version();
  }
};

using Action =
    std::variant<Launch, RoutineLaunch, CudaLaunch, Allocate, Alias, Dispatch, BumpVersion>;

std::string code_of(const Action& action, CodeForm form) {
  if (const auto* cpu = std::get_if<Launch>(&action); cpu != nullptr && form == CodeForm::kLlvmIr)
    return codegen::print_llvm_ir(cpu->launch.code());
  const auto* gpu = std::get_if<CudaLaunch>(&action);
  return gpu != nullptr && form != CodeForm::kNone ? gpu->launch.print_code(form) : "";
}

struct Step {
  Action action;
  bool commits;
  std::vector<uint32_t> released_slots;
};

// A schedule with its kernels compiled and its names turned into positions in a frame.
struct Program {
  struct Address {
    uint32_t address;
    GraphValue input;
  };
  struct Arena {
    std::vector<std::pair<uint32_t, RunSize>> offsets;  // each with its address
    RunSize bytes;

    void bind(Frame& frame, void* memory) const {
      for (const auto& [address, offset] : offsets) {
        frame.addresses[address] = static_cast<std::byte*>(memory) + offset.in(frame.sizes);
      }
    }
  };

  ir::SizeProgram sizes;
  std::vector<Step> steps;
  std::vector<Address> read_inputs;
  std::vector<Address> written_inputs;
  std::vector<Address> numbers;
  Arena arena;
  std::map<const cuda::Gpu*, Arena> gpu_arenas;  // of every GPU that has a kernel
  std::vector<GraphValue> outputs;
  std::vector<uint32_t> output_slots;  // kNone for an input
  size_t address_count = 0;
  size_t slot_count = 0;
  size_t kernel_count = 0;
  bool is_long_running = false;
};

const cuda::Gpu* gpu_for(ir::Device device) {
  return device.is_cuda() ? cuda::Gpu::find(device.index) : nullptr;
}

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

class FusedGraph final : public CompiledGraph {
 public:
  FusedGraph(const ir::Graph& graph, const ir::GraphValues& values, const Schedule& schedule,
             const Options& options)
      : program_(ProgramBuilder(graph, values, schedule, options).build()),
        preconditions_(graph, schedule, program_.sizes),
        outline_(partition::outline(schedule, graph)),
        input_count_(graph.inputs.size()),
        table_bytes_((program_.address_count * sizeof(void*)) +
                     (values.size() * sizeof(GraphInput))) {
    if (!preconditions_.is_empty() || !program_.gpu_arenas.empty())
      fallback_ = make_replayed_graph(graph);
  }

  void run(GraphRun& run) const override {
    c10::SmallVector<int64_t, 128> sizes;
    if (program_.sizes.slot_count() != 0) {
      sizes.resize_for_overwrite(program_.sizes.slot_count());
      compute_sizes(program_.sizes, run.symbols, sizes.data());
    }
    if (fallback_ && !(preconditions_.hold(run.inputs, sizes.data()) && can_launch())) {
      fallback_->run(run);
      return;
    }
    const int64_t arena_bytes = program_.arena.bytes.in(sizes.data());
    const Workspace workspace(arena_bytes + table_bytes_);
    c10::SmallVector<c10::IValue, 16> slots(program_.slot_count);
    auto** addresses = reinterpret_cast<void**>(workspace.data() + arena_bytes);
    Frame frame{sizes.data(), addresses,
                reinterpret_cast<GraphInput*>(addresses + program_.address_count), slots.data()};
    bind_inputs(frame, run.inputs);
    program_.arena.bind(frame, workspace.data());
    if (program_.gpu_arenas.empty()) {
      take_steps(frame, run);
    } else {
      take_steps_with_gpus(frame, run);
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      const uint32_t slot = program_.output_slots[i];
      run.outputs[i] =
          slot != kNone ? slots[slot] : c10::IValue(*run.inputs[program_.outputs[i]].tensor);
    }
  }

  [[nodiscard]] size_t kernel_count() const override { return program_.kernel_count; }
  [[nodiscard]] bool is_long_running() const override { return program_.is_long_running; }
  [[nodiscard]] std::string describe() const override { return partition::describe(outline_); }

  void list_steps(StepListing& listing) const override {
    for (size_t index = 0; index < outline_.size(); ++index)
      listing.add(outline_[index], code_of(program_.steps[index].action, listing.form));
  }

 private:
  [[nodiscard]] bool can_launch() const {
    return std::ranges::all_of(program_.gpu_arenas, [](const auto& item) {
      return cuda::DeviceScope(*item.first).enter_context();
    });
  }

  [[gnu::always_inline]] void take_steps(Frame& frame, GraphRun& run) const {
    const bool is_watched = is_profiled();
    for (const Step& step : program_.steps) {
      run.is_committed |= step.commits;
      std::optional<ProfiledStep> profiled;
      if (is_watched) [[unlikely]]
        profiled.emplace(outline_[&step - program_.steps.data()]);
      std::visit([&](const auto& action) { action(frame); }, step.action);
      profiled.reset();
      for (const uint32_t slot : step.released_slots) {
        if (!frame.queue.is_empty()) frame.queue.keep_until_flushed(std::move(frame.slots[slot]));
        frame.slots[slot] = c10::IValue();
      }
    }
  }

  // Arenas go back to the allocator while their kernels may still run. It hands them out again only
  // for later work on the same stream.
  [[gnu::noinline]] void take_steps_with_gpus(Frame& frame, GraphRun& run) const {
    c10::SmallVector<c10::DataPtr, 2> arenas;
    for (const auto& [gpu, arena] : program_.gpu_arenas) {
      if (arena.offsets.empty()) continue;
      arenas.push_back(cuda::DeviceScope(*gpu).allocate(arena.bytes.in(frame.sizes)));
      arena.bind(frame, arenas.back().get());
    }
    try {
      take_steps(frame, run);
    } catch (...) {
      frame.queue.flush();  // Writes that came before the error must happen.
      throw;
    }
    frame.queue.flush();
  }

  void bind_inputs(Frame& frame, const GraphInput* inputs) const {
    std::copy_n(inputs, input_count_, frame.values);
    // First, since asking to write may move a lazily copied storage.
    for (const auto [address, input] : program_.written_inputs) {
      frame.addresses[address] = inputs[input].tensor->mutable_data_ptr();
    }
    for (const auto [address, input] : program_.read_inputs) {
      frame.addresses[address] = const_cast<void*>(inputs[input].tensor->const_data_ptr());
    }
    for (const auto [address, input] : program_.numbers)
      frame.addresses[address] = &frame.values[input];
  }

  Program program_;
  Preconditions preconditions_;
  std::unique_ptr<CompiledGraph> fallback_;
  std::vector<partition::StepOutline> outline_;  // by step
  size_t input_count_;
  size_t table_bytes_;  // of a frame's addresses and values
};

}  // namespace

std::unique_ptr<CompiledGraph> make_fused_graph(const ir::Graph& graph,
                                                const ir::GraphValues& values,
                                                const Schedule& schedule,
                                                const CompiledGraph::Options& options) {
  const auto lacks_gpu = [&](const Schedule::Step& step) {
    ir::Device device;
    if (!step.kernels().empty()) device = step.kernels().front().device;
    if (const auto* made = std::get_if<Schedule::Allocate>(&step.action)) {
      device = values[made->value].type->device;
    }
    return device.is_cuda() && gpu_for(device) == nullptr;
  };
  if (std::ranges::any_of(schedule.steps, lacks_gpu)) return make_replayed_graph(graph);
  return std::make_unique<FusedGraph>(graph, values, schedule, options);
}

}  // namespace framejit::runtime
