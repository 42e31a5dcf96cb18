#pragma once

#include <array>
#include <functional>

#include "codegen/cuda/gpu_elements.h"

namespace framejit::codegen {

inline constexpr unsigned kGlobalSpace = 1;  // LLVM's number for the GPU's memory

// One value for each iteration that a thread has under way side by side.
using LaneValues = llvm::SmallVector<llvm::Value*, 8>;

// What threads do to memory, and to each other's registers.
class GpuMemory {
 public:
  GpuMemory(llvm::IRBuilder<>& builder, GpuElements& elements, int threads)
      : b_(builder), elements_(elements), threads_(threads) {}

  // Each is one access to neighbouring elements, aligned to their joint size.
  LaneValues load(llvm::Value* address, ir::DType dtype, int count, bool is_read_only);
  void store(llvm::Value* condition, llvm::Value* address, ir::DType dtype,
             const LaneValues& values);
  void combine_atomically(llvm::Value* condition, llvm::Value* address, ir::Primitive combine,
                          ir::DType dtype, const LaneValues& values);

  // Gives every thread its team's totals. A team is `size` threads that are `spacing` apart. All
  // threads of the block must come here.
  LaneValues reduce_across_team(ir::Primitive combine, ir::DType dtype, LaneValues values, int size,
                                int spacing);

  // Stops the kernel, and every later call on its context, as a bad index does in eager.
  void assert_not(llvm::Value* has_failed);

  llvm::Value* thread();

 private:
  void emit_guarded(const std::string& opcode, llvm::Value* condition, llvm::Value* address,
                    const LaneValues& operands);
  llvm::Value* to_word(llvm::Value* value);
  llvm::Value* from_word(llvm::Value* word, llvm::Type* type);
  llvm::Value* shuffle(llvm::Value* value, int distance);
  llvm::Value* next_shared_array(int64_t bytes);

  llvm::IRBuilder<>& b_;
  GpuElements& elements_;
  int threads_;
  std::array<llvm::GlobalVariable*, 2> shared_{};
};

}  // namespace framejit::codegen
