#include "codegen/cuda/gpu_math.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>

namespace framejit::codegen {
namespace {

using ir::Primitive;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;
namespace numbers = std::numbers;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Adding one of these to a float or a double leaves the nearest integer in the low bits.
constexpr double kFloatRounder = 0x1.8p23;
constexpr double kDoubleRounder = 0x1.8p52;
constexpr double kLn2Rest = 0x1.abc9e3b39803fp-56;  // what numbers::ln2 lacks
constexpr std::array kQuarterTurn = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr double kLargeAngle = 0x1p15;
// Row n is 2 / pi without its first 24 * n bits, as the sum of two doubles.
constexpr std::array<std::array<double, 2>, 5> kQuartersPerRadian = {{
    {0x1.45f306dc9c883p-1, -0x1.6b01ec5417056p-55},
    {0x1.b9391054a7f0ap-26, -0x1.505c1596447e5p-81},
    {0x1.529fc2757d1f5p-52, 0x1.a6ee06db14acdp-107},
    {0x1.3abe8fa9a6ee0p-75, 0x1.b6c52b3278872p-129},
    {0x1.ea69bb81b6c53p-97, -0x1.3361de37df00dp-151},
}};

Value* real(Value* like, double value) { return llvm::ConstantFP::get(like->getType(), value); }

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

}  // namespace

Value* GpuMath::call(Primitive function, std::span<Value* const> operands) {
  Value* x = operands.front();
  const bool is_double = x->getType()->isDoubleTy();
  const auto wide = [&] { return b_.CreateFPExt(x, b_.getDoubleTy()); };
  const auto times = [&](Value* a, double factor) { return b_.CreateFMul(a, real(a, factor)); };
  const auto narrow = [&](Value* a) { return b_.CreateFPTrunc(a, x->getType()); };
  switch (function) {
      // clang-format off
    case Primitive::kExp: return is_double ? exp_double(x) : exp_float(x);
    case Primitive::kLog: return log_double(x);  // ElementMath has the float32 form.
    case Primitive::kTanh: return tanh(x);
    case Primitive::kErf: return erf(x);
    case Primitive::kExpm1: return expm1(x);
    case Primitive::kExp2: return narrow(exp_double(times(wide(), numbers::ln2)));
    case Primitive::kLog2: return narrow(times(log_double(wide()), numbers::log2e));
    case Primitive::kLog10: return narrow(times(log_double(wide()), numbers::log10e));
    case Primitive::kSin: return b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, 0)), x, sine(x, 0));
    case Primitive::kCos: return sine(x, 1);
    case Primitive::kPow: return pow(x, operands.back());
      // clang-format on
    default:
      throw std::logic_error("framejit: no CUDA form of " + std::string(info(function).name));
  }
}

Value* GpuMath::quotient(Value* dividend, Value* divisor) {
  return b_.CreateIntrinsic(intrinsic::nvvm_div_full, {}, {dividend, divisor});
}

Value* GpuMath::absolute(Value* x) { return b_.CreateUnaryIntrinsic(intrinsic::fabs, x); }

// Loses accuracy as x grows, but tanh and erf then hardly depend on it.
Value* GpuMath::exp_in_range(Value* x) {
  return b_.CreateUnaryIntrinsic(intrinsic::nvvm_ex2_approx_ftz,
                                 b_.CreateFMul(x, real(x, numbers::log2e)));
}

// 2^n times the hardware's 2^rest. Beyond the normal range of n, the rest takes what is left.
Value* GpuMath::exp_float(Value* x) {
  constexpr double kBiased = kFloatRounder + 127;
  constexpr double kLog2eHigh = static_cast<float>(numbers::log2e);
  Value* shifted = mul_add(x, real(x, kLog2eHigh), real(x, kBiased));
  shifted =
      b_.CreateMinNum(b_.CreateMaxNum(shifted, real(x, kBiased - 126)), real(x, kBiased + 127));
  Value* minus_n = b_.CreateFSub(real(x, kBiased), shifted);
  Value* rest =
      mul_add(x, real(x, numbers::log2e - kLog2eHigh), mul_add(x, real(x, kLog2eHigh), minus_n));
  Value* scale = b_.CreateShl(b_.CreateBitCast(shifted, b_.getInt32Ty()), 23);
  return b_.CreateFMul(b_.CreateUnaryIntrinsic(intrinsic::nvvm_ex2_approx_ftz, rest),
                       b_.CreateBitCast(scale, x->getType()));
}

// The terms of the exponential's series between two powers, divided by the first power of x.
Value* GpuMath::exp_series(Value* x, int first_power, int last_power) {
  Value* sum = real(x, inverse_factorial(last_power));
  for (int power = last_power; power-- > first_power;) {
    sum = mul_add(sum, x, real(x, inverse_factorial(power)));
  }
  return sum;
}

Value* GpuMath::expm1(Value* x) {
  Value* near_zero = b_.CreateCopySign(mul_add(b_.CreateFMul(x, x), exp_series(x, 2, 11), x), x);
  return b_.CreateSelect(b_.CreateFCmpOLT(absolute(x), real(x, 1)), near_zero,
                         b_.CreateFSub(exp_float(x), real(x, 1)));
}

Value* GpuMath::exp_double(Value* x) {
  x = at_most(b_.CreateSelect(b_.CreateFCmpOLT(x, real(x, -746)), real(x, -746), x), 710);
  Value* shifted = mul_add(x, real(x, numbers::log2e), real(x, kDoubleRounder));
  Value* n = b_.CreateFSub(shifted, real(x, kDoubleRounder));
  Value* rest = mul_add(n, real(x, -kLn2Rest), mul_add(n, real(x, -numbers::ln2), x));
  Value* result = exp_series(rest, 0, 13);
  // In two steps, since the whole factor may be outside the normal range.
  Value* exponent = b_.CreateTrunc(b_.CreateBitCast(shifted, b_.getInt64Ty()), b_.getInt32Ty());
  Value* half = b_.CreateAShr(exponent, 1);
  for (Value* part : {half, b_.CreateSub(exponent, half)}) {
    Value* biased = b_.CreateZExt(b_.CreateAdd(part, b_.getInt32(1023)), b_.getInt64Ty());
    result = b_.CreateFMul(result, b_.CreateBitCast(b_.CreateShl(biased, 52), x->getType()));
  }
  return result;
}

Value* GpuMath::log_double(Value* x) {
  constexpr int kMantissaBits = 52;
  Value* is_subnormal = b_.CreateFCmpOLT(x, real(x, std::numeric_limits<double>::min()));
  Value* normal = b_.CreateSelect(is_subnormal, b_.CreateFMul(x, real(x, 0x1p52)), x);
  // normal = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  Value* bits = b_.CreateBitCast(normal, b_.getInt64Ty());
  Value* lowest = b_.CreateBitCast(real(x, numbers::sqrt2 / 2), b_.getInt64Ty());
  Value* exponent = b_.CreateAShr(b_.CreateSub(bits, lowest), kMantissaBits);
  Value* mantissa = b_.CreateSub(bits, b_.CreateShl(exponent, kMantissaBits));
  Value* f = b_.CreateFSub(b_.CreateBitCast(mantissa, x->getType()), real(x, 1));
  Value* n = b_.CreateFSub(b_.CreateSIToFP(b_.CreateTrunc(exponent, b_.getInt32Ty()), x->getType()),
                           b_.CreateSelect(is_subnormal, real(x, kMantissaBits), real(x, 0)));

  // log(1 + f) = 2 atanh(s) = f - s * (f - 2 s^2 / 3 - 2 s^4 / 5 - ...)
  Value* s = b_.CreateFDiv(f, b_.CreateFAdd(f, real(x, 2)));
  Value* square = b_.CreateFMul(s, s);
  Value* series = real(x, 2.0 / 21);
  for (int odd = 19; odd >= 3; odd -= 2) series = mul_add(series, square, real(x, 2.0 / odd));
  Value* small_terms =
      mul_add(s, mul_add(series, square, b_.CreateFNeg(f)), b_.CreateFMul(n, real(x, kLn2Rest)));
  Value* result = mul_add(n, real(x, numbers::ln2), b_.CreateFAdd(f, small_terms));

  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, kInfinity)), x, result);
  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, 0)), real(x, -kInfinity), result);
  return b_.CreateSelect(b_.CreateFCmpULT(x, real(x, 0)), llvm::ConstantFP::getNaN(x->getType()),
                         result);
}

// In double, where the product keeps enough bits for any result that a float can hold.
Value* GpuMath::pow(Value* base, Value* exponent) {
  const auto widen = [&](Value* x) { return b_.CreateFPExt(x, b_.getDoubleTy()); };
  const auto is = [&](Value* x, double value) { return b_.CreateFCmpOEQ(x, real(x, value)); };
  const auto is_whole = [&](Value* x) {
    return b_.CreateFCmpOEQ(b_.CreateUnaryIntrinsic(intrinsic::trunc, x), x);
  };
  Value* size = absolute(base);
  Value* result = b_.CreateFPTrunc(
      exp_double(b_.CreateFMul(widen(exponent), log_double(widen(size)))), base->getType());
  result = b_.CreateSelect(b_.CreateAnd(is(size, 1), is(absolute(exponent), kInfinity)),
                           real(base, 1), result);
  Value* is_even = is_whole(b_.CreateFMul(exponent, real(base, 0.5)));
  result = b_.CreateSelect(b_.CreateAnd(is_whole(exponent), b_.CreateNot(is_even)),
                           b_.CreateCopySign(result, base), result);
  Value* is_negative =
      b_.CreateAnd(b_.CreateFCmpOLT(base, real(base, 0)), b_.CreateNot(is(size, kInfinity)));
  result = b_.CreateSelect(b_.CreateAnd(is_negative, b_.CreateNot(is_whole(exponent))),
                           llvm::ConstantFP::getNaN(base->getType()), result);
  return b_.CreateSelect(b_.CreateOr(is(base, 1), is(exponent, 0)), real(base, 1), result);
}

// A large float is a multiple of a power of two, so the first bits of 2 / pi add only whole turns.
GpuMath::Angle GpuMath::reduce_large_angle(Value* x) {
  Value* wide = b_.CreateFPExt(x, b_.getDoubleTy());
  Value* high = real(wide, kQuartersPerRadian[0][0]);
  Value* low = real(wide, kQuartersPerRadian[0][1]);
  for (int row = 1; row < std::ssize(kQuartersPerRadian); ++row) {
    Value* suits = b_.CreateFCmpOGE(absolute(x), real(x, std::ldexp(1, (24 * row) + 25)));
    high = b_.CreateSelect(suits, real(wide, kQuartersPerRadian[row][0]), high);
    low = b_.CreateSelect(suits, real(wide, kQuartersPerRadian[row][1]), low);
  }
  Value* shifted = mul_add(wide, high, real(wide, kDoubleRounder));
  Value* minus_quarters = b_.CreateFSub(real(wide, kDoubleRounder), shifted);
  Value* rest = mul_add(wide, low, mul_add(wide, high, minus_quarters));
  return {b_.CreateTrunc(b_.CreateBitCast(shifted, b_.getInt64Ty()), b_.getInt32Ty()),
          b_.CreateFPTrunc(b_.CreateFMul(rest, real(wide, numbers::pi / 2)), x->getType())};
}

GpuMath::Angle GpuMath::reduce_angle(Value* x) {
  Value* shifted = mul_add(x, real(x, 2 * numbers::inv_pi), real(x, kFloatRounder));
  Value* n = b_.CreateFSub(shifted, real(x, kFloatRounder));
  Angle small{b_.CreateBitCast(shifted, b_.getInt32Ty()), x};
  for (const double part : kQuarterTurn) small.rest = mul_add(n, real(x, -part), small.rest);

  llvm::BasicBlock* before = b_.GetInsertBlock();
  auto* slow = llvm::BasicBlock::Create(b_.getContext(), "", before->getParent());
  auto* after = llvm::BasicBlock::Create(b_.getContext(), "", before->getParent());
  b_.CreateCondBr(b_.CreateFCmpOGT(absolute(x), real(x, kLargeAngle)), slow, after);
  b_.SetInsertPoint(slow);
  const Angle large = reduce_large_angle(x);
  b_.CreateBr(after);
  b_.SetInsertPoint(after);
  const auto either = [&](Value* if_small, Value* if_large) {
    llvm::PHINode* value = b_.CreatePHI(if_small->getType(), 2);
    value->addIncoming(if_small, before);
    value->addIncoming(if_large, slow);
    return value;
  };
  return {either(small.quarters, large.quarters), either(small.rest, large.rest)};
}

Value* GpuMath::sine(Value* x, int quarters_ahead) {
  constexpr auto kTerm = inverse_factorial;
  const auto [quarters, rest] = reduce_angle(x);
  Value* square = b_.CreateFMul(rest, rest);
  Value* odd = mul_add(polynomial(square, {kTerm(9), -kTerm(7), kTerm(5), -kTerm(3)}),
                       b_.CreateFMul(square, rest), rest);
  Value* even = polynomial(square, {-kTerm(10), kTerm(8), -kTerm(6), kTerm(4), -kTerm(2), 1});
  Value* quadrant = b_.CreateAdd(quarters, b_.getInt32(quarters_ahead));
  Value* result = b_.CreateSelect(b_.CreateIsNull(b_.CreateAnd(quadrant, 1)), odd, even);
  return b_.CreateSelect(b_.CreateIsNull(b_.CreateAnd(quadrant, 2)), result, b_.CreateFNeg(result));
}

}  // namespace framejit::codegen
