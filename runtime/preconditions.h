#pragma once

#include <vector>

#include "partition/schedule.h"
#include "runtime/compiled_graph.h"
#include "runtime/run_sizes.h"

namespace framejit::runtime {

// What a schedule assumes about its inputs beyond their types, and about torch's settings.
class Preconditions {
 public:
  Preconditions(const ir::Graph& graph, const partition::Schedule& schedule,
                ir::SizeProgram& sizes);

  [[nodiscard]] bool is_empty() const {
    return numbers_.empty() && extents_.empty() && !leaves_memory_undefined_ &&
           !scatters_in_any_order_;
  }
  [[nodiscard]] bool hold(const GraphInput* inputs, const int64_t* sizes) const;

 private:
  struct NumberLimits {
    ir::GraphValue input;
    ir::NumberKind kind;
    double lowest;
    double highest;
    bool allows_non_finite;
  };
  struct Extent {
    ir::GraphValue input;
    RunSize elements;
    bool is_written;
  };

  [[nodiscard]] bool writes_overlap_nothing(const GraphInput* inputs, const int64_t* sizes) const;

  std::vector<NumberLimits> numbers_;
  std::vector<Extent> extents_;  // written ones first; empty if none is
  size_t written_count_ = 0;
  bool leaves_memory_undefined_;
  bool scatters_in_any_order_;
};

}  // namespace framejit::runtime
