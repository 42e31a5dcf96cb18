#include "codegen/llvm_errors.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/ErrorHandling.h>

#include <mutex>
#include <stdexcept>

namespace framejit::codegen {
namespace {

// LLVM's own frames have no clean-ups, so what they held is lost.
[[noreturn]] void throw_fatal_error(void* /*data*/, const char* reason, bool /*is_crash*/) {
  throw std::runtime_error(std::string("LLVM: ") + reason);
}

void note_error(const llvm::DiagnosticInfo* diagnostic, void* stream) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::DiagnosticPrinterRawOStream printer(*static_cast<llvm::raw_ostream*>(stream));
  diagnostic->print(printer);
}

}  // namespace

std::string emit_or_throw(llvm::Module& module, const std::function<std::string()>& emit) {
  static std::once_flag once;
  std::call_once(once, [] { llvm::install_fatal_error_handler(throw_fatal_error); });
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) {
    throw std::logic_error("generated invalid LLVM IR: " + problems);
  }
  module.getContext().setDiagnosticHandlerCallBack(note_error,
                                                   static_cast<llvm::raw_ostream*>(&stream));
  std::string emitted = emit();
  if (!problems.empty()) throw std::runtime_error("LLVM: " + problems);
  return emitted;
}

}  // namespace framejit::codegen
