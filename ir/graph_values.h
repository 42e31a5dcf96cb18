#pragma once

#include <ranges>
#include <vector>

#include "ir/graph.h"

namespace framejit::ir {

// What a graph says about one of its values, gathered in one place.
struct ValueFacts {
  const TensorType* type = nullptr;  // null for numbers and untyped results
  int node = -1;                     // that defines it; -1 for an input
  GraphValue root = 0;               // the first value that had its memory
  Size offset = 0;                   // from the root's start, in elements
  bool is_reinterpreted = false;     // a view changed the dtype, so `offset` means nothing
};

class GraphValues {
 public:
  explicit GraphValues(const Graph& graph);  // which must outlive this

  [[nodiscard]] size_t size() const { return facts_.size(); }
  const ValueFacts& operator[](GraphValue value) const { return facts_[value]; }
  [[nodiscard]] GraphValue first_result(size_t node) const { return first_results_[node]; }
  [[nodiscard]] auto results(size_t node) const {
    return std::views::iota(first_results_[node], first_results_[node + 1]);
  }
  [[nodiscard]] bool is_input_memory(GraphValue value) const {
    return facts_[facts_[value].root].node < 0;
  }
  // Whether running the node twice could be told from running it once.
  [[nodiscard]] bool is_irreversible(const Graph::Node& node) const;

 private:
  std::vector<ValueFacts> facts_;
  std::vector<GraphValue> first_results_;  // by node, and then the number of values
};

}  // namespace framejit::ir
