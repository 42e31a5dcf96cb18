#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "ir/graph.h"

namespace framejit::ir {

// One call as a rule sees it. Arguments are asked for by schema position; asking for one in a form
// that it does not have, such as a run-time number as a constant, throws Unsupported.
class RuleCall {
 public:
  struct Source {
    Expr expr;
    std::optional<GraphValue> number;  // set for a run-time number
  };

  RuleCall(ExprBuilder& builder, const Call& call, std::vector<Source> operands,
           GraphValue first_result);

  [[nodiscard]] ExprBuilder& builder() const { return *builder_; }
  [[nodiscard]] Premises& premises() const { return builder_->premises(); }
  [[nodiscard]] bool is_on_cuda() const { return builder_->device().is_cuda(); }
  [[nodiscard]] DType result_dtype() const { return result_type().dtype; }
  [[nodiscard]] const Shape& result_sizes() const { return result_type().sizes; }

  [[nodiscard]] bool has(size_t position) const;  // present and not None
  [[nodiscard]] bool is_tensor(size_t position) const;
  // On CUDA, a number or a CPU tensor. Eager has other formulas for these.
  [[nodiscard]] bool is_host_scalar(size_t position) const;
  [[nodiscard]] bool is_size(size_t position) const;  // an integer that is not constant
  [[nodiscard]] bool is_constant(size_t position, double value) const;
  [[nodiscard]] bool flag(size_t position) const;
  [[nodiscard]] int64_t integer(size_t position) const;
  [[nodiscard]] Size size(size_t position) const;  // any integer
  [[nodiscard]] double real(size_t position) const;
  [[nodiscard]] std::string_view string(size_t position) const;
  [[nodiscard]] Shape integers(size_t position) const;  // a list, one integer, or None
  [[nodiscard]] size_t dim(size_t position, size_t rank) const;
  [[nodiscard]] DimSet dims(size_t position, size_t rank) const;  // all, if none is named

  [[nodiscard]] Expr tensor(size_t position) const;  // never empty
  [[nodiscard]] std::vector<std::optional<Expr>> tensors(size_t position) const;
  // A tensor or a number, converted to `dtype` and then widened for arithmetic.
  Expr value(size_t position, DType dtype);
  // The dtype that eager promotes these tensors and numbers to.
  [[nodiscard]] DType promoted(std::initializer_list<size_t> positions) const;

  // The memory to scatter into: the first argument's if the call is in place, else a copy's.
  Expr destination();
  // Makes the run fail, where eager raises, if the condition is true anywhere.
  void fail_if(const Expr& condition) { failures_.push_back(condition); }

  [[nodiscard]] const std::vector<Expr>& failures() const { return failures_; }
  [[nodiscard]] const std::vector<NumberRange>& number_ranges() const { return number_ranges_; }

 private:
  [[nodiscard]] const TensorType& result_type() const;
  [[nodiscard]] const Source* source(size_t position) const;
  template <typename T>
  [[nodiscard]] const T* get_if(size_t position) const;

  ExprBuilder* builder_;
  const Call* call_;
  std::vector<Source> operands_;
  GraphValue first_result_;
  std::vector<Expr> failures_;
  std::vector<NumberRange> number_ranges_;
};

// Each is then cast to the recorded dtype, and broadcast or reshaped to the recorded sizes.
struct RuleResults {
  RuleResults(Expr result) : values{std::move(result)} {}  // NOLINT(*-explicit-*)
  RuleResults(Expr first, Expr second) : values{std::move(first), std::move(second)} {}
  std::vector<Expr> values;
};

}  // namespace framejit::ir
