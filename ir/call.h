#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/tensor_type.h"

namespace framejit::ir {

// The nth operand of the instruction or node that holds the call: a tensor, or a run-time number.
struct Operand {
  uint32_t position = 0;
  bool operator==(const Operand&) const = default;
};

// One argument as the dispatcher boxes it: dtypes, layouts and memory formats are integers, and an
// undefined tensor is None. A number that stands where the schema wants a Tensor is what torch
// calls a wrapped number, as in `x + 1`; that holds for an Operand that is a run-time number too.
// A Size is never constant, and stands only for an int of the schema or a Scalar of `arange`.
struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, int64_t, double, std::string, Device, Operand, List, Size>
      value;
  bool operator==(const Argument&) const = default;
};

// A result that shares storage with an operand, `offset` elements after that operand's start.
struct Alias {
  uint32_t operand = 0;
  Size offset = 0;
  bool is_same_tensor = false;  // the operand itself, as from an in-place operator
  bool operator==(const Alias&) const = default;
};

// One result of a call. Lists of tensors are flattened.
struct Result {
  // Empty when the result is no plain tensor or depends on data (`item`, `nonzero`). Such a result
  // is never an operand in the same graph.
  std::optional<TensorType> type;
  std::optional<Alias> alias;
  bool operator==(const Result&) const = default;
};

// A dispatcher operator, whole, as the user's code reached it, with what it was seen to produce.
struct Call {
  std::string name;                 // with its overload: "aten::add.Tensor", "aten::relu"
  std::vector<Argument> arguments;  // all of them, in schema order
  std::vector<Result> results;
  std::vector<uint32_t> writes;  // operands whose memory it may write
  bool grad_enabled = false;     // grad mode during the call
  bool is_random = false;        // draws from a generator
  bool may_raise = false;        // on some data, although sizes and dtypes are as recorded
  // Must go through the dispatcher, autograd included, exactly once and in program order among the
  // calls that share this flag: ir/autodiff does not cover it, it is under autocast, or not ATen's.
  bool is_opaque = false;
  bool may_use_tf32 = false;  // a product whose factors eager may round, as kernels never do
  bool operator==(const Call&) const = default;
};

// Whether it only makes a tensor, whose elements are undefined.
inline bool is_allocation(const Call& call) {
  return call.writes.empty() &&
         (call.name.starts_with("aten::empty") || call.name.starts_with("aten::new_empty"));
}

// Calls `visit` on each Size in the argument. One that becomes constant turns into an integer.
template <MaybeConst<Argument> AnArgument, typename Visit>
void for_each_size(AnArgument& argument, const Visit& visit) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (auto& item : *list) for_each_size(item, visit);
  } else if (auto* size = std::get_if<Size>(&argument.value)) {
    visit(*size);
    if constexpr (!std::is_const_v<AnArgument>) {
      if (size->is_constant()) argument.value = size->hint();
    }
  }
}

// Calls `visit` on each Size in the arguments and the results.
template <MaybeConst<Call> ACall, typename Visit>
void for_each_size(ACall& call, const Visit& visit) {
  for (auto& argument : call.arguments) for_each_size(argument, visit);
  for (auto& result : call.results) {
    if (result.type) for_each_size(*result.type, visit);
    if (result.alias) visit(result.alias->offset);
  }
}

}  // namespace framejit::ir
