#include "runtime/cuda/launch_graph.h"

#include <algorithm>

namespace framejit::runtime::cuda {
namespace {

// A graph takes a launch and an update or two, which saves nothing on fewer calls than this.
constexpr size_t kFewestCalls = 3;
constexpr size_t kMostInstances = 4;
constexpr int kMostFailures = 4;

}  // namespace

bool LaunchGraph::try_launch(std::span<const KernelCall> calls, Stream stream) {
  CaptureStatus status = kNotCapturing;
  if (calls.size() < kFewestCalls || driver_.get_capture_status.call(stream, &status) != 0 ||
      status != kNotCapturing) {
    return false;
  }
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock() || failures_ == kMostFailures) return false;
  auto instance = std::ranges::find_if(
      instances_, [&](const Instance& known) { return known.suits(calls.size(), stream); });
  const bool is_new = instance == instances_.end();
  if (is_new && instances_.size() == kMostInstances) return false;
  if (is_new) instance = instances_.emplace(instances_.end(), driver_, stream);
  // An error that lasts will come again from the plain launches, and be reported there.
  if (!(is_new ? instance->build(calls) : instance->update(calls))) {
    instances_.erase(instance);
    ++failures_;
    return false;
  }
  instance->launch();
  return true;
}

// The driver frees a graph that is still running once it has finished.
LaunchGraph::Instance::~Instance() {
  const OutsideCapture outside(driver_);
  if (exec_ != nullptr) driver_.destroy_exec.call(exec_);
  if (graph_ != nullptr) driver_.destroy_graph.call(graph_);
}

bool LaunchGraph::Instance::build(std::span<const KernelCall> calls) {
  const OutsideCapture outside(driver_);
  if (driver_.create_graph.call(&graph_, 0) != 0) return false;
  KernelCall::Pointers pointers;
  for (const KernelCall& call : calls) {
    const KernelNode description = call.as_node(pointers);
    const GraphNode* previous = nodes_.empty() ? nullptr : &nodes_.back();
    GraphNode node = nullptr;
    if (driver_.add_node.call(&node, graph_, previous, previous != nullptr ? 1 : 0, &description) !=
        0) {
      return false;
    }
    nodes_.push_back(node);
  }
  calls_.assign(calls.begin(), calls.end());
  return driver_.instantiate.call(&exec_, graph_, 0) == 0;
}

// Launches that are already in the stream keep what they were given.
bool LaunchGraph::Instance::update(std::span<const KernelCall> calls) {
  KernelCall::Pointers pointers;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i] == calls_[i]) continue;
    const KernelNode description = calls[i].as_node(pointers);
    if (driver_.update_node.call(exec_, nodes_[i], &description) != 0) return false;
    calls_[i] = calls[i];
  }
  return true;
}

}  // namespace framejit::runtime::cuda
