#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "partition/fuse.h"

namespace framejit::partition {

// Kernels that are launched as one. They have one plan and one device, but arguments and symbols of
// their own, and none touches an element that another writes. Most batches have a single kernel.
struct Batch {
  std::vector<FusedKernel> kernels;
};

using BatchedItem = std::variant<Batch, ir::NodeId>;

// Gathers independent kernels that compute the same, whatever their sizes. A kernel only ever moves
// earlier, and never past a call, a routine or a check.
//
// A batch holds the buffers of all its kernels at once. `transient_bytes` gives a buffer's size if
// that could raise the run's peak of memory, and otherwise zero.
std::vector<BatchedItem> batch_kernels(std::vector<FusedItem> items,
                                       const ir::PrimitiveGraph& primitives,
                                       const std::function<int64_t(BufferId)>& transient_bytes);

}  // namespace framejit::partition
