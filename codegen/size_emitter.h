#pragma once

#include <llvm/IR/IRBuilder.h>

#include <vector>

#include "ir/sizes/size.h"

namespace framejit::codegen {

// Computes sizes in generated code, in 64 bits. A constant gives an llvm::ConstantInt.
class SizeEmitter {
 public:
  // `symbols` are by id, and must dominate every use.
  SizeEmitter(llvm::IRBuilder<>& builder, std::vector<llvm::Value*> symbols)
      : b_(builder), symbols_(std::move(symbols)) {}

  // At the builder's position.
  [[nodiscard]] llvm::Value* emit(const ir::Size& size) const;

 private:
  [[nodiscard]] llvm::Value* emit_factor(const ir::Factor& factor) const;

  llvm::IRBuilder<>& b_;
  std::vector<llvm::Value*> symbols_;
};

}  // namespace framejit::codegen
