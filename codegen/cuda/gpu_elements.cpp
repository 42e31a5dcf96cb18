#include "codegen/cuda/gpu_elements.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <array>

#include "ir/layout.h"

namespace framejit::codegen {

using ir::DType;
using ir::Primitive;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

GpuElements::GpuElements(llvm::IRBuilder<>& builder, const GpuTarget& target)
    : b_(builder),
      has_bfloat_(target.architecture >= 80),
      math_(builder),
      generic_(builder, false, [this](Primitive function, Operands operands) {
        return math_.call(function, operands);
      }) {}

Value* GpuElements::two_bfloats(Value* low, Value* high) {
  return b_.CreateBitCast(b_.CreateIntrinsic(intrinsic::nvvm_ff2bf16x2_rn, {}, {high, low}),
                          b_.getInt32Ty());
}

Value* GpuElements::cast(Value* value, DType from, DType to) {
  const bool is_double = from == DType::kFloat64;
  if (is_floating(from) && !is_floating(to) && to != DType::kBool) {
    // These saturate. Eager converts to uint8 through int64, and to other narrow types through int.
    const bool is_long = to == DType::kInt64 || to == DType::kUInt8;
    const intrinsic::ID to_long = is_double ? intrinsic::nvvm_d2ll_rz : intrinsic::nvvm_f2ll_rz;
    const intrinsic::ID to_int = is_double ? intrinsic::nvvm_d2i_rz : intrinsic::nvvm_f2i_rz;
    return b_.CreateTrunc(b_.CreateIntrinsic(is_long ? to_long : to_int, {}, {value}),
                          generic_.register_type(to));
  }
  if (to != DType::kBFloat16 || !has_bfloat_ || is_double || llvm::isa<llvm::Constant>(value)) {
    return generic_.cast(value, from, to);
  }
  // Above a zero, a bfloat16 is the float with its value.
  Value* exact = generic_.cast(value, from, DType::kFloat32);
  Value* rounded = b_.CreateBitCast(two_bfloats(llvm::ConstantFP::getZero(exact->getType()), exact),
                                    exact->getType());
  before_rounding_[rounded] = exact;
  return rounded;
}

Value* GpuElements::apply(Primitive primitive, DType dtype, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  if (is_floating(dtype) && primitive == Primitive::kMax) return b_.CreateMaximum(a, b);
  if (is_floating(dtype) && primitive == Primitive::kMin) return b_.CreateMinimum(a, b);
  if (dtype != DType::kFloat32) return generic_.apply(primitive, dtype, operands);
  // A sigmoid's divisor is not exact to begin with.
  if (primitive == Primitive::kDiv && approximations_.contains(b)) return math_.quotient(a, b);
  const bool has_own_form =
      primitive == Primitive::kExp || primitive == Primitive::kTanh || primitive == Primitive::kErf;
  Value* result =
      has_own_form ? math_.call(primitive, operands) : generic_.apply(primitive, dtype, operands);
  if (primitive == Primitive::kExp ||
      (primitive == Primitive::kAdd && llvm::isa<llvm::Constant>(a) &&
       approximations_.contains(b))) {
    approximations_.insert(result);
  }
  return result;
}

Value* GpuElements::combine(Primitive primitive, DType dtype, Value* a, Value* b) {
  return apply(primitive, dtype, std::array{a, b});
}

Value* GpuElements::pack(Operands elements, DType dtype) {
  if (elements.size() == 2 && dtype == DType::kBFloat16) {
    Value* low = before_rounding_.lookup(elements[0]);
    Value* high = before_rounding_.lookup(elements[1]);
    if (low != nullptr && high != nullptr) return two_bfloats(low, high);
  }
  const unsigned bits = 8 * byte_size(dtype);
  Value* word = nullptr;
  for (size_t i = 0; i < elements.size(); ++i) {
    Value* part = b_.CreateBitCast(generic_.to_memory(elements[i], dtype), b_.getIntNTy(bits));
    if (elements.size() > 1) part = b_.CreateZExt(part, b_.getInt32Ty());
    word = i == 0 ? part : b_.CreateOr(word, b_.CreateShl(part, i * bits));
  }
  return word;
}

Value* GpuElements::unpack(Value* word, int position, DType dtype) {
  const unsigned bits = 8 * byte_size(dtype);
  if (dtype == DType::kBFloat16 && word->getType()->isIntegerTy(32)) {
    return b_.CreateBitCast(position == 0 ? b_.CreateShl(word, 16) : b_.CreateAnd(word, 0xffff0000),
                            b_.getFloatTy());
  }
  if (position != 0) word = b_.CreateLShr(word, position * bits);
  Value* stored =
      b_.CreateBitCast(b_.CreateTrunc(word, b_.getIntNTy(bits)), generic_.memory_type(dtype));
  return generic_.from_memory(stored, dtype);
}

}  // namespace framejit::codegen
