#pragma once

#include <variant>
#include <vector>

#include "partition/kernel_plan.h"
#include "partition/placement.h"

namespace framejit::partition {

struct FusedKernel {
  KernelPlan plan;
  std::vector<KernelArgument> arguments;
  std::vector<Size> symbols;      // what each of the plan's stands for, over the graph's
  std::vector<uint32_t> origins;  // graph nodes
  bool writes_input = false;
  ir::Device device;
  // By argument: in the CPU's memory. A GPU's kernel reads only single elements of those.
  std::vector<bool> is_on_host;

  // One of the plan's sizes, over the graph's symbols.
  [[nodiscard]] Size in_graph(const Size& size) const;
  [[nodiscard]] Size cost() const { return in_graph(plan.cost()); }
};

// A kernel, or the primitive node of a routine, call, view call or version bump.
using FusedItem = std::variant<FusedKernel, ir::NodeId>;

// Groups the stored nodes into kernels, and gives everything in an order in which it may run. Work
// only ever moves earlier, and a write to an input never passes a call or a check.
std::vector<FusedItem> fuse(const ir::PrimitiveGraph& primitives, size_t input_count,
                            Placement& placement, ir::Premises& premises);

}  // namespace framejit::partition
