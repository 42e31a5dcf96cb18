#pragma once

#include <llvm/IR/IRBuilder.h>

// Elementary functions of a float32, or of a vector of them, as straight-line code. Each is within
// two units in the last place, and treats NaN, infinities, zeros and subnormals as libm does.
namespace framejit::codegen {

class ElementMath {
 public:
  // `has_ldexp`: whether the target scales by a power of two in one instruction.
  ElementMath(llvm::IRBuilder<>& builder, bool has_ldexp) : b_(builder), has_ldexp_(has_ldexp) {}
  virtual ~ElementMath() = default;

  llvm::Value* exp(llvm::Value* x);
  llvm::Value* log(llvm::Value* x);
  llvm::Value* log1p(llvm::Value* x);
  llvm::Value* tanh(llvm::Value* x);
  llvm::Value* erf(llvm::Value* x);

 protected:
  llvm::Value* mul_add(llvm::Value* a, llvm::Value* b, llvm::Value* c);
  llvm::Value* polynomial(llvm::Value* x, std::initializer_list<double> highest_first);
  llvm::Value* at_most(llvm::Value* x, double limit);
  // A target may have faster forms of these, a little less exact.
  virtual llvm::Value* exp_in_range(llvm::Value* x);
  virtual llvm::Value* quotient(llvm::Value* a, llvm::Value* b) { return b_.CreateFDiv(a, b); }

  llvm::IRBuilder<>& b_;

 private:
  llvm::Value* scale(llvm::Value* x, llvm::Value* exponent);

  bool has_ldexp_;
};

}  // namespace framejit::codegen
