#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace framejit::partition {

// What reports say about a step of a run.
struct StepOutline {
  std::vector<std::string> operators;   // of a launch's first kernel, or the one that is called
  std::vector<ir::NodeSource> sources;  // of all its kernels
  size_t kernel_count = 0;              // zero for a dispatcher call

  static StepOutline of_call(const ir::Graph::Node& node) {
    return {{node.call.name}, {node.source}};
  }

  // For profilers: "framejit::mul_add_relu".
  [[nodiscard]] std::string kernel_name() const;
};

// A line for each launch, with the operators in it, and each dispatcher call.
std::string describe(const std::vector<StepOutline>& steps);

}  // namespace framejit::partition
