#include "ir/rules/rule_call.h"

#include <algorithm>
#include <array>

#include "ir/layout.h"

namespace framejit::ir {
namespace {

int category(DType dtype) {
  if (dtype == DType::kBool) return 0;
  return is_floating(dtype) ? 2 : 1;
}

DType promote(DType first, DType second) {
  if (first == second) return first;
  if (category(first) != category(second))
    return category(first) > category(second) ? first : second;
  if (byte_size(first) == byte_size(second)) {
    return is_floating(first) ? DType::kFloat32 : DType::kInt16;
  }
  return byte_size(first) > byte_size(second) ? first : second;
}

bool fits(int64_t value, DType dtype) {
  if (is_floating(dtype) || dtype == DType::kInt64 || dtype == DType::kBool) return true;
  const int64_t count = int64_t{1} << (8 * byte_size(dtype));
  return is_signed(dtype) ? value >= -count / 2 && value < count / 2 : value >= 0 && value < count;
}

}  // namespace

RuleCall::RuleCall(ExprBuilder& builder, const Call& call, std::vector<Source> operands,
                   GraphValue first_result)
    : CallArguments(call),
      builder_(&builder),
      operands_(std::move(operands)),
      first_result_(first_result) {}

const RuleCall::Source* RuleCall::source(size_t position) const {
  const auto* operand = get_if<Operand>(position);
  return operand != nullptr ? &operands_[operand->position] : nullptr;
}

bool RuleCall::is_tensor(size_t position) const {
  return source(position) != nullptr && !source(position)->number;
}

bool RuleCall::is_host_scalar(size_t position) const {
  return is_on_cuda() && (!is_tensor(position) ||
                          !builder_->node(source(position)->expr.view().node).device.is_cuda());
}

Expr RuleCall::tensor(size_t position) const {
  require(is_tensor(position) && element_count(source(position)->expr.sizes()) != 0);
  return source(position)->expr;
}

std::vector<std::optional<Expr>> RuleCall::tensors(size_t position) const {
  std::vector<std::optional<Expr>> exprs;
  for (const Argument& item : items(position)) {
    if (const auto* operand = std::get_if<Operand>(&item.value)) {
      require(!operands_[operand->position].number);
      exprs.emplace_back(operands_[operand->position].expr);
    } else {
      require(std::holds_alternative<std::monostate>(item.value));
      exprs.emplace_back();
    }
  }
  return exprs;
}

Expr RuleCall::value(size_t position, DType dtype) {
  if (const Source* operand = source(position)) {
    if (!operand->number) return tensor(position).to(dtype).widened();
    number_ranges_.push_back({*operand->number, dtype});
    return operand->expr.to(dtype).widened();
  }
  if (const auto* real = get_if<double>(position)) {
    return builder_->real(*real, DType::kFloat64).to(dtype).widened();
  }
  if (is_size(position)) {
    require(dtype == DType::kInt64 || dtype == DType::kFloat64);
    return builder_->number(size(position), dtype);
  }
  // Operators disagree on whether an integer that is too large wraps.
  require(fits(integer(position), dtype));
  return builder_->integer(integer(position), dtype).widened();
}

DType RuleCall::promoted(std::initializer_list<size_t> positions) const {
  // Tensors with dimensions, those without, and numbers: a later class counts only if its category
  // is higher.
  std::array<std::optional<DType>, 3> classes;
  bool has_float_number = false;
  for (const size_t position : positions) {
    if (!has(position)) continue;
    size_t priority = 2;
    DType dtype = get_if<bool>(position) != nullptr ? DType::kBool : DType::kInt64;
    const Source* operand = source(position);
    if (is_tensor(position)) {
      priority = operand->expr.rank() > 0 ? 0 : 1;
      dtype = operand->expr.dtype();
    } else if (operand != nullptr ? is_floating(operand->expr.dtype())
                                  : get_if<double>(position) != nullptr) {
      dtype = result_dtype();
      has_float_number = true;
    }
    classes[priority] = promote(classes[priority].value_or(dtype), dtype);
  }
  DType result = DType::kBool;
  for (const std::optional<DType>& dtype : classes) {
    if (dtype && category(*dtype) > category(result)) result = *dtype;
  }
  // A Python float promotes integers to the default dtype of the moment, which only a floating
  // result reveals.
  require(!has_float_number || is_floating(result));
  return result;
}

Expr RuleCall::destination() {
  if (!recorded().writes.empty()) return tensor(0);
  const TensorType& type = result_type();
  return builder_->append({.dtype = type.dtype,
                           .sizes = type.sizes,
                           .strides = type.strides,
                           .operands = {tensor(0).to(type.dtype).expand(type.sizes).view()},
                           .storage = first_result_});
}

}  // namespace framejit::ir
