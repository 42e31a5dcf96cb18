#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>
#include <vector>

#include "ir/primitive.h"

// Memory access and library calls for vectors on the host.
namespace framejit::codegen {

// A vector's length, and how many of its first lanes are in use.
struct Lanes {
  unsigned count = 1;
  unsigned active = 1;
};

class CpuVectors {
 public:
  explicit CpuVectors(llvm::IRBuilder<>& builder) : b_(builder) {}

  [[nodiscard]] llvm::Constant* mask(Lanes lanes) const;
  // 0, step, 2 * step, ... as int64.
  [[nodiscard]] llvm::Constant* ramp(unsigned count, int64_t step) const;
  // A scalar in every lane. A vector stays as it is.
  llvm::Value* spread(llvm::Value* value, unsigned count);

  // Elements `stride` apart. Inactive lanes touch no memory.
  llvm::Value* load(llvm::Type* element, llvm::Value* address, int64_t stride, Lanes lanes);
  void store(llvm::Value* vector, llvm::Value* address, int64_t stride, Lanes lanes);
  llvm::Value* gather(llvm::Type* element, llvm::Value* address, llvm::Value* offsets, Lanes lanes);

  void prefetch(llvm::Type* element, llvm::Value* address, Lanes lanes);

  // Of as many vectors as each has lanes, which is a power of two.
  std::vector<llvm::Value*> transpose(std::vector<llvm::Value*> rows);

  // Calls the vector math library inside torch, or else libm for each lane.
  llvm::Value* call_math(ir::Primitive function, std::span<llvm::Value* const> operands);

 private:
  llvm::Value* call_by_lanes(ir::Primitive function, std::span<llvm::Value* const> operands);

  llvm::IRBuilder<>& b_;
};

}  // namespace framejit::codegen
