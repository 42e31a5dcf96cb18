#include "guards/describe.h"

#include <algorithm>

#include "ir/graph_text.h"

namespace framejit::guards {
namespace {

using ir::Op;

constexpr int kLongestPath = 8;

std::string field_of(const ir::Instruction& access, const Names& names) {
  const auto named = names.fields.find({access.operands[0], access.immediate});
  return named != names.fields.end() ? "." + named->second
                                     : ".<field " + std::to_string(access.immediate) + ">";
}

std::string name_of(const ir::Trace& trace, const Names& names, ir::ValueId id, int depth = 0) {
  if (const auto named = names.values.find(id); named != names.values.end()) return named->second;
  const ir::Instruction& instruction = trace[id];
  const std::string number = std::to_string(instruction.immediate);
  const auto operand = [&](size_t position) {
    return depth < kLongestPath ? name_of(trace, names, instruction.operands[position], depth + 1)
                                : "...";
  };
  switch (instruction.op) {
    case Op::kInput:
      return "input" + number;
    case Op::kConstant:
    case Op::kClassAttribute:
      return trace.constants[instruction.immediate];
    case Op::kLoadItem:
      return operand(0) + "[" + number + "]";
    case Op::kLoadPointer:
    case Op::kLoadField:
      return operand(0) + field_of(instruction, names);
    case Op::kLoadDict:
      return operand(0) + ".__dict__";
    case Op::kLookup: {
      const std::string key = name_of(trace, names, instruction.operands[1]);
      const ir::Instruction& dict = trace[instruction.operands[0]];
      if (dict.op != Op::kLoadDict || !key.starts_with('\'')) return operand(0) + "[" + key + "]";
      return name_of(trace, names, dict.operands[0], depth + 1) + "." +
             key.substr(1, key.size() - 2);
    }
    case Op::kBoxSize:
      return print(trace.sizes[instruction.immediate]);
    case Op::kQuery:
    case Op::kQueryError:
    case Op::kCall:
    case Op::kCallRaising: {
      const bool has_keywords = ir::info(instruction.op).effect == ir::Effect::kControl;
      std::string arguments;
      for (size_t position = has_keywords ? 2 : 1; position < instruction.operands.size();
           ++position) {
        arguments += (arguments.empty() ? "" : ", ") + operand(position);
      }
      return operand(0) + "(" + arguments + ")";
    }
    case Op::kResult:
      return "the result of " +
             trace.operations[trace[instruction.operands[0]].immediate].call.name;
    default:
      return "a new object";
  }
}

}  // namespace

std::string describe_value(const ir::Trace& trace, ir::ValueId value, const Names& names) {
  return name_of(trace, names, value);
}

std::string describe_origin(const ir::Trace& trace, const ir::Symbol& symbol, const Names& names) {
  const ir::Size size(symbol);
  for (const ir::Instruction& guard : trace.instructions) {
    if (guard.op == Op::kBindSize &&
        (trace.sizes[guard.immediate] == size || trace.sizes[guard.immediate] == -size)) {
      return name_of(trace, names, guard.operands[0]);
    }
    if (guard.op != Op::kGuardTensor) continue;
    const ir::Shape& sizes = trace.tensor_guards[guard.immediate].type.sizes;
    if (const auto dim = std::ranges::find(sizes, size); dim != sizes.end()) {
      return name_of(trace, names, guard.operands[0]) + ".shape[" +
             std::to_string(dim - sizes.begin()) + "]";
    }
  }
  return "a stride";
}

std::string describe(const ir::Trace& trace, ir::ValueId guard, const Names& names) {
  const ir::Instruction& instruction = trace[guard];
  const auto operand = [&](size_t position) {
    return name_of(trace, names, instruction.operands[position]);
  };
  const std::string number = std::to_string(instruction.immediate);
  switch (instruction.op) {
    case Op::kGuardType:
      return operand(0) + " is an instance of " + names.classes.at(instruction.immediate) +
             ", unchanged";
    case Op::kGuardClass:
      return operand(0) + " is class " + names.classes.at(instruction.immediate) + ", unchanged";
    case Op::kGuardIs:
      return operand(0) + " is " + operand(1);
    case Op::kGuardIsNot:
      return operand(0) + " is not " + operand(1);
    case Op::kGuardDistinct:
      return std::to_string(instruction.operands.size()) + " keys are distinct objects";
    case Op::kGuardApart:
      return "no write overlaps the " + number + " tensors whose items are read";
    case Op::kGuardEqual:
      return operand(0) + " == " + operand(1);
    case Op::kGuardSize:
      return "len(" + operand(0) + ") == " + number;
    case Op::kGuardNull:
      return operand(0) + field_of(instruction, names) + " is empty";
    case Op::kGuardAbsent:
      return operand(1) + " not in " + operand(0);
    case Op::kGuardNoAttribute:
      return operand(1) + " not in " + operand(0) + ".__dict__";
    case Op::kGuardTensor:
      return operand(0) + " is a tensor " +
             ir::print(trace.tensor_guards[instruction.immediate].type);
    case Op::kGuardCondition:
      return print(trace.conditions[instruction.immediate]);
    case Op::kBindSize:
      return operand(0) + " is an int, " + print(trace.sizes[instruction.immediate]);
    case Op::kBoxSize:
      return print(trace.sizes[instruction.immediate]) + " fits in 64 bits";
    case Op::kGuardThreadState:
      return "grad mode, autocast, default dtype and dispatch state are as recorded";
    case Op::kQuery:
      return name_of(trace, names, guard) + " does not raise";
    case Op::kQueryError:
      return name_of(trace, names, guard) + " raises";
    default:
      return name_of(trace, names, guard) + " exists";
  }
}

std::string describe_subject(const ir::Trace& trace, ir::ValueId guard, const Names& names) {
  const ir::Instruction& instruction = trace[guard];
  if (instruction.op == Op::kGuardThreadState) return "the thread's torch settings";
  if (instruction.op == Op::kGuardCondition) {
    std::string subject;
    for_each_symbol(trace.conditions[instruction.immediate].value, [&](const ir::Symbol& symbol) {
      if (subject.empty()) subject = describe_origin(trace, symbol, names);
    });
    return subject;
  }
  const bool is_own_subject = ir::info(instruction.op).has_value || instruction.operands.empty();
  return name_of(trace, names, is_own_subject ? guard : instruction.operands[0]);
}

}  // namespace framejit::guards
