#include "ir/autodiff/arguments.h"

#include "ir/layout.h"

namespace framejit::ir::autodiff {

Actual Arguments::operator[](size_t position) const {
  Argument passed = argument(position);
  for_each_operand(passed, [&](Operand& each) { each.position = operands_[each.position]; });
  return {std::move(passed), *writer_};
}

Value Arguments::tensor(size_t position) const {
  require(is_tensor(position));
  return tensors(position).front();
}

Value Arguments::floating(size_t position) const {
  require(is_floating(tensor(position).dtype()));
  return tensor(position);
}

std::vector<Value> Arguments::tensors(size_t position) const {
  std::vector<Value> values;
  for_each_operand(argument(position), [&](const Operand& each) {
    values.emplace_back(*writer_, operands_[each.position]);
  });
  return values;
}

bool Arguments::is_tensor(size_t position) const {
  const auto* each = get_if<Operand>(position);
  return each != nullptr && writer_->type_of(operands_[each->position]) != nullptr;
}

}  // namespace framejit::ir::autodiff
