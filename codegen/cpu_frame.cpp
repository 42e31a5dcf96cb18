#include "codegen/cpu_frame.h"
#include "codegen/branches.h"

namespace framejit::codegen {
namespace {

using llvm::Value;

constexpr size_t kCacheLine = 64;

}  // namespace

llvm::AllocaInst* allocate(llvm::IRBuilder<>& builder, llvm::Type* type, int64_t count) {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* variable =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type, builder.getInt32(count));
  variable->setAlignment(std::max(variable->getAlign(), llvm::Align(kCacheLine)));
  return variable;
}

void KernelFrame::loop(Value* begin, Value* end, int64_t step,
                       const std::function<void(Value*)>& body) const {
  const auto* first = llvm::dyn_cast<llvm::ConstantInt>(begin);
  const auto* last = llvm::dyn_cast<llvm::ConstantInt>(end);
  if (first != nullptr && last != nullptr && first->getSExtValue() + step >= last->getSExtValue()) {
    body(begin);
    return;
  }
  llvm::BasicBlock* before = builder.GetInsertBlock();
  llvm::BasicBlock* header = new_block(builder);
  builder.CreateBr(header);
  builder.SetInsertPoint(header);
  llvm::PHINode* counter = builder.CreatePHI(builder.getInt64Ty(), 2);
  counter->addIncoming(begin, before);
  body(counter);
  Value* next = builder.CreateNSWAdd(counter, builder.getInt64(step));
  counter->addIncoming(next, builder.GetInsertBlock());
  llvm::BasicBlock* after = new_block(builder);
  builder.CreateCondBr(builder.CreateICmpSLT(next, end), header, after);
  builder.SetInsertPoint(after);
}

Value* KernelFrame::min(Value* a, Value* b) const {
  return builder.CreateSelect(builder.CreateICmpSLT(a, b), a, b);
}

Value* KernelFrame::max(Value* a, Value* b) const {
  return builder.CreateSelect(builder.CreateICmpSGT(a, b), a, b);
}

Value* KernelFrame::ceil_div(Value* a, Value* b) const {
  return builder.CreateUDiv(builder.CreateAdd(a, builder.CreateSub(b, builder.getInt64(1))), b);
}

}  // namespace framejit::codegen
