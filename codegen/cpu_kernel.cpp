#include "codegen/cpu_kernel.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <string>

#include "codegen/cpu_pass.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using llvm::Value;

constexpr size_t kCacheLine = 64;

llvm::BasicBlock* new_block(llvm::IRBuilder<>& builder) {
  return llvm::BasicBlock::Create(builder.getContext(), "", builder.GetInsertBlock()->getParent());
}

void bind_buffers(KernelFrame& frame, Value* addresses, Value* arguments) {
  llvm::IRBuilder<>& b = frame.builder;
  for (const partition::KernelPlan::Buffer& buffer : frame.plan.kernel.buffers) {
    if (buffer.scratch_size != 0) {
      frame.buffers.push_back(
          frame.allocate(b.getIntNTy(8 * byte_size(buffer.dtype)), buffer.scratch_size));
      continue;
    }
    const auto field = [&](size_t position) {
      const size_t word = (2 * frame.buffers.size()) + position;
      return b.CreateLoad(b.getInt64Ty(), b.CreateConstGEP1_64(b.getInt64Ty(), arguments, word));
    };
    Value* base = b.CreateLoad(b.getPtrTy(), b.CreateGEP(b.getPtrTy(), addresses, field(0)));
    frame.buffers.push_back(b.CreatePtrAdd(base, field(1)));
  }
}

void emit_rows(KernelFrame& frame) {
  const partition::KernelPlan& kernel = frame.plan.kernel;
  if (frame.counters.size() >= kernel.row_depth) {
    for (size_t pass = 0; pass < kernel.passes.size(); ++pass) emit_pass(frame, pass);
    return;
  }
  const int64_t size = kernel.passes.front().loops[frame.counters.size()].size.hint();
  frame.loop(frame.builder.getInt64(0), frame.builder.getInt64(size), 1, [&](Value* counter) {
    frame.counters.push_back(counter);
    emit_rows(frame);
  });
}

void emit_task(KernelFrame& frame, Value* task) {
  llvm::IRBuilder<>& b = frame.builder;
  const auto take_digit = [&](int64_t radix, bool is_last) {
    if (is_last) return task;
    Value* digit = b.CreateURem(task, b.getInt64(radix));
    task = b.CreateUDiv(task, b.getInt64(radix));
    return digit;
  };
  const CpuPlan& plan = frame.plan;
  if (plan.block_size != 0) frame.block = take_digit(plan.block_count, plan.task_depth == 0);
  frame.counters.resize(plan.task_depth);
  for (size_t loop = plan.task_depth; loop-- > 0;) {
    frame.counters[loop] =
        take_digit(plan.kernel.passes.front().loops[loop].size.hint(), loop == 0);
  }
  emit_rows(frame);
}

void promote_variables(llvm::Function& function) {
  std::vector<llvm::AllocaInst*> variables;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable != nullptr && !variable->isArrayAllocation() &&
        llvm::isAllocaPromotable(variable)) {
      variables.push_back(variable);
    }
  }
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(variables, dominators);
}

void emit_kernel(llvm::Module& module, const std::string& name, const CpuPlan& plan) {
  llvm::IRBuilder<> b(module.getContext());
  auto* type = llvm::FunctionType::get(
      b.getInt32Ty(), {b.getPtrTy(), b.getPtrTy(), b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()},
      false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  b.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));

  KernelFrame frame{.builder = b, .plan = plan};
  frame.failed = frame.allocate(b.getInt1Ty());
  b.CreateStore(b.getFalse(), frame.failed);
  bind_buffers(frame, function->getArg(0), function->getArg(1));
  if (plan.task_count == 1) {
    emit_task(frame, b.getInt64(0));
  } else {
    frame.loop(function->getArg(3), function->getArg(4), 1,
               [&](Value* task) { emit_task(frame, task); });
  }
  b.CreateRet(b.CreateZExt(b.CreateLoad(b.getInt1Ty(), frame.failed), b.getInt32Ty()));
  promote_variables(*function);
}

}  // namespace

llvm::AllocaInst* KernelFrame::allocate(llvm::Type* type, int64_t count) const {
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

void KernelFrame::only_if(Value* condition, const std::function<void()>& body) const {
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

std::vector<CpuKernel> compile_kernels(std::span<const partition::KernelPlan* const> plans) {
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiscardValueNames(true);
  auto module = std::make_unique<llvm::Module>("kernels", *context);
  const auto name_of = [](size_t index) { return "kernel" + std::to_string(index); };
  std::vector<CpuKernel> kernels;
  for (const partition::KernelPlan* plan : plans) {
    if (!plan->symbols.empty()) throw std::logic_error("framejit: a CPU kernel with symbols");
    const CpuPlan cpu_plan = plan_for_cpu(*plan, host_target());
    emit_kernel(*module, name_of(kernels.size()), cpu_plan);
    kernels.push_back({.task_count = cpu_plan.task_count});
  }
  const auto code = compile_for_host(std::move(context), std::move(module), OptLevel::kLess);
  for (size_t index = 0; index < kernels.size(); ++index) {
    kernels[index].entry = reinterpret_cast<CpuKernel::Entry>(code->address_of(name_of(index)));
    kernels[index].code = code;
  }
  return kernels;
}

}  // namespace framejit::codegen
