// A schedule in the form in which it runs.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>

#include <map>
#include <stdexcept>
#include <variant>

#include "partition/schedule.h"
#include "runtime/boxed_call.h"
#include "runtime/cpu_device.h"
#include "runtime/cuda/device_scope.h"
#include "runtime/cuda/launch.h"
#include "runtime/routines/launch.h"
#include "runtime/tensor_layout.h"

namespace framejit::runtime::graph_program {

using ir::GraphValue;

inline constexpr uint32_t kNone = UINT32_MAX;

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
      if (results[i].is_layout_relied_on) {
        // A backend flag may have changed the layout that an operator gives since it was recorded.
        at::Tensor copy = copy_if_strides_differ(
            frame.stack[i].toTensor(), *results[i].binding.type, frame.sizes, true,
            "framejit: an operator's result has another type than when it was recorded");
        if (copy.defined()) frame.stack[i] = std::move(copy);
      }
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

inline const cuda::Gpu* gpu_for(ir::Device device) {
  return device.is_cuda() ? cuda::Gpu::find(device.index) : nullptr;
}

Program build(const ir::Graph& graph, const ir::GraphValues& values,
              const partition::Schedule& schedule, const CompiledGraph::Options& options);

}  // namespace framejit::runtime::graph_program
