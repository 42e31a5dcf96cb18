#pragma once

#include <ATen/core/Tensor.h>

#include <set>
#include <utility>
#include <vector>

#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// The states of the generators that a graph draws from.
class RandomState {
 public:
  explicit RandomState(const ir::Graph& graph);
  void restore() const;

 private:
  std::vector<std::pair<c10::Device, at::Tensor>> states_;
};

// A graph's inputs for a run that nobody else sees. They have no history, and the memory that the
// graph writes is copied, with whatever inputs share it.
class TrialInputs {
 public:
  TrialInputs(const ir::Graph& graph, const std::set<ir::GraphValue>& written,
              const GraphInput* inputs);
  TrialInputs(const TrialInputs&) = delete;
  TrialInputs& operator=(const TrialInputs&) = delete;
  ~TrialInputs() = default;

  [[nodiscard]] const GraphInput* data() const { return inputs_.data(); }

 private:
  std::vector<at::Tensor> tensors_;
  std::vector<GraphInput> inputs_;
};

}  // namespace framejit::runtime
