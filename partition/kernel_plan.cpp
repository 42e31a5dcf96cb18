#include "partition/kernel_plan.h"

#include <bit>

#include "ir/layout.h"
#include "ir/lexer.h"

namespace framejit::partition {
namespace {

using std::to_string;

std::string print(const Index& index) {
  std::string text;
  const auto add_term = [&](const std::string& variable, const Size& stride) {
    if (stride == 0) return;
    text += (text.empty() ? "" : " + ") + (stride == 1 ? "" : ir::print(stride) + "*") + variable;
  };
  for (size_t loop = 0; loop < index.strides.size(); ++loop) {
    add_term("i" + to_string(loop), index.strides[loop]);
  }
  for (const auto& [value, stride] : index.indirect) add_term("%" + to_string(value), stride);
  if (text.empty() || index.offset != 0)
    text += (text.empty() ? "" : " + ") + ir::print(index.offset);
  return "[" + text + "]";
}

std::string print(const Instruction& instruction) {
  std::string text =
      std::string(info(instruction.primitive).name) + "." + std::string(name_of(instruction.dtype));
  if (instruction.primitive == ir::Primitive::kConstant) {
    if (!is_floating(instruction.dtype)) return text + " " + to_string(instruction.bits);
    const auto value = std::bit_cast<double>(instruction.bits);
    return text + (value != value && instruction.bits < 0 ? " -" : " ") + ir::print_float(value);
  }
  if (instruction.is_load())
    return text + " b" + to_string(instruction.buffer) + print(instruction.index);
  if (instruction.has_index()) return text + " " + print(instruction.index);
  for_each_operand(instruction, [&](ValueId operand) { text += " %" + to_string(operand); });
  return text;
}

std::string print(const Store& store) {
  const std::string value = "%" + to_string(store.value);
  if (store.kind == StoreKind::kCheck) return "fail if " + value;
  const std::string target = "b" + to_string(store.buffer) + print(store.index) + " = ";
  if (store.kind == StoreKind::kAssign) return target + value;
  return target + (store.kind == StoreKind::kReduce ? "reduce " : "scatter ") +
         std::string(info(store.combine).name) + " " + value;
}

}  // namespace

Size KernelPlan::cost() const {
  Size total = 0;
  for (const LoopNest& pass : passes) total += pass.iterations() * pass.cost();
  return total;
}

std::string print(const KernelPlan& plan) {
  std::string text = "kernel(";
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const KernelPlan::Buffer& buffer = plan.buffers[id];
    text += (id == 0 ? "b" : ", b") + to_string(id) + ": " + std::string(name_of(buffer.dtype));
    if (buffer.scratch_size != 0) text += " scratch " + to_string(buffer.scratch_size);
  }
  text += ")\n";
  for (const LoopNest& pass : plan.passes) {
    text += "for";
    for (size_t loop = 0; loop < pass.loops.size(); ++loop) {
      text += loop < plan.row_depth ? " row" : "";
      text += pass.loops[loop].is_serial ? " serial" : "";
      text += " i" + to_string(loop) + "<" + ir::print(pass.loops[loop].size);
    }
    text += "\n";
    for (size_t value = 0; value < pass.body.size(); ++value) {
      text += "  %" + to_string(value) + " = " + print(pass.body[value]) + "\n";
    }
    for (const Store& store : pass.stores) text += "  " + print(store) + "\n";
  }
  return text;
}

}  // namespace framejit::partition
