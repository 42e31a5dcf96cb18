#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/layout.h"

namespace framejit::ir {

// One call as a rule sees it.
class RuleCall : public CallArguments {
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

  [[nodiscard]] bool is_tensor(size_t position) const;
  // On CUDA, a number or a CPU tensor. Eager has other formulas for these.
  [[nodiscard]] bool is_host_scalar(size_t position) const;

  [[nodiscard]] Expr tensor(size_t position) const;  // never empty
  [[nodiscard]] std::vector<std::optional<Expr>> tensors(size_t position) const;
  // A tensor or a number, converted to `dtype` and then widened for arithmetic.
  Expr value(size_t position, DType dtype);
  // The same in the result's dtype, which must be a floating one.
  Expr floating(size_t position) {
    require(is_floating(result_dtype()));
    return value(position, result_dtype());
  }
  // The dtype that eager promotes these tensors and numbers to.
  [[nodiscard]] DType promoted(std::initializer_list<size_t> positions) const;

  // The memory to scatter into: the first argument's if the call is in place, else a copy's.
  Expr destination();
  // Makes the run fail, where eager raises, if the condition is true anywhere.
  void fail_if(const Expr& condition) { failures_.push_back(condition); }

  [[nodiscard]] const std::vector<Expr>& failures() const { return failures_; }
  [[nodiscard]] const std::vector<NumberRange>& number_ranges() const { return number_ranges_; }

 private:
  [[nodiscard]] const Source* source(size_t position) const;

  ExprBuilder* builder_;
  std::vector<Source> operands_;
  GraphValue first_result_;
  std::vector<Expr> failures_;
  std::vector<NumberRange> number_ranges_;
};

// Each is then cast to the recorded dtype, and broadcast or reshaped to the recorded sizes.
struct RuleResults {
  RuleResults(Expr result) : values{std::move(result)} {}  // NOLINT(*-explicit-*)
  RuleResults(Expr first, Expr second) : values{std::move(first), std::move(second)} {}
  RuleResults(Expr first, Expr second, Expr third)
      : values{std::move(first), std::move(second), std::move(third)} {}
  std::vector<Expr> values;
};

}  // namespace framejit::ir
