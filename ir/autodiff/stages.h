#pragma once

#include "ir/autodiff/backward.h"

namespace framejit::ir::autodiff {

// A graph holds its inputs until it ends. So a backward graph is cut at its dispatcher calls, where
// little fusion is lost, and what is no longer needed is freed between the stages.
struct Stage {
  Subgraph calls;  // no input is a view that the backward graph made
  std::vector<GraphValue> dying;
};

// Drops the nodes that no gradient needs.
std::vector<Stage> cut_into_stages(const Backward& backward);

}  // namespace framejit::ir::autodiff
