#include "codegen/cuda/gpu_threads.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <algorithm>

namespace framejit::codegen {
namespace {

using llvm::Value;
using partition::LoopNest;
using Layout = GpuStage::Layout;

std::optional<int64_t> constant_of(Value* value) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(value);
  return constant != nullptr ? std::optional(constant->getSExtValue()) : std::nullopt;
}

bool is_multiple(Value* count, int64_t factor) {
  const std::optional<int64_t> known = constant_of(count);
  return known && *known % factor == 0;
}

}  // namespace

GpuThreads::GpuThreads(llvm::IRBuilder<>& builder, const GpuStage& stage, Value* block,
                       Value* thread, std::vector<Value*> parameters)
    : b_(builder),
      stage_(stage),
      index_type_(b_.getIntNTy(stage.has_wide_indices ? 64 : 32)),
      parameters_(std::move(parameters)),
      block_(to_index(block)),
      thread_(to_index(thread)) {
  for (Value*& parameter : parameters_) parameter = to_index(parameter);
  const bool is_rows = stage.layout == Layout::kRows;
  const int64_t fastest = is_rows ? stage.team : stage.threads / stage.team;
  Value* low = fastest == 1 ? value_of(0) : b_.CreateAnd(thread_, fastest - 1);
  Value* high = fastest == stage.threads ? value_of(0) : b_.CreateUDiv(thread_, value_of(fastest));
  rank_ = is_rows ? low : high;
  team_ = is_rows ? high : low;
}

Value* GpuThreads::to_index(Value* number) { return b_.CreateZExtOrTrunc(number, index_type_); }

Value* GpuThreads::value_of(const ir::Size& size) {
  if (size.is_constant()) return llvm::ConstantInt::getSigned(index_type_, size.hint());
  return parameters_.at(std::ranges::find(stage_.sizes, size) - stage_.sizes.begin());
}

Value* GpuThreads::add(Value* a, Value* b) {
  if (constant_of(a) == 0) return b;
  return constant_of(b) == 0 ? a : b_.CreateNSWAdd(a, b);
}

Value* GpuThreads::multiply(Value* a, Value* b) {
  if (constant_of(a) == 0 || constant_of(b) == 1) return a;
  return constant_of(b) == 0 || constant_of(a) == 1 ? b : b_.CreateNSWMul(a, b);
}

int GpuThreads::team_spacing() const {
  return stage_.layout == Layout::kRows ? 1 : stage_.threads / stage_.team;
}

Value* GpuThreads::leads_team() { return b_.CreateIsNull(rank_); }

Value* GpuThreads::part() {
  if (stage_.parts == 1) return value_of(0);
  return to_index(b_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_y, {}));
}

Value* GpuThreads::part_offset() {
  const Loops loops = Loops(stage_.kernel.passes[0].loops).first(stage_.kernel.row_depth);
  return stage_.parts == 1 ? value_of(0) : multiply(part(), positions_in(loops, 1));
}

GpuThreads::Loops GpuThreads::inner_loops(const LoopNest& pass) const {
  return Loops(pass.loops).subspan(stage_.kernel.row_depth);
}

int GpuThreads::inner_width() const { return stage_.layout == Layout::kRows ? stage_.width : 1; }

// How many vectors the loops have.
Value* GpuThreads::positions_in(Loops loops, int width) {
  Value* count = value_of(1);
  for (const partition::Loop& loop : loops) count = multiply(count, value_of(loop.size));
  return width == 1 ? count : b_.CreateUDiv(count, value_of(width));
}

Value* GpuThreads::clamp(Place& place, Value* position, Value* count, bool is_within) {
  if (is_within) return position;
  Value* is_inside = b_.CreateICmpULT(position, count);
  place.is_active =
      place.is_active == b_.getTrue() ? is_inside : b_.CreateAnd(place.is_active, is_inside);
  return b_.CreateSelect(is_inside, position, b_.CreateSub(count, value_of(1)));
}

void GpuThreads::append_counters(Place& place, Value* position, Loops loops, int width) {
  position = multiply(position, value_of(width));
  const size_t first = place.counters.size();
  place.counters.resize(first + loops.size());
  for (size_t loop = loops.size(); loop-- > 1;) {
    Value* size = value_of(loops[loop].size);
    Value* outer = b_.CreateUDiv(position, size);
    place.counters[first + loop] = b_.CreateNUWSub(position, multiply(outer, size));
    position = outer;
  }
  if (!loops.empty()) place.counters[first] = position;
}

Place GpuThreads::item(int repeat) {
  Value* block = multiply(block_, value_of(stage_.repeats));
  if (stage_.layout == Layout::kTiles) return tile(add(block, value_of(repeat)));
  const Loops loops = Loops(stage_.kernel.passes[0].loops).first(stage_.kernel.row_depth);
  const int width = stage_.layout == Layout::kRows ? 1 : stage_.width;
  const int teams = stage_.threads / stage_.team;
  Value* position = add(add(multiply(block, value_of(teams)), team_), value_of(repeat * teams));
  Value* count = positions_in(loops, width);
  Place place{.is_active = b_.getTrue()};
  position = clamp(place, position, count, is_multiple(count, teams * stage_.repeats));
  append_counters(place, position, loops, width);
  for (int lane = 0; lane < width && stage_.wraps_vectors; ++lane) {
    Place own;
    append_counters(own, add(multiply(position, value_of(width)), value_of(lane)), loops, 1);
    place.lane_counters.push_back(std::move(own.counters));
  }
  return place;
}

// A warp covers eight rectangles by four, so that it uses whole sectors in both directions.
Place GpuThreads::tile(Value* block) {
  const Loops loops = stage_.kernel.passes[0].loops;
  const auto bits = [&](uint64_t from, uint64_t mask) {
    return b_.CreateAnd(b_.CreateLShr(thread_, from), mask);
  };
  Place sides{.is_active = b_.getTrue()};
  const auto take_side = [&](const partition::Loop& loop, int step, Value* within_tile) {
    Value* side = value_of(GpuStage::kTileSide);
    Value* count = positions_in({&loop, 1}, step);
    Value* tiles = b_.CreateUDiv(add(count, value_of(GpuStage::kTileSide - 1)), side);
    Value* position = add(multiply(b_.CreateURem(block, tiles), side), within_tile);
    block = b_.CreateUDiv(block, tiles);
    position = clamp(sides, position, count, is_multiple(count, GpuStage::kTileSide));
    return multiply(position, value_of(step));
  };
  Value* column = take_side(loops.back(), stage_.width, b_.CreateOr(bits(0, 7), bits(2, 8)));
  Value* row =
      take_side(loops[loops.size() - 2], stage_.height, b_.CreateOr(bits(3, 3), bits(4, 12)));
  const Loops others = loops.first(loops.size() - 2);
  append_counters(sides, clamp(sides, block, positions_in(others, 1), stage_.repeats == 1), others,
                  1);
  sides.counters.insert(sides.counters.end(), {row, column});
  return sides;
}

int GpuThreads::turn_count(const LoopNest& pass) const {
  const ir::Size length = pass.iterations(stage_.kernel.row_depth);
  if (!length.is_constant()) return stage_.turns;
  const int64_t per_turn = inner_width() * stage_.team;
  return std::min<int64_t>(stage_.turns, (length.hint() + per_turn - 1) / per_turn);
}

Place GpuThreads::turn(const Place& item, const LoopNest& pass, Value* start, int number) {
  Value* count = positions_in(inner_loops(pass), inner_width());
  const bool is_within = start != nullptr
                             ? is_multiple(count, stage_.team * stage_.turns * stage_.parts)
                             : constant_of(count) >= (number + 1) * stage_.team;
  Value* position =
      add(start != nullptr ? add(start, rank_) : rank_, value_of(number * stage_.team));
  Place place = item;
  append_counters(place, clamp(place, position, count, is_within), inner_loops(pass),
                  inner_width());
  return place;
}

void GpuThreads::for_each_round(const LoopNest& pass, const std::function<void(Value*)>& body) {
  const int64_t round = stage_.team * stage_.turns;
  Value* count = positions_in(inner_loops(pass), inner_width());
  Value* first = multiply(part(), value_of(round));
  llvm::BasicBlock* before = b_.GetInsertBlock();
  auto* header = llvm::BasicBlock::Create(b_.getContext(), "", before->getParent());
  b_.CreateBr(header);
  b_.SetInsertPoint(header);
  llvm::PHINode* start = b_.CreatePHI(index_type_, 2);
  start->addIncoming(first, before);
  body(start);
  Value* next = add(start, value_of(round * stage_.parts));
  start->addIncoming(next, b_.GetInsertBlock());
  auto* after = llvm::BasicBlock::Create(b_.getContext(), "", before->getParent());
  llvm::Instruction* latch = b_.CreateCondBr(b_.CreateICmpULT(next, count), header, after);
  // A round has as many loads as registers allow, so ptxas must not unroll it further.
  llvm::LLVMContext& context = b_.getContext();
  llvm::MDNode* properties = llvm::MDNode::getDistinct(
      context, {nullptr, llvm::MDNode::get(
                             context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
  properties->replaceOperandWith(0, properties);
  latch->setMetadata(llvm::LLVMContext::MD_loop, properties);
  b_.SetInsertPoint(after);
}

}  // namespace framejit::codegen
