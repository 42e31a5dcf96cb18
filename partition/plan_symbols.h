#pragma once

#include <vector>

#include "ir/premises.h"
#include "partition/kernel_plan.h"

namespace framejit::partition {

// Takes a plan whose sizes are over the graph's symbols, and makes each of them a multiple of a
// symbol of the plan's own. Gives what those stand for.
std::vector<Size> extract_symbols(KernelPlan& plan, ir::Premises& premises);

}  // namespace framejit::partition
