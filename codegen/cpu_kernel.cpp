#include "codegen/cpu_kernel.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/ScopedPrinter.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <string>

#include "codegen/cpu_tasks.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using llvm::Value;

void bind_buffers(KernelFrame& frame, Value* addresses, Value* arguments) {
  llvm::IRBuilder<>& b = frame.builder;
  for (const partition::KernelPlan::Buffer& buffer : frame.plan.kernel.buffers) {
    if (buffer.scratch_size != 0) {
      frame.buffers.push_back(
          allocate(b, b.getIntNTy(8 * byte_size(buffer.dtype)), buffer.scratch_size));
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

SizeEmitter load_symbols(llvm::IRBuilder<>& b, Value* values, size_t count) {
  std::vector<Value*> symbols(count);
  for (size_t id = 0; id < count; ++id) {
    symbols[id] = b.CreateLoad(b.getInt64Ty(), b.CreateConstGEP1_64(b.getInt64Ty(), values, id));
  }
  return {b, std::move(symbols)};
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

  KernelFrame frame{.builder = b,
                    .plan = plan,
                    .sizes = load_symbols(b, function->getArg(2), plan.kernel.symbols.size())};
  frame.failed = allocate(b, b.getInt1Ty());
  b.CreateStore(b.getFalse(), frame.failed);
  bind_buffers(frame, function->getArg(0), function->getArg(1));
  emit_tasks(frame, function->getArg(3), function->getArg(4));
  b.CreateRet(b.CreateZExt(b.CreateLoad(b.getInt1Ty(), frame.failed), b.getInt32Ty()));
  promote_variables(*function);
}

}  // namespace

std::vector<CpuKernel> compile_kernels(std::span<const partition::KernelPlan* const> plans) {
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiscardValueNames(true);
  auto module = std::make_unique<llvm::Module>("kernels", *context);
  const auto name_of = [](size_t index) { return "kernel" + std::to_string(index); };
  std::vector<CpuKernel> kernels;
  for (const partition::KernelPlan* plan : plans) {
    const CpuPlan cpu_plan = plan_for_cpu(*plan, host_target());
    emit_kernel(*module, name_of(kernels.size()), cpu_plan);
    kernels.push_back({.task_count = cpu_plan.task_count,
                       .plan = std::make_shared<partition::KernelPlan>(*plan)});
  }
  const auto code = compile_for_host(std::move(context), std::move(module), OptLevel::kLess);
  for (size_t index = 0; index < kernels.size(); ++index) {
    kernels[index].entry = reinterpret_cast<CpuKernel::Entry>(code->address_of(name_of(index)));
    kernels[index].code = code;
  }
  return kernels;
}

std::string print_llvm_ir(const CpuKernel& kernel) {
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  emit_kernel(module, "kernel", plan_for_cpu(*kernel.plan, host_target()));
  return llvm::to_string(module);
}

}  // namespace framejit::codegen
