// Compiled kernels on disk, shared by one user's processes.
#pragma once

#include <functional>
#include <string>

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace framejit::codegen {

// What `compile` makes of the module, for that machine. It is
// called unless the cache has that. A cache that is damaged or cannot be used is merely missed.
std::string find_or_emit(const llvm::Module& module, const llvm::TargetMachine& machine,
                         const std::function<std::string()>& compile);

}  // namespace framejit::codegen
