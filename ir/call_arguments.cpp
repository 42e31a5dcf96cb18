#include "ir/call_arguments.h"

namespace framejit::ir {
namespace {

template <typename Form>
const Form& as(const Argument& argument) {
  require(std::holds_alternative<Form>(argument.value));
  return std::get<Form>(argument.value);
}

int64_t integer_in(const Argument& argument) {
  if (const auto* flag = std::get_if<bool>(&argument.value)) return *flag ? 1 : 0;
  return as<int64_t>(argument);
}

Size size_in(const Argument& argument) {
  const auto* size = std::get_if<Size>(&argument.value);
  return size != nullptr ? *size : integer_in(argument);
}

double real_in(const Argument& argument) {
  const auto* real = std::get_if<double>(&argument.value);
  return real != nullptr ? *real : static_cast<double>(integer_in(argument));
}

}  // namespace

const TensorType& CallArguments::result_type() const {
  const std::optional<TensorType>& type = call_->results.front().type;
  require(type.has_value());
  return *type;
}

const Argument& CallArguments::argument(size_t position) const {
  require(position < call_->arguments.size());
  return call_->arguments[position];
}

bool CallArguments::has(size_t position) const {
  return position < call_->arguments.size() && get_if<std::monostate>(position) == nullptr;
}

bool CallArguments::is_list(size_t position) const {
  return get_if<Argument::List>(position) != nullptr;
}

bool CallArguments::is_size(size_t position) const { return get_if<Size>(position) != nullptr; }

bool CallArguments::is_constant(size_t position, double value) const {
  const bool is_number = get_if<bool>(position) != nullptr ||
                         get_if<int64_t>(position) != nullptr ||
                         get_if<double>(position) != nullptr;
  return is_number && real(position) == value;
}

int64_t CallArguments::integer(size_t position) const { return integer_in(argument(position)); }

Size CallArguments::size(size_t position) const { return size_in(argument(position)); }

double CallArguments::real(size_t position) const { return real_in(argument(position)); }

std::string_view CallArguments::string(size_t position) const {
  return as<std::string>(argument(position));
}

const Argument::List& CallArguments::items(size_t position) const {
  return as<Argument::List>(argument(position));
}

Shape CallArguments::integers(size_t position) const {
  if (!has(position)) return {};
  if (!is_list(position)) return {size(position)};
  Shape values;
  for (const Argument& item : items(position)) values.push_back(size_in(item));
  return values;
}

std::vector<double> CallArguments::reals(size_t position) const {
  std::vector<double> values;
  for (const Argument& item : items(position)) values.push_back(real_in(item));
  return values;
}

size_t CallArguments::dim(size_t position, size_t rank) const {
  return wrap_dim(integer(position), rank);
}

DimSet CallArguments::dims(size_t position, size_t rank) const {
  const Shape named = integers(position);
  DimSet set(rank, named.empty());
  for (const Size& each : named) set[wrap_dim(each, rank)] = true;
  return set;
}

size_t wrap_dim(const Size& named, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  require(named.is_constant() && named.hint() >= -count && named.hint() < count);
  return named.hint() < 0 ? named.hint() + count : named.hint();
}

Size reduced_count(const Shape& sizes, const DimSet& dims) {
  Size count = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (dims[dim]) count *= sizes[dim];
  }
  return count;
}

}  // namespace framejit::ir
