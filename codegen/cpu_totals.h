#pragma once

#include "codegen/cpu_vectors.h"
#include "codegen/element_emitter.h"
#include "partition/loop_nest.h"

namespace framejit::codegen {

// The running totals of one reducing store. `column` picks a vector of them, if there are several.
class Totals {
 public:
  // A float32 total drifts if it takes more additions than this. A longer sum uses float64, and one
  // of unknown length adds each such stretch in float32 and the stretches in float64.
  static constexpr int64_t kLongestFloatSum = 64;

  struct Layout {
    unsigned lanes = 1;
    bool is_across_lanes = false;  // the lanes are parts of one total
    int64_t most_columns = 0;      // zero if one vector holds all
    ir::Size additions;            // to each lane
  };

  Totals(llvm::IRBuilder<>& builder, CpuVectors& vectors, ElementEmitter& elements,
         const partition::LoopNest& nest, const partition::Store& store, const Layout& layout);

  [[nodiscard]] bool has_stretches() const { return stretch_ != nullptr; }

  void start(llvm::Value* column);
  // `values` are those of the nest's body.
  void add(std::span<llvm::Value* const> values, Lanes lanes, llvm::Value* column);
  void end_stretch(llvm::Value* column);
  llvm::Value* result(llvm::Value* column);

 private:
  llvm::AllocaInst* new_vectors(ir::DType dtype, unsigned lanes);
  void reset(llvm::AllocaInst* vectors, ir::DType dtype, llvm::Value* column);
  llvm::Value* joined_lanes(llvm::Value* vector, ir::DType dtype);
  llvm::Value* combine(ir::DType dtype, llvm::Value* first, llvm::Value* second);
  llvm::Value* address(llvm::AllocaInst* vectors, llvm::Value* column);
  llvm::Value* load(llvm::AllocaInst* vectors, llvm::Value* column);

  llvm::IRBuilder<>& b_;
  CpuVectors& vectors_;
  ElementEmitter& elements_;
  const partition::Store& store_;
  const partition::Instruction& term_;
  Layout layout_;
  ir::DType dtype_;
  llvm::AllocaInst* totals_ = nullptr;
  llvm::AllocaInst* stretch_ = nullptr;
};

}  // namespace framejit::codegen
