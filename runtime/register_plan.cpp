#include "runtime/register_plan.h"

namespace framejit::runtime {
namespace {

using ir::Op;
using ir::ValueId;

enum class Storage : uint8_t { kNone, kOwned, kInput, kBorrowed, kExitOnly };

class Planner {
 public:
  Planner(const ir::Trace& trace, const partition::TraceSchedule& schedule)
      : trace_(trace), schedule_(schedule), storage_(trace.size()), last_segment_(trace.size()) {}

  RegisterPlan run() {
    for (ValueId id = 0; id < trace_.size(); ++id) {
      if (trace_[id].op == Op::kInput) storage_[id] = Storage::kInput;
    }
    for (segment_ = 0; segment_ < schedule_.segments.size(); ++segment_) {
      visit(schedule_.segments[segment_]);
    }
    RegisterPlan plan{std::vector<int32_t>(trace_.size(), -1)};
    int32_t next = 0;
    const auto assign = [&](Storage storage) {
      for (ValueId id = 0; id < trace_.size(); ++id) {
        if (storage_[id] == storage) plan.registers[id] = next++;
      }
      return next;
    };
    plan.owned_count = assign(Storage::kOwned);
    assign(Storage::kInput);
    plan.first_symbol = assign(Storage::kBorrowed);
    next += static_cast<int32_t>(trace_.symbol_count);
    plan.running_count = next;
    plan.exiting_count = assign(Storage::kExitOnly);

    plan.dead_after_segment.resize(schedule_.segments.size());
    for (ValueId id = 0; id < trace_.size(); ++id) {
      const bool is_result = trace_[id].op == Op::kResult || trace_[id].op == Op::kCall;
      if (is_result && storage_[id] == Storage::kOwned) {
        plan.dead_after_segment[last_segment_[id]].push_back(plan.registers[id]);
      }
    }
    plan.dead_after_segment.back().clear();  // The end of the run releases everything.
    return plan;
  }

 private:
  void define(ValueId id, Storage storage) {
    if (ir::info(trace_[id].op).has_value) storage_[id] = storage;
    last_segment_[id] = segment_;
  }

  void keep(const std::vector<ValueId>& values) {
    for (const ValueId id : values) {
      if (storage_[id] == Storage::kBorrowed) storage_[id] = Storage::kOwned;
      last_segment_[id] = segment_;
    }
  }

  void keep_for_exit(partition::ExitId id) {
    const partition::Exit& exit = schedule_.exits[id];
    keep(partition::values_read(trace_, exit));
    for (const ValueId made : exit.recipe) {
      if (storage_[made] == Storage::kNone) define(made, Storage::kExitOnly);
    }
  }

  void visit(const partition::Segment& segment) {
    for (const ValueId id : segment.guards) {
      for (const ValueId operand : trace_[id].operands) {
        if (last_segment_[operand] != segment_) keep({operand});
      }
      const Op op = trace_[id].op;
      const bool is_made = op == Op::kQuery || op == Op::kQueryError || op == Op::kBoxSize;
      define(id, is_made ? Storage::kOwned : Storage::kBorrowed);
    }
    if (!segment.guards.empty()) keep_for_exit(segment.guard_exit);
    for (const partition::GraphPart& part : segment.parts) {
      keep(part.inputs);
      keep_for_exit(part.exit);
      for (const ValueId id : part.outputs) define(id, Storage::kOwned);
    }
    for (const ValueId id : segment.effects) {
      keep(trace_[id].operands);
      define(id, Storage::kOwned);
    }
    if (!segment.terminator) return;
    keep(trace_[*segment.terminator].operands);
    define(*segment.terminator, Storage::kOwned);
    if (ir::has_snapshot(trace_[*segment.terminator].op)) keep_for_exit(segment.terminator_exit);
  }

  const ir::Trace& trace_;
  const partition::TraceSchedule& schedule_;
  std::vector<Storage> storage_;
  std::vector<size_t> last_segment_;
  size_t segment_ = 0;
};

}  // namespace

RegisterPlan plan_registers(const ir::Trace& trace, const partition::TraceSchedule& schedule) {
  return Planner(trace, schedule).run();
}

}  // namespace framejit::runtime
