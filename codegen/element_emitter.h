#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <span>

#include "codegen/element_math.h"
#include "ir/primitive.h"
#include "ir/tensor_type.h"

namespace framejit::codegen {

// Turns primitives into LLVM instructions, on scalars or on vectors of any length. In registers a
// half type is a float that holds a value of that type, and a bool is one bit.
class ElementEmitter {
 public:
  using Operands = std::span<llvm::Value* const>;
  // Computes a math function that is not inlined.
  using Library = std::function<llvm::Value*(ir::Primitive, Operands)>;

  ElementEmitter(llvm::IRBuilder<>& builder, bool has_ldexp, Library library)
      : b_(builder), math_(builder, has_ldexp), library_(std::move(library)) {}

  [[nodiscard]] llvm::Type* register_type(ir::DType dtype) const;
  [[nodiscard]] llvm::Type* memory_type(ir::DType dtype) const;
  llvm::Value* from_memory(llvm::Value* stored, ir::DType dtype);
  llvm::Value* to_memory(llvm::Value* value, ir::DType dtype);

  [[nodiscard]] llvm::Value* constant(int64_t bits, ir::DType dtype) const;
  // What a reduction starts from.
  [[nodiscard]] llvm::Value* identity(ir::Primitive combine, ir::DType dtype) const;
  llvm::Value* cast(llvm::Value* value, ir::DType from, ir::DType to);
  // `dtype` is the last operand's. All operands have the same number of lanes.
  llvm::Value* apply(ir::Primitive primitive, ir::DType dtype, Operands operands);

 private:
  llvm::Value* apply_to_floats(ir::Primitive primitive, Operands operands);
  llvm::Value* apply_to_integers(ir::Primitive primitive, bool is_signed, Operands operands);
  llvm::Value* divide(ir::Primitive primitive, bool is_signed, llvm::Value* a, llvm::Value* b);
  llvm::Value* shift(ir::Primitive primitive, bool is_signed, llvm::Value* a, llvm::Value* count);
  llvm::Value* round_to_half(llvm::Value* value, ir::DType dtype);
  llvm::Value* float_to_integer(llvm::Value* value, ir::DType to);

  llvm::IRBuilder<>& b_;
  ElementMath math_;
  Library library_;
};

}  // namespace framejit::codegen
