// Gathers a segment's guards by the object that they are about.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "guards/merged_check.h"
#include "runtime/host_steps.h"
#include "runtime/register_plan.h"
#include "tracer/recording.h"

namespace framejit::runtime {

// Where a running trace has a value.
Slot slot_of(const tracer::Recording& recording, const RegisterPlan& plan, ir::ValueId id);

// A guard may move up to the load of its object, or to the first look into its dict: a segment's
// guards change nothing and share one exit.
class GuardMerger {
 public:
  using Checks = std::vector<std::unique_ptr<guards::MergedCheck>>;

  struct Merged {
    const guards::MergedCheck* check = nullptr;
    std::vector<int32_t> places;
    std::vector<ir::ValueId> guards;  // in the check's order
  };

  GuardMerger(const tracer::Recording& recording, const RegisterPlan& plan, Checks& checks)
      : recording_(recording), trace_(recording.trace), plan_(plan), checks_(checks) {}

  // Then ask about each of them, in order.
  void start_segment(std::span<const ir::ValueId> guards);
  // Whether an earlier check covers it.
  [[nodiscard]] bool is_covered(ir::ValueId guard) const { return covered_.contains(guard); }
  // The check that starts with this guard. Nothing for one that is left to glue.
  std::optional<Merged> merge(ir::ValueId guard);

 private:
  [[nodiscard]] Slot slot(ir::ValueId id) const { return slot_of(recording_, plan_, id); }
  [[nodiscard]] bool has_string_key(const ir::Instruction& guard) const;
  guards::Expectation expect(ir::ValueId load, Merged& merged);
  Merged merge_dict(ir::ValueId first);
  std::optional<Merged> merge_query(ir::ValueId query);
  Merged merge_tensor(ir::ValueId guard);

  template <class Key, class Make>
  const guards::MergedCheck* shared(std::map<Key, const guards::MergedCheck*>& known,
                                    const Key& key, Make make);

  const tracer::Recording& recording_;
  const ir::Trace& trace_;
  const RegisterPlan& plan_;
  Checks& checks_;
  std::unordered_map<ir::ValueId, std::vector<ir::ValueId>> guards_on_;  // by first operand
  std::unordered_set<ir::ValueId> covered_;
  std::map<guards::DictShape, const guards::MergedCheck*> dict_checks_;
  std::map<guards::QueryShape, const guards::MergedCheck*> query_checks_;
  std::map<std::vector<int64_t>, const guards::MergedCheck*> tensor_checks_;
};

}  // namespace framejit::runtime
