// Derivatives of arithmetic, elementary functions, activations and reductions.
#include <numbers>

#include "ir/autodiff/vjp.h"

namespace framejit::ir::autodiff {
namespace {

using enum VjpRow::Trait;
using Formula = Value (*)(const Value& gradient, const Value& saved);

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

// Where the overload names its dimensions, if it does.
constexpr size_t kEverything = 9;
constexpr size_t kNamed = 1;

VjpRule total(size_t dims_at, bool averages) {
  return [=](Vjp& vjp) {
    const Shape& sizes = vjp.tensor(0).sizes();
    const DimSet dims = vjp.dims(dims_at, sizes.size());
    Size count = 1;
    for (size_t dim = 0; dim < sizes.size(); ++dim) count *= dims[dim] ? sizes[dim] : 1;
    const Value g = with_reduced_dims(vjp.gradient(), sizes, dims);
    vjp.give(0, (averages ? g.divided_by_count(count) : g).expand(sizes));
  };
}

void extreme(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const DimSet dims = vjp.dims(kNamed, x.rank());
  const Value is_extreme = compare("eq", x, with_reduced_dims(vjp.result(), x.sizes(), dims));
  const Value ties = is_extreme.to(DType::kInt64).sum(dims);
  vjp.give(0, with_reduced_dims(vjp.gradient(), x.sizes(), dims) / ties * is_extreme);
}

void log_sum_exp(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const DimSet dims = vjp.dims(kNamed, x.rank());
  const Value weights = pointwise("exp", {x - with_reduced_dims(vjp.result(), x.sizes(), dims)});
  vjp.give(0, with_reduced_dims(vjp.gradient(), x.sizes(), dims) * weights);
}

VjpRule softmax(std::string_view backward) {
  return [=](Vjp& vjp) {
    const Value y = vjp.result();
    vjp.give(0, call(backward, {vjp.gradient(), y, vjp.dim(1, y.rank()), y.dtype()},
                     y.contiguous_type(y.sizes())));
  };
}

}  // namespace

VjpRows pointwise_vjps() {
  using V = const Value&;
  return {
      {"add.Tensor", scaled_sum(0, 1, false), kCheap},
      {"sub.Tensor", scaled_sum(0, 1, true), kCheap},
      {"rsub.Scalar", scaled_sum(1, 0, true), kCheap},
      {"mul.Tensor", multiply, kScales},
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

      {"exp", from_result([](V g, V y) { return g * y; })},
      {"expm1", from_result([](V g, V y) { return g * (y + 1); })},
      {"log", from_input([](V g, V x) { return g / x; })},
      {"log1p", from_input([](V g, V x) { return g / (x + 1); })},
      {"sqrt", from_result([](V g, V y) { return g / (y * 2); })},
      {"rsqrt", from_result([](V g, V y) { return g * -0.5 * power(y, 3); })},
      {"reciprocal", from_result([](V g, V y) { return -g * (y * y); })},
      {"sin", from_input([](V g, V x) { return g * pointwise("cos", {x}); })},
      {"cos", from_input([](V g, V x) { return g * -pointwise("sin", {x}); })},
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

      {"sum", total(kEverything, false)},
      {"sum.dim_IntList", total(kNamed, false)},
      {"mean", total(kEverything, true)},
      {"mean.dim", total(kNamed, true)},
      {"amax amin", extreme},
      {"logsumexp", log_sum_exp},
      {"softmax.int", softmax("_softmax_backward_data")},
      {"log_softmax.int", softmax("_log_softmax_backward_data")},
  };
}

}  // namespace framejit::ir::autodiff
