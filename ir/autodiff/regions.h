#pragma once

#include "ir/graph_values.h"

namespace framejit::ir::autodiff {

enum class Role : uint8_t {
  kPlain,           // leaves no history
  kDifferentiated,  // by a rule of ours
  kEager,           // must see its operands' history
};

// How a graph is cut. A part is a run of nodes that has not both of the last two roles. A region is
// all that reaches later calls, or the user, only through the result of its last node. So whatever
// can get a hook, or a gradient of its own, is the end of a region.
struct Cuts {
  std::vector<Role> roles;                     // by node
  std::vector<uint32_t> parts;                 // by node
  std::vector<bool> is_exported;               // by value: from its part
  std::vector<std::vector<uint32_t>> regions;  // their nodes, in the order of their last
};

Cuts find_cuts(const Graph& graph, const GraphValues& values);

}  // namespace framejit::ir::autodiff
