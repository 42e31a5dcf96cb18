#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>

namespace framejit::codegen {

inline llvm::BasicBlock* new_block(llvm::IRBuilder<>& builder) {
  return llvm::BasicBlock::Create(builder.getContext(), "", builder.GetInsertBlock()->getParent());
}

inline void only_if(llvm::IRBuilder<>& builder, llvm::Value* condition,
                    const std::function<void()>& body) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
    if (known->isOne()) body();
    return;
  }
  llvm::BasicBlock* taken = new_block(builder);
  llvm::BasicBlock* after = new_block(builder);
  builder.CreateCondBr(condition, taken, after);
  builder.SetInsertPoint(taken);
  body();
  builder.CreateBr(after);
  builder.SetInsertPoint(after);
}

}  // namespace framejit::codegen
