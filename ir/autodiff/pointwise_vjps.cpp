// Derivatives of arithmetic, elementary functions and activations.
#include <numbers>

#include "ir/autodiff/vjp.h"
#include "ir/layout.h"

namespace framejit::ir::autodiff {
namespace {

using enum VjpRow::Trait;
using Formula = Value (*)(const Value& gradient, const Value& saved);

constexpr bool kMixesDtypes = true;
#ifdef FRAMEJIT_CLAMP_EXCLUDES_BOUNDS
constexpr bool kClampExcludesBounds = true;
#else
constexpr bool kClampExcludesBounds = false;
#endif

VjpRule from_input(Formula formula) {
  return [=](Vjp& vjp) { vjp.give(0, formula(vjp.gradient(), vjp.tensor(0))); };
}

VjpRule from_result(Formula formula) {
  return [=](Vjp& vjp) { vjp.give(0, formula(vjp.gradient(), vjp.result())); };
}

// ATen's backward operator takes the gradient, and then the call's own arguments.
VjpRule through(std::string_view backward) {
  return [=](Vjp& vjp) {
    const Value g = vjp.gradient();
    const size_t count = vjp.recorded().arguments.size();
    vjp.give(0, count == 1   ? pointwise(backward, {g, vjp[0]})
                : count == 2 ? pointwise(backward, {g, vjp[0], vjp[1]})
                             : pointwise(backward, {g, vjp[0], vjp[1], vjp[2]}));
  };
}

Value power(const Value& x, double exponent) {
  return exponent == 1 ? x : pointwise("pow.Tensor_Scalar", {x, exponent});
}

Value sigmoid(const Value& x) { return pointwise("sigmoid", {x}); }
Value one_minus(const Value& x) { return pointwise("rsub.Scalar", {x, 1, 1}); }
Value slope_of_asin(const Value& x) { return pointwise("rsqrt", {one_minus(x * x)}); }

// One argument plus or minus alpha times the other.
VjpRule scaled_sum(size_t plain, size_t scaled, bool subtracts) {
  return [=](Vjp& vjp) {
    vjp.give(plain, vjp.gradient());
    const Value g = subtracts ? -vjp.gradient() : vjp.gradient();
    vjp.give(scaled, vjp.is_constant(2, 1) ? g : g * vjp[2]);
  };
}

void multiply(Vjp& vjp) {
  vjp.give(0, vjp.gradient() * vjp[1]);
  vjp.give(1, vjp.gradient() * vjp[0]);
}

void divide(Vjp& vjp) {
  vjp.give(0, vjp.gradient() / vjp[1]);
  if (vjp.wants(1)) vjp.give(1, -vjp.gradient() * (vjp.tensor(0) / vjp[1] / vjp[1]));
}

void raise_to_constant(Vjp& vjp) {
  const double exponent = vjp.real(1);
  require(exponent != 0);
  vjp.give(0, vjp.gradient() * (power(vjp.tensor(0), exponent - 1) * exponent));
}

// A tie shares the gradient.
VjpRule extreme_of_two(std::string_view loses) {
  return [=](Vjp& vjp) {
    const Value g = vjp.gradient();
    const Value shared = pointwise("where.self", {compare("eq", vjp.tensor(0), vjp[1]), g / 2, g});
    vjp.give(0, zero_if(compare(loses, vjp.tensor(0), vjp[1]), shared));
    vjp.give(1, zero_if(compare(loses, vjp.tensor(1), vjp[0]), shared));
  };
}

void select(Vjp& vjp) {
  require(vjp.tensor(0).dtype() == DType::kBool);
  vjp.give(1, zero_unless(vjp.tensor(0), vjp.gradient()));
  vjp.give(2, zero_if(vjp.tensor(0), vjp.gradient()));
}

void silu(Vjp& vjp) {
  const Value g = vjp.gradient();
  const Value x = vjp.tensor(0);
  if (!vjp.builds_graph()) return vjp.give(0, pointwise("silu_backward", {g, x}));
  const Value gate = sigmoid(x);  // ATen's operator has no derivative.
  vjp.give(0, g * gate * ((x * one_minus(gate)) + 1));
}

void mish(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  require(!is_half(x.dtype()));
  const Value bent = pointwise("tanh", {pointwise("log1p", {pointwise("exp", {x})})});
  vjp.give(0, vjp.gradient() * (bent + (x * sigmoid(x) * one_minus(bent * bent))));
}

void glu(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  require(!is_half(x.dtype()));
  const size_t dim = vjp.dim(1, x.rank());
  const Size half = vjp.result().size(dim);
  const Value gate = sigmoid(x.narrow(dim, half, half));
  const Value for_values = vjp.gradient() * gate;
  const Value for_gates = for_values * one_minus(gate) * x.narrow(dim, 0, half);
  vjp.give(0, call("cat", {std::vector{for_values, for_gates}, dim}, x.contiguous_type(x.sizes())));
}

// The bounds are numbers, at these positions.
VjpRule clamp(size_t least_at, size_t most_at) {
  return [=](Vjp& vjp) {
    Value g = vjp.gradient();
    const auto keep_if = [&](std::string_view comparison, size_t bound) {
      if (vjp.has(bound)) g = zero_unless(compare(comparison, vjp.tensor(0), vjp[bound]), g);
    };
    keep_if(kClampExcludesBounds ? "gt" : "ge", least_at);
    keep_if(kClampExcludesBounds ? "lt" : "le", most_at);
    vjp.give(0, g);
  };
}

void add_scaled_product(Vjp& vjp) {
  const Value g = vjp.gradient();
  vjp.give(0, g);
  vjp.give(1, g * (vjp.floating(2) * vjp[3]));
  vjp.give(2, g * (vjp.floating(1) * vjp[3]));
}

void add_scaled_quotient(Vjp& vjp) {
  const Value g = vjp.gradient();
  const Value divisor = vjp.floating(2);
  vjp.give(0, g);
  vjp.give(1, g * (pointwise("reciprocal", {divisor}) * vjp[3]));
  vjp.give(2, -g * (vjp.floating(1) * vjp[3] / (divisor * divisor)));
}

void lerp(Vjp& vjp) {
  const Value g = vjp.gradient();
  vjp.give(0, vjp.is_tensor(2) ? g * one_minus(vjp.tensor(2)) : g * (1 - vjp.real(2)));
  vjp.give(1, g * vjp[2]);
  vjp.give(2, g * (vjp.tensor(1) - vjp[0]));
}

void flat(Vjp& vjp) { vjp.give(0, vjp.gradient().new_full(vjp.gradient().sizes(), 0)); }

}  // namespace

VjpRows pointwise_vjps() {
  using V = const Value&;
  return {
      {"add.Tensor", scaled_sum(0, 1, false), kCheap, kMixesDtypes},
      {"sub.Tensor", scaled_sum(0, 1, true), kCheap, kMixesDtypes},
      {"rsub.Scalar", scaled_sum(1, 0, true), kCheap},
      {"mul.Tensor", multiply, kScales, kMixesDtypes},
      {"div.Tensor", divide, kScales},
      {"neg", [](Vjp& vjp) { vjp.give(0, -vjp.gradient()); }, kCheap},
      {"abs", from_input([](V g, V x) { return g * pointwise("sgn", {x}); }), kCheap},
      {"pow.Tensor_Scalar", raise_to_constant},
      {"square", from_input([](V g, V x) { return g * (x * 2); }), kCheap},
      {"maximum", extreme_of_two("lt"), kCheap},
      {"minimum", extreme_of_two("gt"), kCheap},
      {"where.self where.ScalarSelf where.ScalarOther", select, kCheap},
      {"masked_fill.Scalar", [](Vjp& vjp) { vjp.give(0, zero_if(vjp.tensor(1), vjp.gradient())); },
       kCheap},
      {"clamp clip", clamp(1, 2), kCheap},
      {"clamp_min", clamp(1, kAbsent), kCheap},
      {"clamp_max", clamp(kAbsent, 1), kCheap},
      {"addcmul", add_scaled_product, kCheap},
      {"addcdiv", add_scaled_quotient},
      {"lerp.Scalar lerp.Tensor", lerp, kCheap},
      {"floor ceil trunc round sign", flat, kCheap},

      {"exp2", from_result([](V g, V y) { return g * y * std::numbers::ln2; })},
      {"exp", from_result([](V g, V y) { return g * y; })},
      {"expm1", from_result([](V g, V y) { return g * (y + 1); })},
      {"log", from_input([](V g, V x) { return g / x; })},
      {"log1p", from_input([](V g, V x) { return g / (x + 1); })},
      {"log2", from_input([](V g, V x) { return g / (x * std::numbers::ln2); })},
      {"log10", from_input([](V g, V x) { return g / (x * std::numbers::ln10); })},
      {"sqrt", from_result([](V g, V y) { return g / (y * 2); })},
      {"rsqrt", from_result([](V g, V y) { return g * -0.5 * power(y, 3); })},
      {"reciprocal", from_result([](V g, V y) { return -g * (y * y); })},
      {"sin", from_input([](V g, V x) { return g * pointwise("cos", {x}); })},
      {"cos", from_input([](V g, V x) { return g * -pointwise("sin", {x}); })},
      {"tan", from_result([](V g, V y) { return g * ((y * y) + 1); })},
      {"asin", from_input([](V g, V x) { return g * slope_of_asin(x); })},
      {"acos", from_input([](V g, V x) { return g * -slope_of_asin(x); })},
      {"atan", from_input([](V g, V x) { return g / ((x * x) + 1); })},
      {"sinh", from_input([](V g, V x) { return g * pointwise("cosh", {x}); })},
      {"cosh", from_input([](V g, V x) { return g * pointwise("sinh", {x}); })},
      {"erf", from_input([](V g, V x) {
         return pointwise("exp", {-power(x, 2)}) * (2 * std::numbers::inv_sqrtpi) * g;
       })},

      {"tanh", from_result([](V g, V y) { return pointwise("tanh_backward", {g, y}); })},
      {"sigmoid", from_result([](V g, V y) { return pointwise("sigmoid_backward", {g, y}); })},
      {"relu", from_result([](V g, V y) { return pointwise("threshold_backward", {g, y, 0}); }),
       kCheap},
      {"relu6", from_input([](V g, V x) { return pointwise("hardtanh_backward", {g, x, 0, 6}); })},
      {"hardtanh", through("hardtanh_backward")},
      {"hardswish", through("hardswish_backward")},
      {"hardsigmoid", through("hardsigmoid_backward")},
      {"gelu", through("gelu_backward")},
      {"softplus", through("softplus_backward")},
      {"silu", silu},
      {"leaky_relu",
       [](Vjp& vjp) {
         vjp.give(0, pointwise("leaky_relu_backward", {vjp.gradient(), vjp[0], vjp[1], false}));
       }},
      {"elu",
       [](Vjp& vjp) {
         vjp.give(
             0, pointwise("elu_backward", {vjp.gradient(), vjp[1], vjp[2], vjp[3], false, vjp[0]}));
       }},
      {"mish", mish},
      {"log_sigmoid", from_input([](V g, V x) { return g * sigmoid(-x); })},
      {"glu", glu},
  };
}

}  // namespace framejit::ir::autodiff
