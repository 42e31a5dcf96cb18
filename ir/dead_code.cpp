#include "ir/dead_code.h"

#include <vector>

#include "ir/escape.h"

namespace framejit::ir {
namespace {

bool is_needed_only_for_its_value(Op op) {
  return op == Op::kConstant || op == Op::kResult || info(op).effect == Effect::kRead;
}

}  // namespace

void remove_dead_code(Trace& trace) {
  const EscapeAnalysis escapes(trace);
  std::vector<ValueId> seen_by_exits;
  for (const Snapshot& snapshot : trace.snapshots) {
    snapshot.for_each([&](ValueId id) {
      if (id != kNoValue) seen_by_exits.push_back(id);
    });
  }
  std::vector<bool> live(trace.size());
  for (const ValueId id : seen_by_exits) live[id] = true;
  for (const ValueId id : escapes.recipe(seen_by_exits, trace.size())) live[id] = true;

  for (ValueId id = trace.size(); id-- > 0;) {
    Instruction& instruction = trace.instructions[id];
    if (!live[id] && (escapes.is_sunk(id) || is_needed_only_for_its_value(instruction.op))) {
      instruction = {};
    }
    for (const ValueId operand : instruction.operands) live[operand] = true;
  }
}

}  // namespace framejit::ir
