#include "tracer/varying_arguments.h"

#include <algorithm>
#include <bit>

#include "guards/tensors.h"
#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using Parameter = ObservedCall::Parameter;

bool holds_number(const ir::Argument& argument, PyObject* number) {
  if (const auto* real = std::get_if<double>(&argument.value)) {
    return PyFloat_CheckExact(number) &&
           std::bit_cast<uint64_t>(*real) == std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(number));
  }
  const auto* integer = std::get_if<int64_t>(&argument.value);
  int overflow = 0;
  return integer != nullptr && PyLong_CheckExact(number) &&
         *integer == PyLong_AsLongLongAndOverflow(number, &overflow) && overflow == 0;
}

class Matcher {
 public:
  explicit Matcher(Tracer& t) : t_(t) {}

  [[nodiscard]] bool varies(Value value) const {
    return is_number(value) && t_.values.is_varying(value);
  }

  void give_up_on(Value value) {
    if (varies(value)) return unmatched_.push_back(value);
    if (!PySlice_Check(value.object) && !is_list_or_tuple(value)) return;
    for (const Value part :
         PySlice_Check(value.object) ? t_.heap.slice_bounds(value) : t_.heap.items(value))
      give_up_on(part);
  }

  // For an int that has only a few useful values, such as a dimension.
  void pin(Value value) {
    if (is_list_or_tuple(value)) {
      for (const Value item : t_.heap.items(value)) pin(item);
    } else if (varies(value) && PyLong_Check(value.object) && !t_.values.has_many_values(value)) {
      t_.values.specialize(value);
    } else {
      give_up_on(value);
    }
  }

  // `target` is an int of the schema, or a list of them.
  void pass_size(Value value, ir::Argument& target) {
    if (auto* list = std::get_if<ir::Argument::List>(&target.value)) {
      // One int may stand for a list of its copies.
      const bool is_sequence = is_list_or_tuple(value);
      return pass_sizes(is_sequence ? t_.heap.items(value) : Values(list->size(), value), *list);
    }
    std::optional<ir::Size> size;
    if (varies(value) && holds_number(target, value.object)) size = t_.values.size_of(value);
    if (!size) return give_up_on(value);
    if (!size->is_constant()) target.value = *size;
  }

  void pass_sizes(const Values& values, ir::Argument::List& targets) {
    for (size_t index = 0; index < values.size(); ++index) {
      if (values.size() == targets.size()) {
        pass_size(values[index], targets[index]);
      } else {
        give_up_on(values[index]);
      }
    }
  }

  Values unmatched() && { return std::move(unmatched_); }

 private:
  Tracer& t_;
  Values unmatched_;
};

// As in `x.view(2, 3)`, which torch allows where the list is the only positional parameter.
bool takes_unpacked_list(const ObservedCall& observed, size_t position) {
  const std::vector<Parameter>& parameters = observed.parameters;
  return position < parameters.size() && parameters[position].takes_size &&
         std::holds_alternative<ir::Argument::List>(observed.call.arguments[position].value) &&
         (position + 1 == parameters.size() || parameters[position + 1].is_keyword_only);
}

void pass_operand(ObservedCall& observed, size_t position, Value number, Values& numbers) {
  const auto known = std::ranges::find(numbers, number);
  const size_t operand = observed.operands.size() + (known - numbers.begin());
  if (known == numbers.end()) numbers.push_back(number);
  observed.call.arguments[position] = {ir::Operand{static_cast<uint32_t>(operand)}};
  observed.call.may_raise = true;  // It may not fit the dtype.
}

// Walks an index as torch's binding does.
class SubscriptMatcher {
 public:
  SubscriptMatcher(Tracer& t, Value tensor, std::vector<ObservedCall>& calls)
      : t_(t), matcher_(t), calls_(calls), next_select_(calls.begin()) {
    const ir::TensorType* symbolic = t.tensors.symbolic_type(tensor);
    sizes_ = symbolic != nullptr ? symbolic->sizes : observed_type(tensor).sizes;
  }

  bool match(const Values& index) {
    int64_t unspecified = std::ssize(sizes_);
    for (const Value part : index) unspecified -= dims_taken_by(part);
    for (const Value part : index) {
      const int64_t taken =
          part.object == Py_Ellipsis ? std::exchange(unspecified, 0) : dims_taken_by(part);
      if (PySlice_Check(part.object)) {
        if (!match_slice(t_.heap.slice_bounds(part))) return false;
      } else if (is_position(part)) {
        if (!match_position(part)) return false;
      } else {
        matcher_.pin(part);
        // Versions of torch count the dimensions of a mask differently.
        is_dim_known_ &= taken == 1 || part.object == Py_None || part.object == Py_Ellipsis;
      }
      source_dim_ += taken;
      if (!is_position(part)) dim_ += part.object == Py_None ? 1 : taken;
    }
    return true;
  }

  Matcher& matcher() { return matcher_; }

 private:
  static bool is_position(Value part) {
    return !PyBool_Check(part.object) && PyIndex_Check(part.object) != 0 &&
           !guards::is_tensor(part.object);
  }

  static int64_t dims_taken_by(Value part) {
    if (part.object == Py_None || part.object == Py_Ellipsis || PyBool_Check(part.object)) return 0;
    if (!guards::is_tensor(part.object)) return 1;
    const ir::TensorType type = observed_type(part);
    const bool is_mask = type.dtype == ir::DType::kBool || type.dtype == ir::DType::kUInt8;
    return is_mask ? std::ssize(type.sizes) : 1;
  }

  bool match_position(Value position) {
    next_select_ = std::find_if(next_select_, calls_.end(), [](const ObservedCall& observed) {
      return observed.call.name == "aten::select.int";
    });
    if (next_select_ == calls_.end()) return false;
    matcher_.pass_size(position, next_select_++->call.arguments[2]);
    return true;
  }

  bool match_slice(const Values& bounds) {
    if (std::ranges::all_of(bounds, [](Value bound) { return bound.object == Py_None; }))
      return true;
    if (!is_dim_known_ || source_dim_ >= std::ssize(sizes_)) return false;
    const auto slice = std::ranges::find_if(calls_, [&](const ObservedCall& observed) {
      return observed.call.name == "aten::slice.Tensor" &&
             observed.call.arguments[1] == ir::Argument{dim_};
    });
    if (slice == calls_.end()) return guard_is_whole(bounds);
    for (size_t bound = 0; bound < bounds.size(); ++bound)
      matcher_.pass_size(bounds[bound], slice->call.arguments[2 + bound]);
    return true;
  }

  // The binding leaves out a slice that takes everything.
  bool guard_is_whole(const Values& bounds) {
    for (const Value fixed : {bounds[0], bounds[2]}) matcher_.pin(fixed);
    if (bounds[1].object == Py_None) return true;
    const std::optional<ir::Size> stop = t_.values.size_of(bounds[1]);
    return stop && t_.values.decide(*stop >= sizes_[source_dim_]);
  }

  Tracer& t_;
  Matcher matcher_;
  std::vector<ObservedCall>& calls_;
  std::vector<ObservedCall>::iterator next_select_;
  ir::Shape sizes_;
  int64_t source_dim_ = 0;
  int64_t dim_ = 0;  // in the view so far
  bool is_dim_known_ = true;
};

}  // namespace

Values pass_varying_arguments(Tracer& t, const Arguments& arguments,
                              std::vector<ObservedCall>& calls, Values& numbers) {
  Matcher matcher(t);
  if (calls.size() != 1 || calls[0].literal) {
    for (const Value argument : arguments.values) matcher.give_up_on(argument);
    return std::move(matcher).unmatched();
  }
  ObservedCall& observed = calls[0];
  const size_t positional = arguments.positional();
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (index + 1 < positional && takes_unpacked_list(observed, index)) {
      const auto first = arguments.values.begin();
      matcher.pass_sizes(
          {first + static_cast<ptrdiff_t>(index), first + static_cast<ptrdiff_t>(positional)},
          std::get<ir::Argument::List>(observed.call.arguments[index].value));
      index = positional - 1;
      continue;
    }
    size_t position = index;
    if (index >= positional) {
      const std::string name = utf8(items_of(arguments.keywords)[index - positional]);
      position = std::ranges::find(observed.parameters, name, &Parameter::name) -
                 observed.parameters.begin();
    }
    const Value argument = arguments[index];
    const Parameter parameter =
        position < observed.parameters.size() ? observed.parameters[position] : Parameter{};
    if (parameter.takes_size) {
      matcher.pass_size(argument, observed.call.arguments[position]);
    } else if (parameter.takes_varying_number && matcher.varies(argument) &&
               holds_number(observed.call.arguments[position], argument.object) &&
               // An exponent, say, makes for better code as a constant.
               (observed.raises_only_on_numbers || !t.values.withdraw_guess(argument))) {
      pass_operand(observed, position, argument, numbers);
    } else if (parameter.names_dimension || position >= observed.parameters.size()) {
      matcher.pin(argument);
    } else {
      matcher.give_up_on(argument);
    }
  }
  return std::move(matcher).unmatched();
}

std::optional<Values> pass_varying_subscript(Tracer& t, const Arguments& arguments,
                                             std::vector<ObservedCall>& calls) {
  const Value index = arguments[1];
  const Values parts = is_list_or_tuple(index) ? t.heap.items(index) : Values{index};
  // A list of anything but ints is taken for a tuple, and one of bools for a mask.
  const auto is_odd_list = [&](Value part) {
    return is_list_or_tuple(part) &&
           !std::ranges::all_of(items_of(part.object),
                                [](PyObject* item) { return PyLong_CheckExact(item); });
  };
  const bool is_list = PyList_Check(index.object);
  if (is_list ? is_odd_list(index) : std::ranges::any_of(parts, is_odd_list)) return std::nullopt;
  SubscriptMatcher subscript(t, arguments[0], calls);
  if (!subscript.match(is_list ? Values{index} : parts)) return std::nullopt;
  if (arguments.size() > 2) subscript.matcher().give_up_on(arguments[2]);
  return std::move(subscript.matcher()).unmatched();
}

}  // namespace framejit::tracer
