// Arithmetic, comparisons, logic and elementary functions.
#include <cmath>
#include <limits>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

using enum Primitive;
using Binary = Expr (*)(const Expr&, const Expr&);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr first_argument(RuleCall& op) { return op.tensor(0).widened(); }

Rule math(Primitive primitive) {
  return [primitive](RuleCall& op) { return apply(primitive, {op.floating(0)}); };
}

Rule rounding(Primitive primitive) {
  return [primitive](RuleCall& op) {
    const Expr x = first_argument(op);
    return is_floating(x.dtype()) ? apply(primitive, {x}) : x;
  };
}

Rule binary(Binary compute) {
  return [compute](RuleCall& op) {
    const DType dtype = op.promoted({0, 1});
    const Expr left = op.value(0, dtype);
    return compute(left, op.value(1, dtype));
  };
}

template <Primitive kPrimitive>
Expr primitive(const Expr& left, const Expr& right) {
  return apply(kPrimitive, {left, right});
}

DType floating_promoted(const RuleCall& op) {
  const DType dtype = op.promoted({0, 1});
  return is_floating(dtype) ? dtype : op.result_dtype();
}

Rule floating_binary(Primitive primitive) {
  return [primitive](RuleCall& op) {
    const DType dtype = floating_promoted(op);
    return apply(primitive, {op.value(0, dtype), op.value(1, dtype)});
  };
}

Rule logical(Primitive primitive) {
  return [primitive](RuleCall& op) {
    const DType dtype = op.promoted({0, 1});
    return apply(primitive,
                 {op.value(0, dtype).to(DType::kBool), op.value(1, dtype).to(DType::kBool)});
  };
}

// On CUDA, eager does not round a scalar to a half type before it adds or multiplies.
Expr term(RuleCall& op, size_t position, DType dtype) {
  return op.value(position, op.is_host_scalar(position) ? widened(dtype) : dtype);
}

// first + alpha * second, or minus.
Rule scaled_sum(size_t first, size_t second, Primitive combine) {
  return [=](RuleCall& op) {
    const DType dtype = op.promoted({0, 1});
    const Expr left = term(op, first, dtype);
    const Expr right = term(op, second, dtype);
    if (op.is_constant(2, 1)) return apply(combine, {left, right});
    const Expr alpha = term(op, 2, dtype);
    return mul_add(right, combine == kSub ? -alpha : alpha, left);
  };
}

Expr scale_on_cuda(RuleCall& op, Primitive primitive, DType dtype) {
  if (primitive == kMul) return term(op, 0, dtype) * term(op, 1, dtype);
  const Expr dividend = op.value(0, dtype);
  if (!op.is_host_scalar(1)) return dividend / op.value(1, dtype);
  return dividend * (1 / op.value(1, DType::kFloat64)).to(dividend.dtype());
}

// When it multiplies or divides a half type by one element on the CPU, eager does not round that
// element.
Rule scaling(Primitive primitive) {
  return [primitive](RuleCall& op) {
    const DType dtype = primitive == kDiv ? floating_promoted(op) : op.promoted({0, 1});
    if (op.is_on_cuda()) return scale_on_cuda(op, primitive, dtype);
    const bool is_one_element =
        !op.is_tensor(1) || span_of(op.tensor(1).sizes(), op.tensor(1).view().strides) == 1;
    return apply(primitive,
                 {op.value(0, dtype), op.value(1, is_one_element ? widened(dtype) : dtype)});
  };
}

Expr signs_differ(const Expr& remainder, const Expr& divisor) {
  return not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

Expr python_remainder(const Expr& a, const Expr& b) {
  const Expr remainder = apply(kRem, a, b);
  return where(signs_differ(remainder, b), remainder + b, remainder);
}

Expr truncated_quotient(const Expr& a, const Expr& b) {
  return is_floating(a.dtype()) ? apply(kTrunc, {a / b}) : a / b;
}

// Floors the exact quotient, which the rounded one may overshoot.
Expr floored_quotient(const Expr& a, const Expr& b) {
  const Expr remainder = apply(kRem, a, b);
  const Expr borrow = signs_differ(remainder, b).to(a.dtype());
  if (!is_floating(a.dtype())) return (a / b) - borrow;
  const Expr quotient = ((a - remainder) / b) - borrow;
  const Expr floored = apply(kFloor, {quotient});
  const Expr nearest = where(quotient - floored > 0.5, floored + 1, floored);
  return where(equal(b, 0), a / b, where(equal(quotient, 0), apply(kCopySign, 0, a / b), nearest));
}

Expr divide_with(RuleCall& op, Binary compute) {
  const DType dtype = op.promoted({0, 1});
  require(!is_half(dtype));  // eager rounds after some steps and not others
  const Expr dividend = op.value(0, dtype);
  const Expr divisor = op.value(1, dtype);
  const PrimitiveNode& source = op.builder().node(divisor.view().node);
  const bool is_constant = source.kind == NodeKind::kConstant;
  // On CUDA, eager multiplies by a scalar's reciprocal, and gives what the GPU gives for x / 0.
  if (op.is_on_cuda()) {
    require(is_floating(dtype) ? !op.is_host_scalar(1) : is_constant && source.bits != 0);
  }
  if (!is_floating(dtype) && !is_constant) op.fail_if(equal(divisor, 0));
  return compute(dividend, divisor);
}

Rule division(Binary compute) {
  return [compute](RuleCall& op) { return divide_with(op, compute); };
}

RuleResults divide_with_mode(RuleCall& op) {
  if (!op.has(2)) return scaling(kDiv)(op);
  return divide_with(op, op.string(2) == "floor" ? floored_quotient : truncated_quotient);
}

Expr integer_power(const Expr& base, int64_t exponent) {
  if (exponent == 0) return base.constant(1);
  if (exponent == 1) return base;
  const Expr root = integer_power(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

Expr power_of_constant(RuleCall& op) {
  const Expr base = op.value(0, op.result_dtype());
  const double exponent = op.real(1);
  if (!is_floating(base.dtype())) {
    require(exponent >= 0);
    return integer_power(base, op.integer(1));
  }
  if (exponent == 0 || exponent == 1 || exponent == 2 || exponent == 3) {
    return integer_power(base, static_cast<int64_t>(exponent));
  }
  require(op.result_dtype() != DType::kFloat16);  // which has no special cases in eager
  if (exponent == 0.5) return sqrt(base);
  if (exponent == -0.5) return 1 / sqrt(base);
  if (exponent == -1) return 1 / base;
  if (exponent == -2) return 1 / (base * base);
  // Eager keeps the exponent as a double. Rounded to a whole number, it would suit negative bases.
  const double rounded = base.dtype() == DType::kFloat32 ? static_cast<float>(exponent) : exponent;
  require(rounded == exponent || rounded != std::trunc(rounded));
  return apply(kPow, base, op.value(1, op.result_dtype()));
}

Expr power(RuleCall& op) {
  const DType dtype = op.promoted({0, 1});
  require(is_floating(dtype));
  return apply(kPow, {op.value(0, dtype), op.value(1, dtype)});
}

Rule clamp(size_t low, size_t high) {
  return [=](RuleCall& op) {
    const DType dtype = op.promoted({0, low, high});
    Expr x = op.value(0, dtype);
    if (op.has(low)) x = maximum(x, op.value(low, dtype));
    if (op.has(high)) x = minimum(x, op.value(high, dtype));
    return x;
  };
}

Expr interpolate(RuleCall& op) {
  const DType dtype = op.result_dtype();
  const Expr start = op.value(0, dtype);
  const Expr end = op.value(1, dtype);
  const Expr weight = op.value(2, op.is_tensor(2) ? dtype : widened(dtype));
  const Expr is_near_start = abs(weight) < 0.5;
  return mul_add(where(is_near_start, weight, weight - 1), end - start,
                 where(is_near_start, start, end));
}

Expr add_combined_on_cuda(RuleCall& op, Primitive combine, DType dtype) {
  const Expr self = op.value(0, dtype);
  const Expr first = op.value(1, dtype);
  const Expr second = term(op, 2, dtype);
  if (combine == kMul && op.is_constant(3, 1)) return mul_add(first, second, self);
  return mul_add(op.value(3, widened(dtype)), apply(combine, {first, second}), self);
}

// self + value * first (combined with) second.
Rule add_combined(Primitive combine) {
  return [combine](RuleCall& op) {
    const DType dtype = op.promoted({0, 1, 2});
    require(is_floating(dtype) || combine == kMul);
    if (op.is_on_cuda()) return add_combined_on_cuda(op, combine, dtype);
    const Expr scaled = op.value(3, widened(dtype)) * op.value(1, dtype);
    const Expr second = op.value(2, dtype);
    const Expr self = op.value(0, dtype);
    return combine == kMul ? mul_add(scaled, second, self) : self + (scaled / second);
  };
}

Expr nan_to_num(RuleCall& op) {
  const Expr x = first_argument(op);
  const DType dtype = op.result_dtype();
  require(is_floating(dtype));
  const auto replacement = [&](size_t position, double otherwise) {
    return x.constant(op.has(position) ? op.real(position) : otherwise);
  };
  Expr result = where(is_nan(x), replacement(1, 0), x);
  result = where(equal(x, kInfinity), replacement(2, largest_finite(dtype)), result);
  return where(equal(x, -kInfinity), replacement(3, -largest_finite(dtype)), result);
}

Rule floating_test(Expr (*test)(const Expr&)) {
  return [test](RuleCall& op) {
    const Expr x = first_argument(op);
    return test(is_floating(x.dtype()) ? x : x.to(DType::kFloat32));
  };
}

Expr sign(RuleCall& op) {
  const Expr x = first_argument(op);
  return (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
}

Expr select(RuleCall& op) {
  const Expr if_true = op.value(1, op.result_dtype());
  return where(op.tensor(0), if_true, op.value(2, op.result_dtype()));
}

Expr masked_fill(RuleCall& op) {
  const Expr self = op.tensor(0);
  // Eager raises if a tensor's value does not fit.
  require(!op.is_tensor(2) || op.tensor(2).dtype() == self.dtype());
  return where(op.tensor(1), op.value(2, self.dtype()).to(self.dtype()), self);
}

}  // namespace

Rule floating_unary(Expr (*compute)(const Expr&)) {
  return [compute](RuleCall& op) { return compute(op.floating(0)); };
}

RuleRows arithmetic_rules() {
  return {
      {"add.Tensor add.Scalar", scaled_sum(0, 1, kAdd)},
      {"sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar", scaled_sum(0, 1, kSub)},
      {"rsub.Tensor rsub.Scalar", scaled_sum(1, 0, kSub)},
      {"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", scaling(kMul)},
      {"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar",
       scaling(kDiv)},
      {"div.Tensor_mode div.Scalar_mode", divide_with_mode},
      {"floor_divide floor_divide.Tensor floor_divide.Scalar", division(floored_quotient)},
      {"remainder.Tensor remainder.Scalar", division(python_remainder)},
      {"fmod.Tensor fmod.Scalar", division(primitive<kRem>)},
      {"pow.Tensor_Scalar", power_of_constant},
      {"pow.Tensor_Tensor pow.Scalar",
       [](RuleCall& op) { return op.is_tensor(1) ? power(op) : power_of_constant(op); }},
      {"square", [](RuleCall& op) { return integer_power(op.value(0, op.result_dtype()), 2); }},
      {"addcmul", add_combined(kMul)},
      {"addcdiv", add_combined(kDiv)},
      {"lerp.Scalar lerp.Tensor", interpolate},
      {"maximum max.other", binary(primitive<kMax>)},
      {"minimum min.other", binary(primitive<kMin>)},
      {"clamp clamp.Tensor clip clip.Tensor", clamp(1, 2)},
      {"clamp_min clamp_min.Tensor", clamp(1, kAbsent)},
      {"clamp_max clamp_max.Tensor", clamp(kAbsent, 1)},
      {"where.self where.ScalarSelf where.ScalarOther where.Scalar", select},
      {"masked_fill.Scalar masked_fill.Tensor", masked_fill},
      {"nan_to_num", nan_to_num},
      {"neg negative", [](RuleCall& op) { return -first_argument(op); }},
      {"abs absolute", [](RuleCall& op) { return abs(first_argument(op)); }},
      {"sign sgn", sign},

      {"eq.Tensor eq.Scalar", binary(primitive<kEqual>)},
      {"ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar", binary(primitive<kNotEqual>)},
      {"lt.Tensor lt.Scalar less.Tensor less.Scalar", binary(primitive<kLess>)},
      {"le.Tensor le.Scalar", binary(primitive<kLessEqual>)},
      {"gt.Tensor gt.Scalar greater.Tensor greater.Scalar",
       binary([](const Expr& a, const Expr& b) { return a > b; })},
      {"ge.Tensor ge.Scalar", binary([](const Expr& a, const Expr& b) { return a >= b; })},
      {"isnan", floating_test(is_nan)},
      {"isinf", floating_test([](const Expr& x) { return equal(abs(x), kInfinity); })},
      {"isfinite", floating_test([](const Expr& x) { return abs(x) < kInfinity; })},
      {"signbit", floating_test([](const Expr& x) { return apply(kCopySign, 1, x) < 0; })},

      {"bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar",
       binary(primitive<kAnd>)},
      {"bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar", binary(primitive<kOr>)},
      {"bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar",
       binary(primitive<kXor>)},
      {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor "
       "__lshift__.Scalar",
       binary(primitive<kShiftLeft>)},
      {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor "
       "__rshift__.Scalar",
       binary(primitive<kShiftRight>)},
      {"bitwise_not", [](RuleCall& op) { return ~op.tensor(0); }},
      {"logical_and", logical(kAnd)},
      {"logical_or", logical(kOr)},
      {"logical_xor", logical(kXor)},
      {"logical_not", [](RuleCall& op) { return ~op.tensor(0).to(DType::kBool); }},

      {"floor", rounding(kFloor)},
      {"ceil", rounding(kCeil)},
      {"trunc", rounding(kTrunc)},
      {"round", rounding(kRound)},
      {"frac", floating_unary([](const Expr& x) { return x - apply(kTrunc, {x}); })},
      {"reciprocal", floating_unary([](const Expr& x) { return 1 / x; })},
      {"rsqrt", floating_unary([](const Expr& x) { return 1 / sqrt(x); })},
      {"sqrt", math(kSqrt)},
      {"exp", math(kExp)},
      {"exp2", math(kExp2)},
      {"expm1", math(kExpm1)},
      {"log", math(kLog)},
      {"log2", math(kLog2)},
      {"log10", math(kLog10)},
      {"log1p", math(kLog1p)},
      {"sin", math(kSin)},
      {"cos", math(kCos)},
      {"tan", math(kTan)},
      {"asin", math(kAsin)},
      {"acos", math(kAcos)},
      {"atan", math(kAtan)},
      {"sinh", math(kSinh)},
      {"cosh", math(kCosh)},
      {"tanh", math(kTanh)},
      {"erf", math(kErf)},
      {"atan2", floating_binary(kAtan2)},
      {"copysign.Tensor copysign.Scalar", floating_binary(kCopySign)},
  };
}

}  // namespace framejit::ir
