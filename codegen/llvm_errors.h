#pragma once

#include <functional>
#include <string>

namespace llvm {
class Module;
}

namespace framejit::codegen {

// Verifies the module and returns what `emit` makes of it. Throws where LLVM would end the process.
std::string emit_or_throw(llvm::Module& module, const std::function<std::string()>& emit);

}  // namespace framejit::codegen
