#include "guards/describe.h"

#include "ir/graph_text.h"

namespace framejit::guards {
namespace {

using ir::Op;

constexpr int kLongestPath = 8;

std::string name_of(const ir::Trace& trace, ir::ValueId id, int depth = 0) {
  const ir::Instruction& instruction = trace[id];
  const std::string number = std::to_string(instruction.immediate);
  const auto operand = [&](size_t position) {
    return depth < kLongestPath ? name_of(trace, instruction.operands[position], depth + 1) : "...";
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
      return operand(0) + ".<field " + number + ">";
    case Op::kLoadDict:
      return operand(0) + ".__dict__";
    case Op::kLookup:
      return operand(0) + "[" + name_of(trace, instruction.operands[1]) + "]";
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

std::string describe(const ir::Trace& trace, ir::ValueId guard, const ClassNames& class_names) {
  const ir::Instruction& instruction = trace[guard];
  const auto operand = [&](size_t position) {
    return name_of(trace, instruction.operands[position]);
  };
  const std::string number = std::to_string(instruction.immediate);
  switch (instruction.op) {
    case Op::kGuardType:
      return operand(0) + " is an instance of " + class_names.at(instruction.immediate) +
             ", unchanged";
    case Op::kGuardClass:
      return operand(0) + " is class " + class_names.at(instruction.immediate) + ", unchanged";
    case Op::kGuardIs:
      return operand(0) + " is " + operand(1);
    case Op::kGuardIsNot:
      return operand(0) + " is not " + operand(1);
    case Op::kGuardDistinct:
      return std::to_string(instruction.operands.size()) + " keys are distinct objects";
    case Op::kGuardEqual:
      return operand(0) + " == " + operand(1);
    case Op::kGuardSize:
      return "len(" + operand(0) + ") == " + number;
    case Op::kGuardNull:
      return operand(0) + ".<field " + number + "> is empty";
    case Op::kGuardAbsent:
      return operand(1) + " not in " + operand(0);
    case Op::kGuardNoAttribute:
      return operand(1) + " not in " + operand(0) + ".__dict__";
    case Op::kGuardTensor:
      return operand(0) + " is a tensor " +
             ir::print(trace.tensor_guards[instruction.immediate].type);
    case Op::kGuardThreadState:
      return "grad mode, autocast, default dtype and dispatch state are as recorded";
    case Op::kQuery:
      return name_of(trace, guard) + " does not raise";
    case Op::kQueryError:
      return name_of(trace, guard) + " raises";
    default:
      return name_of(trace, guard) + " exists";
  }
}

}  // namespace framejit::guards
