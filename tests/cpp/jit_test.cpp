#include "codegen/jit.h"

#include <gtest/gtest.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

namespace framejit::codegen {
namespace {

using Callback = int64_t (*)(int64_t);

// int64_t entry(Callback callback) { return callback(argument) + 1; }
std::shared_ptr<MachineCode> compile_caller(int64_t argument, OptLevel level) {
  auto context = std::make_unique<llvm::LLVMContext>();
  auto module = std::make_unique<llvm::Module>("test", *context);
  llvm::IRBuilder<> builder(*context);
  llvm::Type* integer = builder.getInt64Ty();
  auto* entry =
      llvm::Function::Create(llvm::FunctionType::get(integer, {builder.getPtrTy()}, false),
                             llvm::Function::ExternalLinkage, "entry", *module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(*context, "", entry));
  llvm::Value* result = builder.CreateCall(llvm::FunctionType::get(integer, {integer}, false),
                                           entry->getArg(0), {builder.getInt64(argument)});
  builder.CreateRet(builder.CreateAdd(result, builder.getInt64(1)));
  return compile_for_host(std::move(context), std::move(module), level);
}

int64_t call(const MachineCode& code, Callback callback) {
  return reinterpret_cast<int64_t (*)(Callback)>(code.address_of("entry"))(callback);
}

TEST(Jit, CompilesTheSameNameOnSeveralThreads) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int64_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread] {
      for (const OptLevel level : {OptLevel::kNone, OptLevel::kLess}) {
        EXPECT_EQ(call(*compile_caller(thread, level), [](int64_t x) { return 2 * x; }),
                  (2 * thread) + 1);
      }
    });
  }
}

// Compiles a function whose body `write` gives.
void compile_body(const std::function<void(llvm::IRBuilder<>&)>& write) {
  auto context = std::make_unique<llvm::LLVMContext>();
  auto module = std::make_unique<llvm::Module>("test", *context);
  llvm::IRBuilder<> builder(*context);
  auto* entry = llvm::Function::Create(llvm::FunctionType::get(builder.getInt32Ty(), false),
                                       llvm::Function::ExternalLinkage, "entry", *module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(*context, "", entry));
  write(builder);
  compile_for_host(std::move(context), std::move(module), OptLevel::kLess);
}

TEST(Jit, ThrowsForInvalidCode) {
  EXPECT_THROW(compile_body([](llvm::IRBuilder<>& b) { b.CreateRetVoid(); }), std::logic_error);
}

TEST(Jit, ThrowsForAnErrorThatLlvmReports) {
  const auto write = [](llvm::IRBuilder<>& b) {
    auto* type = llvm::FunctionType::get(b.getInt32Ty(), false);
    b.CreateRet(b.CreateCall(llvm::InlineAsm::get(type, "", "={no_such_register}", true)));
  };
  EXPECT_THROW(compile_body(write), std::runtime_error);
}

TEST(Jit, GoesOnAfterAFatalErrorInLlvm) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler llvm_has_no_clean_ups;
#endif
  const auto write = [](llvm::IRBuilder<>& b) {
    b.CreateRet(b.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, {}));
  };
  EXPECT_THROW(compile_body(write), std::runtime_error);
  EXPECT_EQ(call(*compile_caller(41, OptLevel::kLess), [](int64_t x) { return x; }), 42);
}

TEST(Jit, ExceptionsUnwindThroughGeneratedCode) {
  const auto code = compile_caller(0, OptLevel::kNone);
  EXPECT_THROW(call(*code, [](int64_t) -> int64_t { throw std::range_error("from a callee"); }),
               std::range_error);
}

}  // namespace
}  // namespace framejit::codegen
