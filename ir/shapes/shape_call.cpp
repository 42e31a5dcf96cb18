#include "ir/shapes/shape_call.h"

#include <algorithm>
#include <cmath>

#include "ir/sizes/bounds.h"

namespace framejit::ir::shapes {
namespace {

constexpr double kLargestExactInteger = 0x1p53;

template <typename T>
bool is(const Argument& argument) {
  return std::holds_alternative<T>(argument.value);
}

bool have_same_hints(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, {}, &Size::hint, &Size::hint);
}

}  // namespace

bool Decisions::decide(const Condition& condition) {
  const bool answer = condition.hint();
  if (!condition.value.is_constant()) facts_.push_back(answer ? condition : !condition);
  return answer;
}

int64_t Decisions::specialize(const Size& size) {
  decide(equal(size, size.hint()));
  return size.hint();
}

Size Decisions::require_equal(const Size& a, const Size& b) {
  require(equal(a, b));
  return b.is_constant() ? b : a;
}

Shape Decisions::require_equal(std::span<const Size> a, std::span<const Size> b) {
  cover_only_if(a.size() == b.size());
  Shape common;
  for (size_t dim = 0; dim < a.size(); ++dim) common.push_back(require_equal(a[dim], b[dim]));
  return common;
}

Size Decisions::settle(const Size& size) {
  cover_only_if(size.hint() >= 0);
  if (size.hint() < 2) return specialize(size);
  if (!size.is_constant() && least_value(size) < 2) require(size >= 2);
  return size;
}

Shape Decisions::settle(Shape sizes) {
  for (Size& size : sizes) size = settle(size);
  return sizes;
}

Size ShapeCall::size(size_t position) {
  if (const auto* real = arguments_.get_if<double>(position)) {
    cover_only_if(std::abs(*real) < kLargestExactInteger && *real == std::trunc(*real));
    return static_cast<int64_t>(*real);
  }
  ignore(position);
  return arguments_.size(position);
}

Shape ShapeCall::sizes(size_t position) {
  if (has(position)) ignore(position);
  return arguments_.integers(position);
}

size_t ShapeCall::dim(size_t position, size_t rank) { return wrap_dim(integer(position), rank); }

std::vector<size_t> ShapeCall::dims(size_t position, size_t rank) {
  std::vector<size_t> dims;
  for (const Size& dim : sizes(position)) dims.push_back(wrap_dim(specialize(dim), rank));
  return dims;
}

const TensorType& ShapeCall::read_tensor(const Argument& argument) {
  static const TensorType number;
  cover_only_if(!is<std::monostate>(argument) && !is<Argument::List>(argument));
  if (!is<Operand>(argument)) return number;
  read_.insert(&argument);
  const TensorType* type = operands_[std::get<Operand>(argument.value).position];
  return type != nullptr ? *type : number;
}

const TensorType& ShapeCall::tensor(size_t position) {
  return read_tensor(arguments_.argument(position));
}

const TensorType& ShapeCall::pinned(size_t position) {
  pin_unread(arguments_.argument(position));
  return tensor(position);
}

Tensors ShapeCall::tensors(size_t position) {
  Tensors types;
  for (const Argument& item : arguments_.items(position)) {
    types.push_back(is<std::monostate>(item) ? nullptr : &read_tensor(item));
  }
  return types;
}

Tensors ShapeCall::all_tensors() {
  Tensors types;
  for (const Argument& argument : call_.arguments) {
    if (is<Operand>(argument)) types.push_back(&read_tensor(argument));
  }
  return types;
}

void ShapeCall::ignore(size_t position) { read_.insert(&arguments_.argument(position)); }

const Result& ShapeCall::observed() const {
  cover_only_if(needs_results() && call_.results[results_.size()].type.has_value());
  return call_.results[results_.size()];
}

bool ShapeCall::returns_operand() const {
  return observed().alias && observed().alias->is_same_tensor;
}

uint32_t ShapeCall::position_of(const TensorType& operand) const {
  const std::optional<Alias>& alias = observed().alias;
  cover_only_if(alias && operands_[alias->operand] == &operand);
  return alias->operand;
}

void ShapeCall::add_new(Shape sizes, Shape strides) {
  add(std::move(sizes), std::move(strides), std::nullopt);
}

void ShapeCall::add_view(const TensorType& base, Shape sizes, Shape strides, Size offset) {
  add(std::move(sizes), std::move(strides), Alias{position_of(base), std::move(offset), false});
}

void ShapeCall::add_same(const TensorType& operand) {
  add(operand.sizes, operand.strides, Alias{position_of(operand), 0, true});
}

void ShapeCall::add(Shape sizes, Shape strides, std::optional<Alias> alias) {
  Result result = observed();
  cover_only_if(have_same_hints(sizes, result.type->sizes) &&
                have_same_hints(strides, result.type->strides) &&
                alias.has_value() == result.alias.has_value());
  cover_only_if(!alias || (alias->offset.hint() == result.alias->offset.hint() &&
                           alias->is_same_tensor == result.alias->is_same_tensor));
  result.type->sizes = settle(std::move(sizes));
  result.type->strides = std::move(strides);
  result.alias = std::move(alias);
  results_.push_back(std::move(result));
}

void ShapeCall::pin_unread(const Argument& argument) {
  if (read_.contains(&argument)) return;
  if (is<Size>(argument)) specialize(std::get<Size>(argument.value));
  if (is<Operand>(argument)) {
    const uint32_t position = std::get<Operand>(argument.value).position;
    if (operands_[position] == nullptr) return;
    for (const Size& size : operands_[position]->sizes) specialize(size);
    for (const Size& stride : operands_[position]->strides) specialize(stride);
  }
  if (is<Argument::List>(argument)) {
    for (const Argument& item : std::get<Argument::List>(argument.value)) pin_unread(item);
  }
}

std::vector<Result> ShapeCall::finish() {
  cover_only_if(!needs_results());
  for (const Argument& argument : call_.arguments) pin_unread(argument);
  // Whether eager lets an expanded tensor be written can depend on its size.
  for (const uint32_t written : call_.writes) {
    const TensorType& type = *operands_[written];
    for (size_t dim = 0; dim < type.sizes.size(); ++dim) {
      if (type.sizes[dim].hint() > 1) require(!equal(type.strides[dim], 0));
    }
  }
  return std::move(results_);
}

}  // namespace framejit::ir::shapes
