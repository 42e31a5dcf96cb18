#include "codegen/cuda/ptx.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/ScopedPrinter.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <stdexcept>

#include "codegen/cuda/gpu_kernel.h"
#include "codegen/llvm_errors.h"
#include "codegen/object_cache.h"

namespace framejit::codegen {
namespace {

std::unique_ptr<llvm::TargetMachine> create_machine(const GpuTarget& target) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target* const nvptx = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string error;
    const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, error);
    if (found == nullptr) throw std::logic_error("framejit: LLVM: " + error);
    return found;
  }();
  llvm::TargetOptions options;
  // Only `fmuladd` is fused. All other arithmetic then names its rounding, which binds ptxas too.
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(
      nvptx->createTargetMachine(triple, "sm_" + std::to_string(target.architecture), "+ptx81",
                                 options, std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Less));
}

std::string write_ptx(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  {
    llvm::legacy::PassManager passes;  // writes its last lines when it is destroyed
    if (machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile)) {
      throw std::logic_error("framejit: LLVM cannot write PTX");
    }
    passes.run(module);
  }
  return std::string(text);
}

struct KernelModule {
  KernelModule(const GpuStage& stage, const GpuTarget& target) : machine(create_machine(target)) {
    context.setDiscardValueNames(true);
    module.setTargetTriple(machine->getTargetTriple());
    module.setDataLayout(machine->createDataLayout());
    name = emit_gpu_kernel(module, stage, target)->getName().str();
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module{"kernel", context};
  std::string name;
};

}  // namespace

PtxKernel compile_to_ptx(const GpuStage& stage, const GpuTarget& target) {
  KernelModule kernel(stage, target);
  const auto write = [&] { return write_ptx(kernel.module, *kernel.machine); };
  const auto compile = [&] { return emit_or_throw(kernel.module, write); };
  return {kernel.name, find_or_emit(kernel.module, *kernel.machine, compile)};
}

std::string print_llvm_ir(const GpuStage& stage, const GpuTarget& target) {
  return llvm::to_string(KernelModule(stage, target).module);
}

}  // namespace framejit::codegen
