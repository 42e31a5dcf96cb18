#include "runtime/verify/trial.h"

#include <ATen/Context.h>

#include <map>
#include <mutex>

#include "runtime/cuda/device_scope.h"

namespace framejit::runtime {
namespace {

c10::Storage copy_of_storage(const at::Tensor& tensor) {
  return tensor.new_empty({0}, at::kByte).set_(tensor.storage()).clone().storage();
}

}  // namespace

RandomState::RandomState(const ir::Graph& graph) {
  std::set<ir::Device> devices;
  for (const ir::Graph::Node& node : graph.nodes) {
    if (!node.call.is_random) continue;
    devices.emplace();
    for (const ir::Result& result : node.call.results) {
      if (result.type && result.type->device.is_cuda()) devices.insert(result.type->device);
    }
  }
  for (const ir::Device each : devices) {
    const c10::Device device = cuda::torch_device(each);
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    states_.emplace_back(device, generator.get_state());
  }
}

void RandomState::restore() const {
  for (const auto& [device, state] : states_) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

TrialInputs::TrialInputs(const ir::Graph& graph, const std::set<ir::GraphValue>& written,
                         const GraphInput* inputs)
    : tensors_(graph.inputs.size()), inputs_(inputs, inputs + graph.inputs.size()) {
  std::map<const c10::StorageImpl*, c10::Storage> copies;
  for (const ir::GraphValue input : written) {
    const at::Tensor& tensor = *inputs[input].tensor;
    c10::Storage& copy = copies[tensor.storage().unsafeGetStorageImpl()];
    if (!copy) copy = copy_of_storage(tensor);
  }
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (!std::holds_alternative<ir::TensorType>(graph.inputs[input])) continue;
    const at::Tensor& given = *inputs[input].tensor;
    const auto copy =
        given.has_storage() ? copies.find(given.storage().unsafeGetStorageImpl()) : copies.end();
    tensors_[input] = copy == copies.end()
                          ? given.detach()
                          : given.new_empty({0}).set_(copy->second, given.storage_offset(),
                                                      given.sizes(), given.strides());
    inputs_[input].tensor = &tensors_[input];
  }
}

}  // namespace framejit::runtime
