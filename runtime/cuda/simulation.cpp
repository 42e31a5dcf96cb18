#include "runtime/cuda/simulation.h"

#include <atomic>
#include <stdexcept>

namespace framejit::runtime::cuda {
namespace {

const Driver* driver = nullptr;
std::atomic<int> device_index = 0;

}  // namespace

void start_simulation(const char* library, int ordinal) {
  if (driver == nullptr) driver = Driver::open(library).release();
  if (driver == nullptr) throw std::invalid_argument(std::string(library) + " is not a driver");
  device_index = kFirstSimulatedIndex + ordinal;
}

void stop_simulation() { device_index = 0; }

const Driver& simulated_driver() { return *driver; }

std::optional<ir::Graph> moved_to_simulated_device(const ir::Graph& graph) {
  const int index = device_index;
  if (!is_simulated(index)) return std::nullopt;
  const auto move = [&](ir::TensorType& type) {
    if (type.device == ir::Device{})
      type.device = {ir::DeviceKind::kCuda, static_cast<int8_t>(index)};
  };
  ir::Graph moved = graph;
  for (ir::Graph::Input& input : moved.inputs) {
    if (auto* type = std::get_if<ir::TensorType>(&input)) move(*type);
  }
  for (ir::Graph::Node& node : moved.nodes) {
    for (ir::Result& result : node.call.results) {
      if (result.type) move(*result.type);
    }
  }
  return moved;
}

}  // namespace framejit::runtime::cuda
