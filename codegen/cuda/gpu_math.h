#pragma once

#include <span>

#include "codegen/element_math.h"
#include "ir/primitive.h"

namespace framejit::codegen {

// The elementary functions for which `ir::computes_on_cuda` holds, with no library behind them.
class GpuMath final : public ElementMath {
 public:
  explicit GpuMath(llvm::IRBuilder<>& builder) : ElementMath(builder, false) {}

  llvm::Value* call(ir::Primitive function, std::span<llvm::Value* const> operands);
  // Within two units in the last place, and without the branch of an exact division.
  llvm::Value* quotient(llvm::Value* dividend, llvm::Value* divisor) override;

 private:
  // An angle as a number of quarter turns, and radians of about an eighth of a turn at most.
  struct Angle {
    llvm::Value* quarters;
    llvm::Value* rest;
  };

  llvm::Value* exp_in_range(llvm::Value* x) override;
  llvm::Value* exp_float(llvm::Value* x);
  llvm::Value* expm1(llvm::Value* x);
  llvm::Value* exp_double(llvm::Value* x);
  llvm::Value* log_double(llvm::Value* x);
  llvm::Value* pow(llvm::Value* base, llvm::Value* exponent);
  llvm::Value* sine(llvm::Value* x, int quarters_ahead);
  Angle reduce_angle(llvm::Value* x);
  Angle reduce_large_angle(llvm::Value* x);
  llvm::Value* exp_series(llvm::Value* x, int first_power, int last_power);
  llvm::Value* absolute(llvm::Value* x);
};

}  // namespace framejit::codegen
