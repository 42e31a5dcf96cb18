#include "codegen/element_emitter.h"

#include <c10/util/TypeCast.h>
#include <llvm/IR/PatternMatch.h>

#include <bit>
#include <cmath>
#include <stdexcept>

#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using ir::DType;
using ir::Primitive;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr uint64_t kHighHalf = 0xffff0000;

llvm::Type* shaped_like(Value* like, llvm::Type* element) {
  return like->getType()->getWithNewType(element);
}

Value* integer(Value* like, int64_t value) {
  return llvm::ConstantInt::get(like->getType(), value, true, true);
}

// Whether a NaN here has nothing in its low 16 bits. Arithmetic hands on an operand's NaN, or makes
// the default one.
bool has_short_nans(Value* value, int depth = 0) {
  using namespace llvm::PatternMatch;
  constexpr int kDeepest = 3;
  if (match(value, m_NonNaN()) || match(value, m_BitCast(m_Shl(m_Value(), m_SpecificInt(16)))) ||
      match(value, m_BitCast(m_And(m_Value(), m_SpecificInt(kHighHalf))))) {
    return true;
  }
  const auto* arithmetic = llvm::dyn_cast<llvm::BinaryOperator>(value);
  return arithmetic != nullptr && depth < kDeepest &&
         has_short_nans(arithmetic->getOperand(0), depth + 1) &&
         has_short_nans(arithmetic->getOperand(1), depth + 1);
}

// A double as a float whose last bit is set if anything was lost, so that rounding it on to a half
// type gives what rounding the double once would.
Value* narrow_to_odd(llvm::IRBuilderBase& b, Value* wide) {
  llvm::Type* floats = wide->getType()->getWithNewType(b.getFloatTy());
  llvm::Type* words = wide->getType()->getWithNewType(b.getInt32Ty());
  Value* nearest = b.CreateFPTrunc(wide, floats);
  Value* back = b.CreateFPExt(nearest, wide->getType());
  Value* is_negative = b.CreateFCmpOLT(wide, llvm::Constant::getNullValue(wide->getType()));
  Value* grew =
      b.CreateSelect(is_negative, b.CreateFCmpOLT(back, wide), b.CreateFCmpOGT(back, wide));
  Value* truncated = b.CreateSub(b.CreateBitCast(nearest, words), b.CreateZExt(grew, words));
  Value* is_inexact = b.CreateZExt(b.CreateFCmpONE(back, wide), words);
  return b.CreateBitCast(b.CreateOr(truncated, is_inexact), floats);
}

}  // namespace

llvm::Type* ElementEmitter::register_type(DType dtype) const {
  if (dtype == DType::kBool) return b_.getInt1Ty();
  if (!is_floating(dtype)) return b_.getIntNTy(8 * byte_size(dtype));
  return dtype == DType::kFloat64 ? b_.getDoubleTy() : b_.getFloatTy();
}

llvm::Type* ElementEmitter::memory_type(DType dtype) const {
  if (dtype == DType::kBool) return b_.getInt8Ty();
  return is_half(dtype) ? b_.getInt16Ty() : register_type(dtype);
}

Value* ElementEmitter::from_memory(Value* stored, DType dtype) {
  if (dtype == DType::kBool) return b_.CreateIsNotNull(stored);
  if (!is_half(dtype)) return stored;
  llvm::Type* floats = shaped_like(stored, b_.getFloatTy());
  if (dtype == DType::kFloat16) {
    return b_.CreateFPExt(b_.CreateBitCast(stored, shaped_like(stored, b_.getHalfTy())), floats);
  }
  Value* wide = b_.CreateZExt(stored, shaped_like(stored, b_.getInt32Ty()));
  return b_.CreateBitCast(b_.CreateShl(wide, 16), floats);
}

Value* ElementEmitter::to_memory(Value* value, DType dtype) {
  llvm::Type* stored = shaped_like(value, memory_type(dtype));
  if (dtype == DType::kBool) return b_.CreateZExt(value, stored);
  if (!is_half(dtype)) return value;
  if (dtype == DType::kFloat16) {
    return b_.CreateBitCast(b_.CreateFPTrunc(value, shaped_like(value, b_.getHalfTy())), stored);
  }
  Value* bits = b_.CreateBitCast(value, shaped_like(value, b_.getInt32Ty()));
  return b_.CreateTrunc(b_.CreateLShr(bits, 16), stored);
}

Value* ElementEmitter::constant(int64_t bits, DType dtype) const {
  llvm::Type* type = register_type(dtype);
  if (is_floating(dtype)) return llvm::ConstantFP::get(type, std::bit_cast<double>(bits));
  return llvm::ConstantInt::get(type, bits, true, true);
}

Value* ElementEmitter::identity(Primitive combine, DType dtype) const {
  llvm::Type* type = register_type(dtype);
  if (combine == Primitive::kAdd || combine == Primitive::kOr) {
    return llvm::Constant::getNullValue(type);
  }
  const bool is_product = combine == Primitive::kMul || combine == Primitive::kAnd;
  const bool is_max = combine == Primitive::kMax;
  if (is_floating(dtype)) {
    return is_product ? llvm::ConstantFP::get(type, 1)
                      : llvm::ConstantFP::getInfinity(type, is_max);
  }
  if (is_product) return llvm::ConstantInt::get(type, 1);
  const unsigned width = type->getIntegerBitWidth();
  const llvm::APInt lowest =
      is_signed(dtype) ? llvm::APInt::getSignedMinValue(width) : llvm::APInt::getZero(width);
  return llvm::ConstantInt::get(type, is_max ? lowest : ~lowest);
}

Value* ElementEmitter::round_to_half(Value* value, DType dtype) {
  if (dtype == DType::kFloat16) return from_memory(to_memory(value, dtype), dtype);
  // To nearest, ties to even. The carry would turn some NaNs into numbers.
  Value* bits = b_.CreateBitCast(value, shaped_like(value, b_.getInt32Ty()));
  Value* is_odd = b_.CreateAnd(b_.CreateLShr(bits, 16), 1);
  Value* rounded = b_.CreateAdd(b_.CreateOr(bits, is_odd), integer(bits, 0x7fff));
  Value* truncated = b_.CreateBitCast(b_.CreateAnd(rounded, kHighHalf), value->getType());
  if (has_short_nans(value)) return truncated;
  return b_.CreateSelect(b_.CreateFCmpORD(value, value), truncated,
                         llvm::ConstantFP::getNaN(value->getType()));
}

// As compiled C++ does on x86: through int32 or int64, whose least value stands for out of range.
Value* ElementEmitter::float_to_integer(Value* value, DType to) {
  const int width = to == DType::kInt64 || to == DType::kUInt8 ? 64 : 32;
  llvm::Type* through = shaped_like(value, b_.getIntNTy(width));
  Value* fits = b_.CreateFCmpOLT(b_.CreateUnaryIntrinsic(intrinsic::fabs, value),
                                 llvm::ConstantFP::get(value->getType(), std::ldexp(1, width - 1)));
  Value* least = llvm::ConstantInt::get(through, llvm::APInt::getSignedMinValue(width));
  return b_.CreateTrunc(b_.CreateSelect(fits, b_.CreateFPToSI(value, through), least),
                        shaped_like(value, register_type(to)));
}

Value* ElementEmitter::cast(Value* value, DType from, DType to) {
  llvm::Type* target = shaped_like(value, register_type(to));
  if (to == DType::kBool) {
    Value* zero = llvm::Constant::getNullValue(value->getType());
    return is_floating(from) ? b_.CreateFCmpUNE(value, zero) : b_.CreateICmpNE(value, zero);
  }
  if (!is_floating(to)) {
    return is_floating(from) ? float_to_integer(value, to)
                             : b_.CreateIntCast(value, target, is_signed(from));
  }
  // Older releases of torch go through float, and so round twice.
  static const bool rounds_once =
      static_cast<float>(c10::convert<c10::Half>(1 + 0x1p-11 + 0x1p-40)) != 1;
  if (from == DType::kFloat64 && is_half(to) && rounds_once) {
    value = narrow_to_odd(b_, value);
  } else if (is_floating(from)) {
    value = b_.CreateFPCast(value, target);
  } else {
    value = is_signed(from) ? b_.CreateSIToFP(value, target) : b_.CreateUIToFP(value, target);
  }
  return is_half(to) ? round_to_half(value, to) : value;
}

Value* ElementEmitter::apply(Primitive primitive, DType dtype, Operands operands) {
  if (primitive == Primitive::kSelect)
    return b_.CreateSelect(operands[0], operands[1], operands[2]);
  return is_floating(dtype) ? apply_to_floats(primitive, operands)
                            : apply_to_integers(primitive, is_signed(dtype), operands);
}

Value* ElementEmitter::apply_to_floats(Primitive primitive, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const auto call = [&](intrinsic::ID id) {
    return b_.CreateIntrinsic(id, {a->getType()}, llvm::ArrayRef(operands.data(), operands.size()));
  };
  const auto choose = [&](Value* prefers_second) {
    return b_.CreateSelect(b_.CreateFCmpUNO(b, b), b, b_.CreateSelect(prefers_second, b, a));
  };
  const bool is_float32 = a->getType()->getScalarType()->isFloatTy();
  switch (primitive) {
      // clang-format off
    case Primitive::kNeg: return b_.CreateFNeg(a);
    case Primitive::kAbs: return call(intrinsic::fabs);
    case Primitive::kAdd: return b_.CreateFAdd(a, b);
    case Primitive::kSub: return b_.CreateFSub(a, b);
    case Primitive::kMul: return b_.CreateFMul(a, b);
    case Primitive::kDiv: return b_.CreateFDiv(a, b);
    case Primitive::kMulAdd: return call(intrinsic::fmuladd);
    case Primitive::kMax: return choose(b_.CreateFCmpOGT(b, a));
    case Primitive::kMin: return choose(b_.CreateFCmpOLT(b, a));
    case Primitive::kEqual: return b_.CreateFCmpOEQ(a, b);
    case Primitive::kNotEqual: return b_.CreateFCmpUNE(a, b);
    case Primitive::kLess: return b_.CreateFCmpOLT(a, b);
    case Primitive::kLessEqual: return b_.CreateFCmpOLE(a, b);
    case Primitive::kCopySign: return call(intrinsic::copysign);
    case Primitive::kFloor: return call(intrinsic::floor);
    case Primitive::kCeil: return call(intrinsic::ceil);
    case Primitive::kTrunc: return call(intrinsic::trunc);
    case Primitive::kRound: return call(intrinsic::roundeven);
    case Primitive::kSqrt: return call(intrinsic::sqrt);
    case Primitive::kExp: return is_float32 ? math_.exp(a) : library_(primitive, operands);
    case Primitive::kLog: return is_float32 ? math_.log(a) : library_(primitive, operands);
    case Primitive::kLog1p: return is_float32 ? math_.log1p(a) : library_(primitive, operands);
    case Primitive::kTanh: return is_float32 ? math_.tanh(a) : library_(primitive, operands);
    case Primitive::kErf: return is_float32 ? math_.erf(a) : library_(primitive, operands);
    default: return library_(primitive, operands);
      // clang-format on
  }
}

Value* ElementEmitter::apply_to_integers(Primitive primitive, bool is_signed, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const auto call = [&](intrinsic::ID if_signed, intrinsic::ID if_unsigned) {
    return b_.CreateBinaryIntrinsic(is_signed ? if_signed : if_unsigned, a, b);
  };
  switch (primitive) {
      // clang-format off
    case Primitive::kNeg: return b_.CreateNeg(a);
    case Primitive::kNot: return b_.CreateNot(a);
    case Primitive::kAdd: return b_.CreateAdd(a, b);
    case Primitive::kSub: return b_.CreateSub(a, b);
    case Primitive::kMul: return b_.CreateMul(a, b);
    case Primitive::kMulAdd: return b_.CreateAdd(b_.CreateMul(a, operands[1]), b);
    case Primitive::kDiv: case Primitive::kRem: return divide(primitive, is_signed, a, b);
    case Primitive::kMax: return call(intrinsic::smax, intrinsic::umax);
    case Primitive::kMin: return call(intrinsic::smin, intrinsic::umin);
    case Primitive::kAnd: return b_.CreateAnd(a, b);
    case Primitive::kOr: return b_.CreateOr(a, b);
    case Primitive::kXor: return b_.CreateXor(a, b);
    case Primitive::kEqual: return b_.CreateICmpEQ(a, b);
    case Primitive::kNotEqual: return b_.CreateICmpNE(a, b);
    case Primitive::kLess: return is_signed ? b_.CreateICmpSLT(a, b) : b_.CreateICmpULT(a, b);
    case Primitive::kLessEqual: return is_signed ? b_.CreateICmpSLE(a, b) : b_.CreateICmpULE(a, b);
      // clang-format on
    case Primitive::kShiftLeft:
    case Primitive::kShiftRight:
      return shift(primitive, is_signed, a, b);
    case Primitive::kAbs:
      return is_signed ? b_.CreateBinaryIntrinsic(intrinsic::abs, a, b_.getFalse()) : a;
    default:
      throw std::logic_error("framejit: no integer form of " + std::string(info(primitive).name));
  }
}

// The processor traps on a zero divisor, and on the least value divided by -1.
Value* ElementEmitter::divide(Primitive primitive, bool is_signed, Value* a, Value* b) {
  const bool wants_quotient = primitive == Primitive::kDiv;
  b = b_.CreateSelect(b_.CreateIsNull(b), integer(b, 1), b);
  if (!is_signed) return wants_quotient ? b_.CreateUDiv(a, b) : b_.CreateURem(a, b);
  Value* negates = b_.CreateICmpEQ(b, integer(b, -1));
  b = b_.CreateSelect(negates, integer(b, 1), b);
  return wants_quotient ? b_.CreateSelect(negates, b_.CreateNeg(a), b_.CreateSDiv(a, b))
                        : b_.CreateSRem(a, b);
}

Value* ElementEmitter::shift(Primitive primitive, bool is_signed, Value* a, Value* count) {
  Value* largest = integer(a, a->getType()->getScalarSizeInBits() - 1);
  Value* is_in_range = b_.CreateICmpULE(count, largest);
  count = b_.CreateSelect(is_in_range, count, largest);
  if (primitive == Primitive::kShiftRight && is_signed) return b_.CreateAShr(a, count);
  Value* shifted =
      primitive == Primitive::kShiftLeft ? b_.CreateShl(a, count) : b_.CreateLShr(a, count);
  return b_.CreateSelect(is_in_range, shifted, integer(a, 0));
}

}  // namespace framejit::codegen
