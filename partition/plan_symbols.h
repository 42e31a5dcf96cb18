#pragma once

#include <span>
#include <vector>

#include "ir/premises.h"
#include "partition/fuse.h"

namespace framejit::partition {

// Those of its loops and indices.
std::vector<Size*> sizes_in(KernelPlan& plan);

// Takes a plan whose sizes are over the graph's symbols, and makes each of them a multiple of a
// symbol of the plan's own. Gives what those stand for.
std::vector<Size> extract_symbols(KernelPlan& plan, ir::Premises& premises);

// Only for comparing: plans that `share_plan` can make one give the same.
KernelPlan without_sizes(KernelPlan plan);

// Gives the kernels one plan, in which the sizes that differ among them are symbols.
void share_plan(std::span<FusedKernel> kernels);

}  // namespace framejit::partition
