#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ir/call.h"
#include "ir/sizes/condition.h"

namespace framejit::ir {

// Values are numbered in order of definition: the inputs, then each node's results.
using GraphValue = uint32_t;

// The instruction of a trace that a node stems from. Only reports read it.
using NodeSource = uint32_t;
inline constexpr NodeSource kNoSource = UINT32_MAX;

enum class NumberKind : uint8_t { kInt, kFloat };  // a run-time int64 or double

// Tensor operators in program order, with no Python between them.
//
// Inputs are not known to be distinct: two may be one tensor, or overlap. The result of an in-place
// call is its operand under a new number, and later nodes may use either number, or an older view.
// A tensor's size that is not constant is at least 2 in every run.
struct Graph {
  using Input = std::variant<TensorType, NumberKind>;
  struct Node {
    Call call;
    std::vector<GraphValue> operands;
    NodeSource source = kNoSource;
    bool operator==(const Node& other) const {
      return call == other.call && operands == other.operands;
    }
  };

  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<GraphValue> outputs;  // distinct tensors or untyped results; never an input
  std::vector<Condition> facts;     // hold in every run; may name symbols that nothing else does
  bool operator==(const Graph&) const = default;
};

// Calls `visit` on each Size in the inputs and the nodes, but not in the facts.
template <MaybeConst<Graph> AGraph, typename Visit>
void for_each_size(AGraph& graph, const Visit& visit) {
  for (auto& input : graph.inputs) {
    if (auto* type = std::get_if<TensorType>(&input)) for_each_size(*type, visit);
  }
  for (auto& node : graph.nodes) for_each_size(node.call, visit);
}

}  // namespace framejit::ir
