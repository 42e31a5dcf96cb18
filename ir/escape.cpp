#include "ir/escape.h"

#include <algorithm>
#include <unordered_set>

namespace framejit::ir {
namespace {

void append(std::vector<ValueId>& list, const std::vector<ValueId>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

EscapeAnalysis::EscapeAnalysis(const Trace& trace)
    : trace_(trace), sunk_(trace.size()), dependents_(trace.size()) {
  std::vector<ValueId> escaping;
  for (ValueId id = 0; id < trace.size(); ++id) {
    const Instruction& instruction = trace[id];
    if (info(instruction.op).effect == Effect::kAllocate) {
      sunk_[id] = true;
      if (instruction.op == Op::kNewDict) dependents_[instruction.operands[0]].push_back(id);
    } else if (instruction.op == Op::kMutate && sunk_[instruction.operands[1]]) {
      sunk_[id] = true;
      dependents_[instruction.operands[1]].push_back(id);
    } else {
      append(escaping, instruction.operands);
    }
  }
  while (!escaping.empty()) {
    const ValueId id = escaping.back();
    escaping.pop_back();
    if (!sunk_[id]) continue;
    sunk_[id] = false;
    append(escaping, trace[id].operands);
    append(escaping, dependents_[id]);
  }
}

std::vector<ValueId> EscapeAnalysis::recipe(std::vector<ValueId> roots, ValueId position) const {
  std::unordered_set<ValueId> needed;
  while (!roots.empty()) {
    const ValueId id = roots.back();
    roots.pop_back();
    if (id >= position || !sunk_[id] || !needed.insert(id).second) continue;
    append(roots, trace_[id].operands);
    append(roots, dependents_[id]);
  }
  std::vector<ValueId> ordered(needed.begin(), needed.end());
  std::ranges::sort(ordered);
  return ordered;
}

}  // namespace framejit::ir
