#include "ir/autodiff/arguments.h"

namespace framejit::ir::autodiff {
namespace {

Size integer_in(const Argument& argument) {
  if (const auto* size = std::get_if<Size>(&argument.value)) return *size;
  require(std::holds_alternative<int64_t>(argument.value));
  return std::get<int64_t>(argument.value);
}

std::optional<double> constant_in(const Argument& argument) {
  if (const auto* real = std::get_if<double>(&argument.value)) return *real;
  if (const auto* integer = std::get_if<int64_t>(&argument.value)) return *integer;
  if (const auto* flag = std::get_if<bool>(&argument.value)) return *flag ? 1 : 0;
  return std::nullopt;
}

}  // namespace

size_t wrap_dim(const Size& named, size_t rank) {
  require(named.is_constant());
  const int64_t dim = named.hint() + (named.hint() < 0 ? static_cast<int64_t>(rank) : 0);
  require(dim >= 0 && static_cast<size_t>(dim) < rank);
  return dim;
}

Actual Arguments::operator[](size_t position) const {
  Argument argument = call_->arguments[position];
  for_each_operand(argument, [&](Operand& each) { each.position = operands_[each.position]; });
  return {std::move(argument), *writer_};
}

Value Arguments::tensor(size_t position) const {
  require(is_tensor(position));
  return tensors(position).front();
}

std::vector<Value> Arguments::tensors(size_t position) const {
  std::vector<Value> values;
  for_each_operand(call_->arguments[position], [&](const Operand& each) {
    values.emplace_back(*writer_, operands_[each.position]);
  });
  return values;
}

bool Arguments::has(size_t position) const {
  return position < call_->arguments.size() &&
         !std::holds_alternative<std::monostate>(call_->arguments[position].value);
}

bool Arguments::is_tensor(size_t position) const {
  if (!has(position)) return false;
  const auto* each = std::get_if<Operand>(&call_->arguments[position].value);
  return each != nullptr && writer_->type_of(operands_[each->position]) != nullptr;
}

bool Arguments::is_constant(size_t position, double value) const {
  return has(position) && constant_in(call_->arguments[position]) == value;
}

double Arguments::real(size_t position) const {
  const std::optional<double> value = constant_in(call_->arguments[position]);
  require(value.has_value());
  return *value;
}

int64_t Arguments::integer(size_t position) const {
  const Size value = integer_in(call_->arguments[position]);
  require(value.is_constant());
  return value.hint();
}

Shape Arguments::integers(size_t position) const {
  if (!has(position)) return {};
  const Argument& argument = call_->arguments[position];
  const auto* list = std::get_if<Argument::List>(&argument.value);
  if (list == nullptr) return {integer_in(argument)};
  Shape values;
  for (const Argument& item : *list) values.push_back(integer_in(item));
  return values;
}

size_t Arguments::dim(size_t position, size_t rank) const {
  return wrap_dim(integer(position), rank);
}

DimSet Arguments::dims(size_t position, size_t rank) const {
  const Shape named = integers(position);
  DimSet set(rank, named.empty());
  for (const Size& each : named) set[wrap_dim(each, rank)] = true;
  return set;
}

const TensorType& Arguments::result_type() const {
  const std::optional<TensorType>& type = call_->results.front().type;
  require(type.has_value());
  return *type;
}

}  // namespace framejit::ir::autodiff
