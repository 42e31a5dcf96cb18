#include "runtime/fused_graph.h"

#include <algorithm>
#include <atomic>

#include "runtime/graph_program.h"
#include "runtime/preconditions.h"
#include "runtime/profiling.h"
#include "runtime/replayed_graph.h"
#include "runtime/settings.h"
#include "runtime/workspace.h"

namespace framejit::runtime {
namespace {

using graph_program::Action;
using graph_program::CudaLaunch;
using graph_program::Frame;
using graph_program::gpu_for;
using graph_program::kNone;
using graph_program::Launch;
using graph_program::Program;
using graph_program::Step;
using partition::Schedule;

std::string code_of(const Action& action, CodeForm form) {
  if (const auto* cpu = std::get_if<Launch>(&action); cpu != nullptr && form == CodeForm::kLlvmIr)
    return codegen::print_llvm_ir(cpu->launch.code());
  const auto* gpu = std::get_if<CudaLaunch>(&action);
  return gpu != nullptr && form != CodeForm::kNone ? gpu->launch.print_code(form) : "";
}

class FusedGraph final : public CompiledGraph {
 public:
  FusedGraph(const ir::Graph& graph, const ir::GraphValues& values, const Schedule& schedule,
             const Options& options)
      : program_(graph_program::build(graph, values, schedule, options)),
        preconditions_(graph, schedule, program_.sizes),
        outline_(partition::outline(schedule, graph)),
        input_count_(graph.inputs.size()),
        table_bytes_((program_.address_count * sizeof(void*)) +
                     (values.size() * sizeof(GraphInput))),
        raises_faults_(options.raises_faults) {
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
    } else if (!take_steps_with_gpus(frame, run)) {
      fallback_->run(run);
      return;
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
    return !has_faulted_ && std::ranges::all_of(program_.gpu_arenas, [](const auto& item) {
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
  // for later work on the same stream. False if the run must start again without kernels.
  [[gnu::noinline]] bool take_steps_with_gpus(Frame& frame, GraphRun& run) const {
    c10::SmallVector<c10::DataPtr, 2> arenas;
    for (const auto& [gpu, arena] : program_.gpu_arenas) {
      if (arena.offsets.empty()) continue;
      arenas.push_back(cuda::DeviceScope(*gpu).allocate(arena.bytes.in(frame.sizes)));
      arena.bind(frame, arenas.back().get());
    }
    try {
      take_steps(frame, run);
    } catch (const cuda::PlanningFault& fault) {
      frame.queue.flush();
      const bool must_raise = raises_faults_ || test_mode.is_strict;
      if (!must_raise) has_faulted_ = true;
      if (must_raise || run.is_committed)
        throw ShownError(std::string("framejit failed: ") + fault.what());
      TORCH_WARN("framejit: a graph runs unfused after a fault: ", fault.what());
      return false;
    } catch (...) {
      frame.queue.flush();  // Writes that came before the error must happen.
      throw;
    }
    frame.queue.flush();
    return true;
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
  bool raises_faults_;
  mutable std::atomic<bool> has_faulted_ = false;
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
