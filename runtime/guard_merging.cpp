#include "runtime/guard_merging.h"

#include <algorithm>

#include "guards/tensor_check.h"

namespace framejit::runtime {

using ir::Op;
using ir::ValueId;

Slot slot_of(const tracer::Recording& recording, const RegisterPlan& plan, ValueId id) {
  if (id == ir::kNoValue) return {};
  const ir::Instruction& source = recording.trace[id];
  if (source.op == Op::kConstant || source.op == Op::kClassAttribute)
    return {-1, recording.constants[source.immediate]};
  return {plan.registers[id]};
}

template <class Key, class Make>
const guards::MergedCheck* GuardMerger::shared(std::map<Key, const guards::MergedCheck*>& known,
                                               const Key& key, Make make) {
  const auto [entry, is_new] = known.try_emplace(key);
  if (is_new) entry->second = checks_.emplace_back(make()).get();
  return entry->second;
}

void GuardMerger::start_segment(std::span<const ValueId> guards) {
  guards_on_ = {};
  covered_ = {};
  for (const ValueId id : guards) {
    if (!trace_[id].operands.empty()) guards_on_[trace_[id].operands[0]].push_back(id);
  }
}

std::optional<GuardMerger::Merged> GuardMerger::merge(ValueId guard) {
  const ir::Instruction& instruction = trace_[guard];
  if (instruction.op == Op::kQuery) return merge_query(guard);
  if (instruction.operands.empty() || slot(instruction.operands[0]).index < 0) return std::nullopt;
  if (instruction.op == Op::kGuardTensor) return merge_tensor(guard);
  if (has_string_key(instruction)) return merge_dict(guard);
  return std::nullopt;
}

bool GuardMerger::has_string_key(const ir::Instruction& guard) const {
  if (guard.op != Op::kLookup && guard.op != Op::kGuardAbsent && guard.op != Op::kGuardNoAttribute)
    return false;
  PyObject* key = slot(guard.operands[1]).constant;
  return key != nullptr && PyUnicode_CheckExact(key);
}

guards::Expectation GuardMerger::expect(ValueId load, Merged& merged) {
  guards::Expectation expectation{.is_owned = plan_.registers[load] < plan_.owned_count};
  merged.guards.push_back(load);
  const auto take = [&](auto is_wanted) -> const ir::Instruction* {
    const std::vector<ValueId>& candidates = guards_on_[load];
    const auto found = std::ranges::find_if(candidates, is_wanted);
    return found == candidates.end() ? nullptr : &trace_[merged.guards.emplace_back(*found)];
  };
  if (const auto* type = take([&](ValueId id) { return trace_[id].op == Op::kGuardType; })) {
    expectation.class_version = type->immediate;
    const auto guard = recording_.class_guards.find(type->immediate);
    if (guard != recording_.class_guards.end()) expectation.mutable_class = &guard->second;
    if (const auto* size = take([&](ValueId id) { return trace_[id].op == Op::kGuardSize; }))
      expectation.size = size->immediate;
  }
  // The failure of a speculation has the trace recorded again, so it must not come out of turn.
  if (const auto* value = take([&](ValueId id) {
        return (trace_[id].op == Op::kGuardIs || trace_[id].op == Op::kGuardEqual) &&
               trace_[trace_[id].operands[1]].op == Op::kConstant &&
               !recording_.speculations.contains(id);
      })) {
    expectation.value = slot(value->operands[1]).constant;
    expectation.may_be_equal = value->op == Op::kGuardEqual;
  }
  return expectation;
}

GuardMerger::Merged GuardMerger::merge_dict(ValueId first) {
  const ValueId subject = trace_[first].operands[0];
  guards::DictShape shape{.is_of_instance = trace_[first].op == Op::kGuardNoAttribute};
  Merged merged{.places = {slot(subject).index, 0}};
  for (const ValueId id : guards_on_[subject]) {
    const ir::Instruction& guard = trace_[id];
    if (!has_string_key(guard) || (guard.op == Op::kGuardNoAttribute) != shape.is_of_instance)
      continue;
    PyObject* key = slot(guard.operands[1]).constant;
    PyObject_Hash(key);  // A string keeps it, as the lookup expects.
    if (guard.op == Op::kLookup) {
      shape.entries.push_back({key, true, expect(id, merged)});
      merged.places.push_back(plan_.registers[id]);
    } else {
      shape.entries.push_back({key, false});
      merged.guards.push_back(id);
    }
  }
  covered_.insert(merged.guards.begin(), merged.guards.end());
  merged.check = shared(dict_checks_, shape, [&] { return make_check(shape); });
  return merged;
}

std::optional<GuardMerger::Merged> GuardMerger::merge_query(ValueId query) {
  const std::span operands = trace_[query].operands;
  if (trace_[query].immediate != 0 || trace_[operands[0]].op != Op::kConstant ||
      operands.size() > 1 + guards::QueryShape::kMostArguments)
    return std::nullopt;
  guards::QueryShape shape{.callee = slot(operands[0]).constant};
  Merged merged{.places = {plan_.registers[query]}};
  for (const ValueId operand : operands.subspan(1)) {
    shape.arguments.push_back(slot(operand).constant);
    if (shape.arguments.back() == nullptr) merged.places.push_back(slot(operand).index);
  }
  shape.expectation = expect(query, merged);
  covered_.insert(merged.guards.begin(), merged.guards.end());
  merged.check = shared(query_checks_, shape, [&] { return make_check(shape); });
  return merged;
}

GuardMerger::Merged GuardMerger::merge_tensor(ValueId guard) {
  const int64_t number = trace_[guard].immediate;
  const ir::TensorGuard& tensor = trace_.tensor_guards[number];
  const ir::TensorType& type = tensor.type;
  std::vector<int64_t> key = {static_cast<int64_t>(tensor.dispatch_keys),
                              static_cast<int64_t>(type.dtype), type.device.index,
                              type.requires_grad ? 1 : 0};
  // One with symbols is shared with no other.
  for_each_size(type, [&](const ir::Size& size) {
    key.push_back(size.is_constant() ? size.hint() : ~number);
  });
  return {
      shared(tensor_checks_, key, [&] { return std::make_unique<guards::TensorCheck>(tensor); }),
      {slot(trace_[guard].operands[0]).index, plan_.first_symbol},
      {guard}};
}

}  // namespace framejit::runtime
