#pragma once

#include <functional>
#include <set>
#include <vector>

#include "partition/kernel_plan.h"
#include "partition/nest_builder.h"

namespace framejit::partition {

// Stages that will run as one kernel, in the order in which they were added.
class FusionGroup {
 public:
  FusionGroup(Stage stage, ir::Premises& premises);

  // Adds the stage to the last pass, or as a pass over the same rows. False, with nothing changed,
  // if that could change a result or would not pay.
  bool try_add(const Stage& stage);

  [[nodiscard]] const std::vector<LoopNest>& passes() const { return passes_; }
  [[nodiscard]] const std::set<uint32_t>& origins() const { return origins_; }

  // A plan, and the buffers that are its arguments. Buffers for which `is_private` holds, since
  // nothing outside the group uses them, become registers or scratch where they can.
  struct Finished {
    KernelPlan plan;
    std::vector<KernelArgument> arguments;
    std::vector<Size> symbols;  // what the plan's stand for
  };
  Finished finish(const std::function<bool(BufferId)>& is_private) &&;

 private:
  bool try_join_last_pass(const LoopNest& nest);
  bool try_add_pass(const LoopNest& nest);
  void remove_dead_stores(const std::function<bool(BufferId)>& is_private);
  [[nodiscard]] std::vector<Index*> indices_into(BufferId buffer);
  [[nodiscard]] int64_t move_to_scratch(BufferId buffer, int64_t most_elements);
  [[nodiscard]] Size remove_common_offset(BufferId buffer);

  ir::Premises* premises_;
  std::vector<LoopNest> passes_;
  Size rows_ = 1;
  std::set<uint32_t> origins_;
};

}  // namespace framejit::partition
