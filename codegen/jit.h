#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace framejit::codegen {

enum class OptLevel : bool { kNone, kLess };  // of instruction selection; no IR pass is run

// Machine code in this process, unmapped when the last reference goes.
class MachineCode {
 public:
  virtual ~MachineCode() = default;
  [[nodiscard]] virtual void* address_of(std::string_view function) const = 0;
};

// Lets modules call a function of torch's libraries by name. False if there is none.
bool make_callable(const std::string& function);

// Compiles for the host processor, setting the module's triple and data layout. The module may call
// libm and libc by name, and anything else by its address. Thread-safe; throws on failure.
// What is compiled at `kLess` is kept on disk.
std::shared_ptr<MachineCode> compile_for_host(std::unique_ptr<llvm::LLVMContext> context,
                                              std::unique_ptr<llvm::Module> module, OptLevel level);

}  // namespace framejit::codegen
