#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include "codegen/cuda/gpu_math.h"
#include "codegen/cuda/gpu_target.h"
#include "codegen/element_emitter.h"

namespace framejit::codegen {

// Primitives on scalars, with the instructions that eager's CUDA kernels use where those differ
// from the generic ones. Values are held as ElementEmitter holds them.
class GpuElements {
 public:
  using Operands = ElementEmitter::Operands;

  GpuElements(llvm::IRBuilder<>& builder, const GpuTarget& target);

  [[nodiscard]] ElementEmitter& generic() { return generic_; }
  llvm::Value* cast(llvm::Value* value, ir::DType from, ir::DType to);
  llvm::Value* apply(ir::Primitive primitive, ir::DType dtype, Operands operands);
  llvm::Value* combine(ir::Primitive primitive, ir::DType dtype, llvm::Value* a, llvm::Value* b);

  // Elements as they lie side by side in one integer, of 32 bits unless there is one element.
  llvm::Value* pack(Operands elements, ir::DType dtype);
  llvm::Value* unpack(llvm::Value* word, int position, ir::DType dtype);

 private:
  llvm::Value* two_bfloats(llvm::Value* low, llvm::Value* high);

  llvm::IRBuilder<>& b_;
  bool has_bfloat_;
  GpuMath math_;
  ElementEmitter generic_;
  llvm::DenseMap<llvm::Value*, llvm::Value*> before_rounding_;  // by bfloat16 value
  llvm::DenseSet<llvm::Value*> approximations_;                 // exp(x), and c + exp(x)
};

}  // namespace framejit::codegen
