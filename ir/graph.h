#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ir/call.h"

namespace framejit::ir {

// Values are numbered in order of definition: the inputs, then each node's results.
using GraphValue = uint32_t;

enum class NumberKind : uint8_t { kInt, kFloat };  // a run-time int64 or double

// Tensor operators in program order, with no Python between them.
//
// Inputs are not known to be distinct: two may be one tensor, or overlap. The result of an in-place
// call is its operand under a new number, and later nodes may use either number, or an older view.
struct Graph {
  using Input = std::variant<TensorType, NumberKind>;
  struct Node {
    Call call;
    std::vector<GraphValue> operands;
    bool operator==(const Node&) const = default;
  };

  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<GraphValue> outputs;  // distinct tensors or untyped results; never an input
  bool operator==(const Graph&) const = default;
};

}  // namespace framejit::ir
