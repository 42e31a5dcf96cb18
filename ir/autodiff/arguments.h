#pragma once

#include "ir/autodiff/graph_writer.h"
#include "ir/call_arguments.h"

namespace framejit::ir::autodiff {

inline constexpr std::nullopt_t kNone = std::nullopt;

template <MaybeConst<Argument> AnArgument, typename Visit>
void for_each_operand(AnArgument& argument, const Visit& visit) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (auto& item : *list) for_each_operand(item, visit);
  } else if (auto* operand = std::get_if<Operand>(&argument.value)) {
    visit(*operand);
  }
}

// A recorded call whose operands are values of a graph that is being written.
class Arguments : public CallArguments {
 public:
  Arguments(GraphWriter& writer, const Call& call, std::vector<GraphValue> operands)
      : CallArguments(call), writer_(&writer), operands_(std::move(operands)) {}

  // The argument as it is, to pass on.
  Actual operator[](size_t position) const;
  [[nodiscard]] bool is_tensor(size_t position) const;
  [[nodiscard]] Value tensor(size_t position) const;
  // For a tensor that a formula combines with a number, as `pointwise` promotes no integers.
  [[nodiscard]] Value floating(size_t position) const;
  [[nodiscard]] std::vector<Value> tensors(size_t position) const;  // the list's, or the only one

 protected:
  [[nodiscard]] GraphValue operand(size_t position) const { return operands_[position]; }

 private:
  GraphWriter* writer_;
  std::vector<GraphValue> operands_;
};

}  // namespace framejit::ir::autodiff
