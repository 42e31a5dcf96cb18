#include "codegen/glue.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

namespace framejit::codegen {
namespace {

constexpr const char* kEntryName = "glue";

// LLVM walks a function dozens of times, which is several times slower once it outgrows the cache.
constexpr size_t kStepsPerFunction = 128;

llvm::Function* declare_function(llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  auto* type = llvm::FunctionType::get(llvm::Type::getInt32Ty(context),
                                       {llvm::PointerType::get(context, 0)}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::InternalLinkage, "", module);
  function->setDoesNotThrow();
  return function;
}

class GlueEmitter {
 public:
  explicit GlueEmitter(llvm::Function* function) : b_(function->getContext()), function_(function) {
    b_.SetInsertPoint(new_block());
    // One failure block that reads this compiles much faster than one block, or phi, for each test.
    current_step_ = b_.CreateAlloca(b_.getInt32Ty());
    failure_ = llvm::BasicBlock::Create(b_.getContext());
  }

  void emit(const GlueStep& step) {
    llvm::Value* word = step.function != nullptr ? call(step) : read(step);
    if (step.action == GlueStep::Action::kCallMany) {
      stop_unless(b_.CreateICmpEQ(word, finished()), word);
    } else if (step.test != GlueStep::Test::kNone) {
      test(step, word);
    }
    if (step.result < 0) return;
    b_.CreateStore(word, register_address(step.result));
    if (step.takes_reference) take_reference(word);
  }

  // `rest` takes the remaining steps, if there are any.
  void finish(llvm::Function* rest) {
    b_.CreateRet(rest != nullptr ? b_.CreateCall(rest, {function_->getArg(0)}) : finished());
    failure_->insertInto(function_);
    b_.SetInsertPoint(failure_);
    b_.CreateRet(b_.CreateLoad(b_.getInt32Ty(), current_step_));
  }

 private:
  llvm::Value* finished() { return b_.getInt32(static_cast<uint32_t>(Glue::kFinished)); }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(b_.getContext(), "", function_); }

  llvm::Value* offset(llvm::Value* base, int64_t bytes) {
    return bytes == 0 ? base : b_.CreatePtrAdd(base, b_.getInt64(bytes));
  }

  llvm::Value* register_address(int64_t index) {
    return offset(function_->getArg(0), index * int64_t{sizeof(void*)});
  }

  llvm::Value* pointer(intptr_t address) {
    return llvm::ConstantExpr::getIntToPtr(b_.getInt64(address), b_.getPtrTy());
  }

  llvm::Value* operand(const GlueOperand& operand) {
    if (operand.kind == GlueOperand::Kind::kRegisterFile) return register_address(operand.value);
    if (operand.kind == GlueOperand::Kind::kImmediate) return pointer(operand.value);
    return b_.CreateLoad(b_.getPtrTy(), register_address(operand.value));
  }

  llvm::Value* read(const GlueStep& step) {
    llvm::Value* word = operand(step.operands[0]);
    for (const int64_t& bytes : step.path) {
      const bool is_narrow =
          step.action == GlueStep::Action::kRead32 && &bytes == &step.path.back();
      word = b_.CreateLoad(is_narrow ? static_cast<llvm::Type*>(b_.getInt32Ty()) : b_.getPtrTy(),
                           offset(word, bytes));
    }
    return word;
  }

  llvm::Value* call(const GlueStep& step) {
    llvm::SmallVector<llvm::Value*> arguments;
    for (const GlueOperand& each : step.operands) arguments.push_back(operand(each));
    llvm::Type* result = b_.getPtrTy();
    if (step.action == GlueStep::Action::kCallCheck) result = b_.getInt8Ty();
    if (step.action == GlueStep::Action::kCallMany) result = b_.getInt32Ty();
    const llvm::SmallVector<llvm::Type*> parameters(arguments.size(), b_.getPtrTy());
    return b_.CreateCall(llvm::FunctionType::get(result, parameters, false),
                         pointer(reinterpret_cast<intptr_t>(step.function)), arguments);
  }

  void test(const GlueStep& step, llvm::Value* word) {
    llvm::Value* expected = word->getType()->isPointerTy()
                                ? operand(step.expected)
                                : llvm::ConstantInt::get(word->getType(), step.expected.value);
    llvm::Value* passes = step.test == GlueStep::Test::kEqual ? b_.CreateICmpEQ(word, expected)
                                                              : b_.CreateICmpNE(word, expected);
    stop_unless(passes, b_.getInt32(step.stop));
  }

  void stop_unless(llvm::Value* passes, llvm::Value* stop) {
    b_.CreateStore(stop, current_step_);
    llvm::BasicBlock* next = new_block();
    b_.CreateCondBr(passes, next, failure_);
    b_.SetInsertPoint(next);
  }

  // As Py_INCREF: the count's low half saturates, which is what keeps immortal objects so.
  void take_reference(llvm::Value* object) {
    llvm::Value* count = b_.CreateLoad(b_.getInt32Ty(), object);
    llvm::Value* is_mortal = b_.CreateICmpNE(count, b_.getInt32(UINT32_MAX));
    b_.CreateStore(b_.CreateAdd(count, b_.CreateZExt(is_mortal, b_.getInt32Ty())), object);
  }

  llvm::IRBuilder<> b_;
  llvm::Function* function_;
  llvm::Value* current_step_;
  llvm::BasicBlock* failure_;
};

}  // namespace

Glue::Glue(std::span<const GlueStep> steps) {
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiscardValueNames(true);
  auto module = std::make_unique<llvm::Module>(kEntryName, *context);
  llvm::Function* function = declare_function(*module);
  function->setName(kEntryName);
  function->setLinkage(llvm::Function::ExternalLinkage);
  while (function != nullptr) {
    GlueEmitter emitter(function);
    const size_t count = std::min(steps.size(), kStepsPerFunction);
    for (const GlueStep& step : steps.first(count)) emitter.emit(step);
    steps = steps.subspan(count);
    function = steps.empty() ? nullptr : declare_function(*module);
    emitter.finish(function);
  }
  code_ = compile_for_host(std::move(context), std::move(module), OptLevel::kNone);
  entry_ = reinterpret_cast<int32_t (*)(void*)>(code_->address_of(kEntryName));
}

}  // namespace framejit::codegen
