// Activation functions.
#include <numbers>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

using enum Primitive;

Expr input(RuleCall& op) {
  require(is_floating(op.result_dtype()));
  return op.tensor(0).widened();
}

Expr log1p(const Expr& x) { return apply(kLog1p, {x}); }
Expr relu6(const Expr& x) { return minimum(maximum(x, 0), 6); }

Expr gelu(RuleCall& op) {
  const Expr x = input(op);
  if (op.string(1) == "none") return x * 0.5 * (1 + apply(kErf, {x * (std::numbers::sqrt2 / 2)}));
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
  constexpr double kScale = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  return x / (1 + exp(x * mul_add(x * x, x.constant(kScale * kCubic), x.constant(kScale))));
}

Expr softplus(RuleCall& op) {
  const Expr x = input(op);
  const Expr threshold = op.value(2, x.dtype());
  if (op.is_constant(1, 1)) return where(x > threshold, x, log1p(exp(x)));
  const Expr beta = op.value(1, x.dtype());
  const Expr scaled = x * beta;
  return where(scaled > threshold, x, log1p(exp(scaled)) / beta);
}

Expr elu(RuleCall& op) {
  const Expr x = input(op);
  const Expr scale = op.value(2, x.dtype());
  const Expr decayed = apply(kExpm1, {x * op.value(3, x.dtype())});
  const Expr negative = decayed * (op.value(1, x.dtype()) * scale);
  return where(x < 0, negative, x * scale);
}

Expr leaky_relu(RuleCall& op) {
  const Expr x = input(op);
  return where(x > 0, x, x * op.value(1, x.dtype()));
}

Expr hardtanh(RuleCall& op) {
  const Expr raised = maximum(input(op), op.value(1, op.result_dtype()));
  return minimum(raised, op.value(2, op.result_dtype()));
}

Expr glu(RuleCall& op) {
  const Expr x = input(op);
  const size_t dim = op.dim(1, x.rank());
  const Size half = floor_div(x.size(dim), 2);
  return x.narrow(dim, 0, half) * sigmoid(x.narrow(dim, half, half));
}

}  // namespace

RuleRows activation_rules() {
  return {
      {"relu", [](RuleCall& op) { return maximum(op.tensor(0).widened(), 0); }},
      {"relu6", floating_unary(relu6)},
      {"leaky_relu", leaky_relu},
      {"hardtanh", hardtanh},
      {"sigmoid", floating_unary(sigmoid)},
      {"silu", floating_unary([](const Expr& x) { return x / (1 + exp(-x)); })},
      {"mish", floating_unary([](const Expr& x) { return x * apply(kTanh, {log1p(exp(x))}); })},
      {"hardsigmoid", floating_unary([](const Expr& x) { return relu6(x + 3) / 6; })},
      {"hardswish", floating_unary([](const Expr& x) { return x * relu6(x + 3) / 6; })},
      {"log_sigmoid",
       floating_unary([](const Expr& x) { return minimum(x, 0) - log1p(exp(-abs(x))); })},
      {"gelu", gelu},
      {"softplus", softplus},
      {"elu", elu},
      {"glu", glu},
  };
}

}  // namespace framejit::ir
