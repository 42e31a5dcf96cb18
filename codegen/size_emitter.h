#pragma once

#include <llvm/IR/IRBuilder.h>

#include <vector>

#include "ir/sizes/size.h"

namespace framejit::codegen {

// Computes sizes in generated code, for any device. A constant gives an llvm::ConstantInt.
class SizeEmitter {
 public:
  // `symbols` are integers of any width, by id, and must dominate every use.
  SizeEmitter(llvm::IRBuilder<>& builder, llvm::IntegerType* type,
              std::vector<llvm::Value*> symbols)
      : b_(builder), type_(type), symbols_(std::move(symbols)) {}

  // At the builder's position.
  [[nodiscard]] llvm::Value* emit(const ir::Size& size) const;

 private:
  [[nodiscard]] llvm::Value* emit_factor(const ir::Factor& factor) const;
  [[nodiscard]] llvm::Value* constant(int64_t value) const;

  llvm::IRBuilder<>& b_;
  llvm::IntegerType* type_;
  std::vector<llvm::Value*> symbols_;
};

}  // namespace framejit::codegen
