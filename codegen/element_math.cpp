// The polynomials are minimax fits of the relative error on the stated intervals.
#include "codegen/element_math.h"

#include <limits>
#include <numbers>

namespace framejit::codegen {
namespace {

using llvm::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
// ln 2 in two parts; the first is short enough that its multiples are exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

Value* real(Value* like, double value) { return llvm::ConstantFP::get(like->getType(), value); }
Value* integer(Value* like, int64_t value) {
  return llvm::ConstantInt::getSigned(like->getType(), value);
}
llvm::Type* bits_type(Value* x) {
  return x->getType()->getWithNewType(llvm::Type::getInt32Ty(x->getContext()));
}

}  // namespace

Value* ElementMath::mul_add(Value* a, Value* b, Value* c) {
  return b_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, c});
}

Value* ElementMath::polynomial(Value* x, std::initializer_list<double> highest_first) {
  Value* sum = nullptr;
  for (const double coefficient : highest_first) {
    sum = sum == nullptr ? real(x, coefficient) : mul_add(sum, x, real(x, coefficient));
  }
  return sum;
}

// Keeps NaN.
Value* ElementMath::at_most(Value* x, double limit) {
  return b_.CreateSelect(b_.CreateFCmpOLT(real(x, limit), x), real(x, limit), x);
}

Value* ElementMath::scale(Value* x, Value* exponent) {
  if (has_ldexp_) return b_.CreateLdexp(x, exponent);
  // In two steps, since the whole factor may be outside the normal range.
  Value* half = b_.CreateAShr(exponent, 1);
  for (Value* part : {half, b_.CreateSub(exponent, half)}) {
    Value* biased = b_.CreateAdd(part, integer(part, kExponentBias));
    x = b_.CreateFMul(x, b_.CreateBitCast(b_.CreateShl(biased, kMantissaBits), x->getType()));
  }
  return x;
}

// For x in [-104, 89], or NaN.
Value* ElementMath::exp_in_range(Value* x) {
  // Adding this leaves the nearest integer in the low bits.
  Value* rounder = real(x, 0x1.8p23);
  Value* shifted = mul_add(x, real(x, std::numbers::log2e), rounder);
  Value* n = b_.CreateFSub(shifted, rounder);
  Value* r = mul_add(n, real(x, -kLn2Low), mul_add(n, real(x, -kLn2High), x));
  Value* power =  // for |r| <= ln(2) / 2
      polynomial(r, {0.0013814558, 0.00836873613, 0.041668389, 0.166665211, 0.49999994, 1, 1});
  return scale(power, b_.CreateSub(b_.CreateBitCast(shifted, bits_type(x)),
                                   b_.CreateBitCast(rounder, bits_type(x))));
}

Value* ElementMath::exp(Value* x) {
  // Masked scores are common, and computing their underflow is slow on some processors.
  Value* vanishes = b_.CreateFCmpOLT(x, real(x, -104));
  Value* power = exp_in_range(b_.CreateSelect(vanishes, real(x, 0), at_most(x, 89)));
  return b_.CreateSelect(vanishes, real(x, 0), power);
}

Value* ElementMath::log(Value* x) {
  Value* is_subnormal = b_.CreateFCmpOLT(x, real(x, std::numeric_limits<float>::min()));
  Value* normal = b_.CreateSelect(is_subnormal, b_.CreateFMul(x, real(x, 0x1p23)), x);
  // normal = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  Value* bits = b_.CreateBitCast(normal, bits_type(x));
  Value* lowest = b_.CreateBitCast(real(x, std::numbers::sqrt2 / 2), bits_type(x));
  Value* exponent = b_.CreateAShr(b_.CreateSub(bits, lowest), kMantissaBits);
  Value* mantissa = b_.CreateSub(bits, b_.CreateShl(exponent, kMantissaBits));
  Value* f = b_.CreateFSub(b_.CreateBitCast(mantissa, x->getType()), real(x, 1));
  Value* n = b_.CreateFSub(b_.CreateSIToFP(exponent, x->getType()),
                           b_.CreateSelect(is_subnormal, real(x, kMantissaBits), real(x, 0)));

  Value* series = polynomial(f, {-0.0763442963, 0.127615497, -0.131601945, 0.142017618,
                                 -0.166233569, 0.200012267, -0.250008225, 0.333333313, -0.5});
  Value* small_terms = mul_add(b_.CreateFMul(f, f), series, b_.CreateFMul(n, real(x, kLn2Low)));
  Value* result = mul_add(n, real(x, kLn2High), b_.CreateFAdd(f, small_terms));

  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, kInfinity)), x, result);
  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, 0)), real(x, -kInfinity), result);
  return b_.CreateSelect(b_.CreateFCmpULT(x, real(x, 0)), llvm::ConstantFP::getNaN(x->getType()),
                         result);
}

Value* ElementMath::log1p(Value* x) {
  Value* sum = b_.CreateFAdd(x, real(x, 1));
  Value* rough = log(sum);
  // Puts back, to first order, what rounding the sum lost.
  Value* lost = b_.CreateFSub(x, b_.CreateFSub(sum, real(x, 1)));
  Value* correction = b_.CreateFDiv(lost, sum);
  Value* result = b_.CreateSelect(b_.CreateFCmpORD(correction, correction),
                                  b_.CreateFAdd(rough, correction), rough);
  return b_.CreateSelect(b_.CreateFCmpOEQ(sum, real(x, 1)), x, result);
}

Value* ElementMath::tanh(Value* x) {
  Value* size = b_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  Value* square = b_.CreateFMul(x, x);
  Value* series = polynomial(  // for |x| < 0.625
      square, {-0.00570499059, 0.0206390899, -0.0537397154, 0.133314416, -0.333332807});
  Value* near_zero = mul_add(b_.CreateFMul(series, square), size, size);
  Value* growth = exp_in_range(at_most(b_.CreateFAdd(size, size), 20));
  Value* far = b_.CreateFSub(real(x, 1), quotient(real(x, 2), b_.CreateFAdd(growth, real(x, 1))));
  return b_.CreateCopySign(b_.CreateSelect(b_.CreateFCmpOLT(size, real(x, 0.625)), near_zero, far),
                           x);
}

Value* ElementMath::erf(Value* x) {
  Value* size = at_most(b_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), 4);
  Value* series = polynomial(  // for |x| < 0.92
      b_.CreateFMul(size, size),
      {-0.00059995451, 0.00499486271, -0.0267677475, 0.112818472, -0.376124978, 0.128379151});
  Value* near_zero = mul_add(series, size, size);
  Value* decay = polynomial(  // log(1 - erf(x)) / x, up to 4, where the result rounds to 1
      size, {-1.12314656e-05, 0.000322805397, -0.00364246499, 0.0237620752, -0.10623689,
             -0.635151327, -1.12864852});
  Value* far = b_.CreateFSub(real(x, 1), exp_in_range(b_.CreateFMul(decay, size)));
  return b_.CreateCopySign(b_.CreateSelect(b_.CreateFCmpOLT(size, real(x, 0.92)), near_zero, far),
                           x);
}

}  // namespace framejit::codegen
