#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>
#include <vector>

#include "codegen/size_emitter.h"
#include "ir/primitive.h"

// Memory access and library calls for vectors on the host.
namespace framejit::codegen {

// A vector's length, and how many of its first lanes are in use.
struct Lanes {
  unsigned count = 1;
  unsigned active = 1;
  llvm::Value* varying_active = nullptr;  // if set, an int64 from 1 to `active`

  [[nodiscard]] bool are_all_active() const { return active == count && varying_active == nullptr; }
};

class CpuVectors {
 public:
  CpuVectors(llvm::IRBuilder<>& builder, const SizeEmitter& sizes) : b_(builder), sizes_(sizes) {}

  llvm::Value* keep_active(llvm::Value* vector, llvm::Value* otherwise, Lanes lanes);
  // 0, step, 2 * step, ... as int64.
  [[nodiscard]] llvm::Value* ramp(unsigned count, const ir::Size& step);
  // A scalar in every lane. A vector stays as it is.
  llvm::Value* spread(llvm::Value* value, unsigned count);

  // Elements `stride` apart. Inactive lanes touch no memory.
  llvm::Value* load(llvm::Type* element, llvm::Value* address, const ir::Size& stride, Lanes lanes);
  void store(llvm::Value* vector, llvm::Value* address, const ir::Size& stride, Lanes lanes);
  llvm::Value* gather(llvm::Type* element, llvm::Value* address, llvm::Value* offsets, Lanes lanes);

  void prefetch(llvm::Type* element, llvm::Value* address, Lanes lanes);

  // Of as many vectors as each has lanes, which is a power of two.
  std::vector<llvm::Value*> transpose(std::vector<llvm::Value*> rows);

  // Calls the vector math library inside torch, or else libm for each lane.
  llvm::Value* call_math(ir::Primitive function, std::span<llvm::Value* const> operands);

 private:
  llvm::Value* mask(Lanes lanes);
  llvm::Value* load_adjacent(llvm::Type* element, llvm::Value* address, Lanes lanes);
  llvm::Value* load_backwards(llvm::Type* element, llvm::Value* address, Lanes lanes);
  void store_varying_part(llvm::Value* vector, llvm::Value* address, const ir::Size& stride,
                          Lanes lanes);
  void copy_active(llvm::Type* element, llvm::Value* from, llvm::Value* to, Lanes lanes);
  llvm::Value* call_by_lanes(ir::Primitive function, std::span<llvm::Value* const> operands);

  llvm::IRBuilder<>& b_;
  const SizeEmitter& sizes_;
};

}  // namespace framejit::codegen
