// ATen's backward operators.
#include <numbers>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

using enum Primitive;

// The arguments start with the gradient, and the input or result that was saved.
Rule slope(Expr (*formula)(RuleCall&, const Expr& gradient, const Expr& saved)) {
  return [formula](RuleCall& op) {
    const Expr gradient = op.floating(0);
    return formula(op, gradient, op.floating(1));
  };
}

// Which side a NaN takes. On the CPU eager's vector and scalar loops disagree, and this follows
// the one that a contiguous tensor gets.
Expr is_at_most(const RuleCall& op, const Expr& x, const Expr& bound) {
  return op.is_on_cuda() || x.rank() == 0 ? x <= bound : ~(x > bound);
}

Expr gelu(RuleCall& op, const Expr& g, const Expr& x) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Expr square = x * x;
  if (op.string(2) == "none") {
    const Expr below = 0.5 * (1 + apply(kErf, {x * (sqrt2 / 2)}));
    return g * mul_add(x, exp(square * -0.5) * (inv_sqrtpi / sqrt2), below);
  }
  constexpr double kScale = sqrt2 * inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Expr bent = apply(kTanh, {x * (kScale + (square * (kScale * kCubic)))});
  const Expr inner_slope = kScale + (square * (3 * kScale * kCubic));
  return g * 0.5 * (1 + bent + (x * (1 - (bent * bent)) * inner_slope));
}

Expr silu(RuleCall& /*op*/, const Expr& g, const Expr& x) {
  const Expr gate = sigmoid(x);
  return g * gate * (1 + (x * (1 - gate)));
}

Expr softplus(RuleCall& op, const Expr& g, const Expr& x) {
  const Expr scaled = x * op.value(2, x.dtype());
  const Expr growth = exp(scaled);
  return where(scaled > op.value(3, x.dtype()), g, g * growth / (growth + 1));
}

Expr elu(RuleCall& op) {
  require(!op.flag(4));
  const Expr g = op.floating(0);
  const Expr x = op.floating(5);
  const Expr scale = op.value(2, x.dtype());
  const Expr rate = op.value(3, x.dtype());
  return where(is_at_most(op, x, x.constant(0)),
               g * rate * (op.value(1, x.dtype()) * scale) * exp(x * rate), g * scale);
}

DimSet softmax_dim(const RuleCall& op, const Expr& y) {
  require(op.tensor(1).dtype() == op.result_dtype());
  return only_dim(op.dim(2, y.rank()), y.rank());
}

RuleResults layer_norm_backward(RuleCall& op) {
  const Expr g = op.floating(0);
  const Expr x = op.floating(1);
  const Expr centre = op.value(3, x.dtype());
  const Expr scale = op.value(4, x.dtype());
  const Expr weight = op.value(5, x.dtype());
  const DimSet dims = trailing_dims(op.integers(2).size(), x.rank());
  DimSet rows = dims;
  rows.flip();
  // Built on copies, so that they are computed again rather than kept from the forward pass.
  const Expr standard = (copy_of(x) - centre) * scale;
  const Expr weighted = copy_of(g) * weight;
  const Expr shift = mean(weighted, dims);
  const Expr tilt = mean(weighted * standard, dims);
  const Expr for_input = (weighted - shift - (standard * tilt)) * scale;
  const Expr for_weight = sum(g * standard, rows);
  return {for_input, for_weight, sum(g, rows)};
}

RuleResults batch_norm_backward(RuleCall& op) {
  require(op.flag(7));  // in training
  const Expr g = op.floating(0);
  const Expr x = op.floating(1);
  const auto per_channel = [&](size_t position) {
    return op.value(position, x.dtype()).along(1, x.rank());
  };
  DimSet dims = only_dim(1, x.rank());
  dims.flip();
  const Expr scale = per_channel(6);
  const Expr count = x.number(reduced_count(x.sizes(), dims));
  const Expr for_bias = sum(g, dims);
  const Expr for_weight = sum(g * (x - per_channel(5)), dims) * scale;
  const Expr tilt = for_weight * scale / count;
  const Expr centred = g - (for_bias / count) - ((copy_of(x) - per_channel(5)) * tilt);
  return {centred * (scale * per_channel(2)), for_weight, for_bias};
}

}  // namespace

RuleRows gradient_rules() {
  using E = const Expr&;
  return {
      {"threshold_backward", slope([](RuleCall& op, E g, E x) {
         return where(x <= op.value(2, x.dtype()), g.constant(0), g);
       })},
      {"hardtanh_backward", slope([](RuleCall& op, E g, E x) {
         const Expr is_low = is_at_most(op, x, op.value(2, x.dtype()));
         return where(is_low | (x >= op.value(3, x.dtype())), g.constant(0), g);
       })},
      {"leaky_relu_backward", slope([](RuleCall& op, E g, E x) {
         require(!op.flag(3));
         return where(x > 0, g, g * op.value(2, x.dtype()));
       })},
      {"sigmoid_backward", slope([](RuleCall&, E g, E y) { return g * (1 - y) * y; })},
      {"tanh_backward",
       slope([](RuleCall&, E g, E y) { return g * mul_add(-y, y, y.constant(1)); })},
      {"gelu_backward", slope(gelu)},
      {"silu_backward", slope(silu)},
      {"softplus_backward", slope(softplus)},
      {"elu_backward", elu},
      {"_softmax_backward_data",
       slope([](RuleCall& op, E g, E y) { return y * (g - sum(g * y, softmax_dim(op, y))); })},
      {"_log_softmax_backward_data",
       slope([](RuleCall& op, E g, E y) { return g - (exp(y) * sum(g, softmax_dim(op, y))); })},
      {"native_layer_norm_backward", layer_norm_backward},
      {"native_batch_norm_backward", batch_norm_backward},
  };
}

}  // namespace framejit::ir
