#include "codegen/size_emitter.h"

#include <bit>

namespace framejit::codegen {

using llvm::Value;

Value* SizeEmitter::emit(const ir::Size& size) const {
  if (size.is_constant()) return b_.getInt64(size.hint());
  Value* sum = nullptr;
  for (const ir::Term& term : size.terms()) {
    Value* product = nullptr;
    const auto multiply = [&](Value* factor) {
      product = product != nullptr ? b_.CreateMul(product, factor) : factor;
    };
    for (const ir::Factor& factor : term.factors) multiply(emit_factor(factor));
    if (product == nullptr || term.coefficient != 1) multiply(b_.getInt64(term.coefficient));
    sum = sum != nullptr ? b_.CreateAdd(sum, product) : product;
  }
  return sum;
}

Value* SizeEmitter::emit_factor(const ir::Factor& factor) const {
  if (const auto* symbol = std::get_if<ir::Symbol>(&factor)) {
    return symbols_[symbol->id];
  }
  const auto& quotient = std::get<ir::Quotient>(factor);
  Value* dividend = emit(quotient.dividend);
  if (const int64_t known = quotient.divisor.hint();
      quotient.divisor.is_constant() && known > 0 && std::has_single_bit<uint64_t>(known)) {
    return b_.CreateAShr(dividend, std::countr_zero<uint64_t>(known));
  }
  Value* divisor = emit(quotient.divisor);
  Value* remainder = b_.CreateSRem(dividend, divisor);
  Value* was_rounded_up =
      b_.CreateAnd(b_.CreateIsNotNull(remainder), b_.CreateIsNeg(b_.CreateXor(remainder, divisor)));
  return b_.CreateSub(b_.CreateSDiv(dividend, divisor),
                      b_.CreateZExt(was_rounded_up, b_.getInt64Ty()));
}

}  // namespace framejit::codegen
