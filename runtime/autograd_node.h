#pragma once

#include <span>

#include "runtime/autograd_region.h"

namespace framejit::runtime {

// Gives a region's result, which must have no history, an autograd node that saves what the region
// needs. `origins` says where in the table each value of its primal is.
void attach_history(const std::shared_ptr<const CompiledRegion>& region,
                    std::span<const ir::GraphValue> origins, const ValueTable& table,
                    const int64_t* symbols);

// Anomaly mode looks at every operator's node.
bool needs_eager_nodes();

}  // namespace framejit::runtime
