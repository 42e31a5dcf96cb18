#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <vector>

#include "codegen/cuda/gpu_stage.h"

namespace framejit::codegen {

// A thread's place in some loops. Past their end it stays on the last iteration and is not active:
// it may load, which keeps loads out of branches, but it must not store.
struct Place {
  std::vector<llvm::Value*> counters;
  llvm::Value* is_active = nullptr;
  std::vector<std::vector<llvm::Value*>> lane_counters;  // if vectors wrap
};

// Works out which iterations of a stage each thread takes.
class GpuThreads {
 public:
  // `parameters` has a value for each of the stage's sizes.
  GpuThreads(llvm::IRBuilder<>& builder, const GpuStage& stage, llvm::Value* block,
             llvm::Value* thread, std::vector<llvm::Value*> parameters);

  // These have the type of an index, which has 32 bits where those are enough.
  llvm::Value* value_of(const ir::Size& size);
  llvm::Value* add(llvm::Value* a, llvm::Value* b);
  llvm::Value* multiply(llvm::Value* a, llvm::Value* b);

  [[nodiscard]] int team_spacing() const;  // between its threads
  llvm::Value* leads_team();
  // Where this part of a split reduction leaves its totals.
  llvm::Value* part_offset();

  Place item(int repeat);
  // The item's place, continued into a pass. `start` is from `for_each_round`, or null.
  Place turn(const Place& item, const partition::LoopNest& pass, llvm::Value* start, int number);
  // The turns that a thread takes at the pass without a loop, or in each round of one.
  [[nodiscard]] int turn_count(const partition::LoopNest& pass) const;
  void for_each_round(const partition::LoopNest& pass,
                      const std::function<void(llvm::Value* start)>& body);

 private:
  using Loops = std::span<const partition::Loop>;

  Place tile(llvm::Value* block);
  llvm::Value* positions_in(Loops loops, int width);
  llvm::Value* clamp(Place& place, llvm::Value* position, llvm::Value* count, bool is_within);
  void append_counters(Place& place, llvm::Value* position, Loops loops, int width);
  [[nodiscard]] Loops inner_loops(const partition::LoopNest& pass) const;
  [[nodiscard]] int inner_width() const;
  llvm::Value* to_index(llvm::Value* number);
  llvm::Value* part();

  llvm::IRBuilder<>& b_;
  const GpuStage& stage_;
  llvm::IntegerType* index_type_;
  std::vector<llvm::Value*> parameters_;
  llvm::Value* block_;
  llvm::Value* thread_;
  llvm::Value* rank_ = nullptr;  // in its team
  llvm::Value* team_ = nullptr;  // in its block
};

}  // namespace framejit::codegen
