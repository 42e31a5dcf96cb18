#include "codegen/cpu_pass.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "codegen/branches.h"
#include "codegen/cpu_totals.h"

namespace framejit::codegen {
namespace {

using ir::DType;
using ir::Primitive;
using ir::Size;
using llvm::Value;
using partition::Index;
using partition::Instruction;
using partition::Store;
using partition::StoreKind;

// An index, as far as the open loops have advanced it.
struct Cursor {
  const Index* index = nullptr;
  llvm::Type* element = nullptr;  // null if it counts rather than points
  Value* position = nullptr;
};

// How a tile lies in sides whose lengths are no multiple of its own.
enum class Fit : uint8_t { kUnknown, kInside, kOverhangs };

// The state inside some loops.
struct Scope {
  size_t depth = 0;
  std::vector<Cursor> cursors;  // for each instruction, then each store, then each prefetch
  Lanes lanes;
  Value* column = nullptr;  // the vector loop's progress through its block
  Fit fit = Fit::kUnknown;
};

class PassEmitter {
 public:
  PassEmitter(const KernelFrame& frame, size_t pass)
      : frame_(frame),
        b_(frame.builder),
        nest_(frame.plan.kernel.passes[pass]),
        shape_(frame.plan.passes[pass]),
        vectors_(b_, frame.sizes),
        elements_(b_, host_target().vector_bytes == 64,
                  [this](Primitive function, ElementEmitter::Operands operands) {
                    return vectors_.call_math(function, operands);
                  }),
        values_(nest_.body.size()) {
    first_serial_ =
        std::ranges::find_if(nest_.loops, &partition::Loop::is_serial) - nest_.loops.begin();
    for (size_t loop = 0; loop < nest_.loops.size(); ++loop) {
      if (nest_.loops[loop].is_serial) last_serial_ = loop;
    }
    find_depths();
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      if (nest_.stores[i].kind != StoreKind::kReduce) continue;
      totals_.try_emplace(i, b_, vectors_, elements_, nest_, nest_.stores[i], layout_of_totals());
    }
  }

  void emit() {
    Scope scope;
    for (const Instruction& instruction : nest_.body) {
      if (instruction.is_load()) {
        scope.cursors.push_back(start(instruction.index, instruction.buffer));
      } else if (instruction.has_index()) {
        scope.cursors.push_back({&instruction.index, nullptr, number(instruction.index.offset)});
      } else {
        scope.cursors.emplace_back();
      }
    }
    for (const Store& store : nest_.stores) {
      scope.cursors.push_back(store.kind == StoreKind::kCheck ? Cursor{}
                                                              : start(store.index, store.buffer));
    }
    for (const Instruction& load : shape_.prefetches)
      scope.cursors.push_back(start(load.index, load.buffer));
    for (Value* counter : frame_.counters) scope = entered(std::move(scope), counter);
    emit_scope(scope);
  }

 private:
  using Body = std::function<void(const Scope&)>;

  Value* number(const Size& value) { return frame_.sizes.emit(value); }
  [[nodiscard]] DType dtype_of(const Store& store) const { return nest_.body[store.value].dtype; }
  [[nodiscard]] Size lane_stride(const Index& index) const {
    return shape_.vector_loop ? index.strides[*shape_.vector_loop] : 0;
  }
  [[nodiscard]] bool reduces_across_lanes() const {
    return shape_.vector_loop && nest_.loops[*shape_.vector_loop].is_serial;
  }
  // Whether the vector loop is inside the serial ones, with a total for each of its iterations.
  [[nodiscard]] bool keeps_columns() const {
    return shape_.vector_loop > first_serial_ && !reduces_across_lanes();
  }

  void find_depths() {
    for (const Instruction& instruction : nest_.body) {
      size_t depth = frame_.counters.size();
      for (size_t loop = 0; loop < instruction.index.strides.size(); ++loop) {
        if (instruction.index.strides[loop] != 0) depth = std::max(depth, loop + 1);
      }
      for_each_operand(instruction,
                       [&](size_t operand) { depth = std::max(depth, depths_[operand]); });
      depths_.push_back(depth);
    }
  }

  Cursor start(const Index& index, partition::BufferId buffer) {
    llvm::Type* element = elements_.memory_type(frame_.plan.kernel.buffers[buffer].dtype);
    Cursor cursor{&index, element, frame_.buffers[buffer]};
    advance(cursor, number(1), index.offset);
    return cursor;
  }

  void advance(Cursor& cursor, Value* count, const Size& stride) {
    if (stride == 0) return;
    Value* distance = stride == 1 ? count : b_.CreateMul(count, number(stride));
    cursor.position = cursor.element != nullptr
                          ? b_.CreateGEP(cursor.element, cursor.position, distance)
                          : b_.CreateAdd(cursor.position, distance);
  }

  Scope entered(Scope scope, Value* counter) {
    for (Cursor& cursor : scope.cursors) {
      if (cursor.index != nullptr) advance(cursor, counter, cursor.index->strides[scope.depth]);
    }
    ++scope.depth;
    return scope;
  }

  void emit_scope(const Scope& scope) {
    for (size_t value = 0; value < nest_.body.size(); ++value) {
      if (depths_[value] == scope.depth)
        values_[value] = compute(nest_.body[value], scope.cursors[value], scope.lanes);
    }
    if (scope.depth == nest_.loops.size()) {
      for (size_t store = 0; store < nest_.stores.size(); ++store) emit_store(store, scope);
      for (const Cursor& cursor : std::span(scope.cursors).last(shape_.prefetches.size())) {
        vectors_.prefetch(cursor.element, cursor.position, scope.lanes);
      }
      return;
    }
    const bool starts_reduction = scope.depth == first_serial_ && !totals_.empty();
    if (starts_reduction) {
      for_each_total(scope,
                     [](size_t, Totals& totals, const Scope& at) { totals.start(at.column); });
    }
    if (shape_.is_tiled && scope.depth + 2 == nest_.loops.size()) {
      emit_tile(scope);
    } else if (scope.depth == last_serial_ &&
               std::ranges::any_of(totals_ | std::views::values, &Totals::has_stretches)) {
      emit_loop_in_stretches(scope);
    } else {
      emit_loop(scope);
    }
    if (starts_reduction) {
      for_each_total(scope, [this](size_t store, Totals& totals, const Scope& at) {
        write(store, totals.result(at.column), at);
      });
    }
  }

  // The size of the scope's next loop, less what would overhang a ragged side.
  Value* iteration_count(const Scope& scope) {
    Value* count = number(nest_.loops[scope.depth].size);
    if (scope.fit == Fit::kInside) return count;
    for (const partition::ValueId side : shape_.ragged_sides) {
      const Cursor& left = scope.cursors[side];
      const Size step = -left.index->strides[scope.depth];
      if (step != 0) count = frame_.min(count, frame_.ceil_div(left.position, number(step)));
    }
    return count;
  }

  void emit_loop(const Scope& scope, const std::optional<Window>& stretch = std::nullopt) {
    const Body body = [this](const Scope& inner) { emit_scope(inner); };
    if (scope.depth != shape_.vector_loop) {
      Value* count = iteration_count(scope);
      frame_.loop(stretch ? stretch->begin : number(0),
                  stretch ? frame_.min(stretch->end, count) : count, 1,
                  [&](Value* counter) { body(entered(scope, counter)); });
    } else if (scope.fit == Fit::kOverhangs) {
      Scope inner = entered(scope, number(0));
      inner.lanes = {shape_.lanes, shape_.lanes};
      Value* count = iteration_count(scope);
      if (!llvm::isa<llvm::Constant>(count)) inner.lanes.varying_active = count;
      body(inner);
    } else {
      emit_vector_loop(scope, stretch ? stretch : frame_.block, body);
    }
  }

  // Whole vectors, then one with the remainder.
  void emit_vector_loop(const Scope& scope, const std::optional<Window>& window, const Body& body) {
    const Size& size = nest_.loops[scope.depth].size;
    const Size remainder = floor_mod(size, shape_.lanes);
    Value* whole_end = number(size - remainder);
    Value* begin = window ? window->begin : number(0);
    Value* end = window ? frame_.min(whole_end, window->end) : whole_end;
    const auto emit_vector = [&](Value* counter, Lanes lanes) {
      Scope inner = entered(scope, counter);
      inner.lanes = lanes;
      inner.column = b_.CreateSub(counter, begin);
      body(inner);
    };
    only_if(b_, b_.CreateICmpSLT(begin, end), [&] {
      frame_.loop(begin, end, shape_.lanes,
                  [&](Value* counter) { emit_vector(counter, {shape_.lanes, shape_.lanes}); });
    });
    if (remainder == 0) return;
    Lanes last{shape_.lanes, shape_.lanes};
    Value* has_remainder = b_.getTrue();
    if (remainder.is_constant()) {
      last.active = remainder.hint();
    } else {
      last.varying_active = b_.CreateSub(number(size), whole_end);
      has_remainder = b_.CreateIsNotNull(last.varying_active);
    }
    if (window)
      has_remainder = b_.CreateAnd(b_.CreateICmpSGT(window->end, whole_end), has_remainder);
    only_if(b_, has_remainder, [&] { emit_vector(whole_end, last); });
  }

  void emit_tile(Scope scope) {
    Value* fits = b_.getTrue();
    for (const partition::ValueId side : shape_.ragged_sides) {
      fits =
          b_.CreateAnd(b_.CreateICmpSGE(scope.cursors[side].position, number(shape_.lanes)), fits);
    }
    scope.fit = Fit::kInside;
    only_if(b_, fits, [&] { emit_loop(with_transposed_tiles(scope)); });
    scope.fit = Fit::kOverhangs;
    only_if(b_, b_.CreateNot(fits), [&] { emit_loop(scope); });
  }

  // Copies each load that runs across the tile's vectors to the stack, turned the right way.
  Scope with_transposed_tiles(Scope scope) {
    const Lanes lanes{shape_.lanes, shape_.lanes};
    tile_index_.strides.assign(scope.depth, 0);
    tile_index_.strides.insert(tile_index_.strides.end(), {shape_.lanes, 1});
    for (size_t value = 0; value < nest_.body.size(); ++value) {
      Cursor& cursor = scope.cursors[value];
      if (!nest_.body[value].is_load() || !cursor.index->indirect.empty() ||
          cursor.index->strides[scope.depth] != 1 ||
          partition::typical(lane_stride(*cursor.index)) <= 1) {
        continue;
      }
      std::vector<Value*> rows;
      for (unsigned row = 0; row < lanes.count; ++row) {
        Cursor source = cursor;
        advance(source, number(row), lane_stride(*cursor.index));
        rows.push_back(vectors_.load(cursor.element, source.position, 1, lanes));
      }
      cursor = {&tile_index_, cursor.element,
                allocate(b_, cursor.element, lanes.count * lanes.count)};
      Cursor target = cursor;
      for (Value* row : vectors_.transpose(std::move(rows))) {
        vectors_.store(row, target.position, 1, lanes);
        advance(target, number(1), lanes.count);
      }
    }
    return scope;
  }

  // Adds the scalar indirect terms to the cursor, and returns the sum of the others, if any.
  Value* add_indirect_terms(Cursor& cursor, Lanes lanes) {
    Value* offsets = nullptr;
    for (const auto& [value, stride] : cursor.index->indirect) {
      if (!values_[value]->getType()->isVectorTy()) {
        advance(cursor, values_[value], stride);
        continue;
      }
      if (offsets == nullptr) offsets = vectors_.ramp(lanes.count, lane_stride(*cursor.index));
      offsets = b_.CreateAdd(
          offsets, b_.CreateMul(values_[value], vectors_.spread(number(stride), lanes.count)));
    }
    return offsets;
  }

  // A value is a scalar unless it differs between lanes.
  Value* compute(const Instruction& instruction, Cursor cursor, Lanes lanes) {
    if (instruction.primitive == Primitive::kConstant) {
      return elements_.constant(instruction.bits, instruction.dtype);
    }
    if (instruction.has_index()) {
      Value* offsets = add_indirect_terms(cursor, lanes);
      const Size stride = lane_stride(*cursor.index);
      if (offsets == nullptr && stride == 0) lanes = {};
      if (instruction.is_load()) {
        return elements_.from_memory(
            offsets != nullptr ? vectors_.gather(cursor.element, cursor.position, offsets, lanes)
                               : vectors_.load(cursor.element, cursor.position, stride, lanes),
            instruction.dtype);
      }
      if (lanes.count == 1) return cursor.position;
      return b_.CreateAdd(vectors_.spread(cursor.position, lanes.count),
                          offsets != nullptr ? offsets : vectors_.ramp(lanes.count, stride));
    }
    llvm::SmallVector<Value*, 3> operands;
    DType dtype = instruction.dtype;
    for_each_operand(instruction, [&](size_t operand) {
      operands.push_back(values_[operand]);
      dtype = nest_.body[operand].dtype;
    });
    if (std::ranges::any_of(operands, [](Value* v) { return v->getType()->isVectorTy(); })) {
      for (Value*& operand : operands) operand = vectors_.spread(operand, lanes.count);
    }
    return instruction.primitive == Primitive::kCast
               ? elements_.cast(operands[0], dtype, instruction.dtype)
               : elements_.apply(instruction.primitive, dtype, operands);
  }

  void write(size_t store_index, Value* value, const Scope& scope) {
    const Store& store = nest_.stores[store_index];
    Cursor cursor = scope.cursors[nest_.body.size() + store_index];
    add_indirect_terms(cursor, scope.lanes);
    const Size stride = lane_stride(store.index);
    if (store.kind == StoreKind::kScatter && store.combine != Primitive::kCopy) {
      Value* old = vectors_.load(cursor.element, cursor.position, stride, scope.lanes);
      value = elements_.apply(store.combine, dtype_of(store),
                              std::array{elements_.from_memory(old, dtype_of(store)), value});
    }
    vectors_.store(elements_.to_memory(value, dtype_of(store)), cursor.position, stride,
                   scope.lanes);
  }

  void emit_store(size_t store_index, const Scope& scope) {
    const Store& store = nest_.stores[store_index];
    if (store.kind == StoreKind::kReduce) {
      totals_.at(store_index).add(values_, scope.lanes, scope.column);
      return;
    }
    Value* value = vectors_.spread(values_[store.value], scope.lanes.count);
    if (store.kind == StoreKind::kCheck) {
      value =
          vectors_.keep_active(value, llvm::Constant::getNullValue(value->getType()), scope.lanes);
      if (scope.lanes.count > 1) value = b_.CreateOrReduce(value);
      b_.CreateStore(b_.CreateOr(b_.CreateLoad(b_.getInt1Ty(), frame_.failed), value),
                     frame_.failed);
    } else {
      write(store_index, value, scope);
    }
  }

  [[nodiscard]] Totals::Layout layout_of_totals() const {
    Totals::Layout layout{
        .lanes = shape_.lanes, .is_across_lanes = reduces_across_lanes(), .additions = 1};
    for (size_t loop = 0; loop < nest_.loops.size(); ++loop) {
      const int64_t lanes = loop == shape_.vector_loop ? shape_.lanes : 1;
      if (nest_.loops[loop].is_serial) layout.additions *= ceil_div(nest_.loops[loop].size, lanes);
    }
    if (keeps_columns()) {
      const Size columns = frame_.block ? frame_.plan.block_size : nest_.loops.back().size;
      layout.most_columns =
          columns.is_constant() ? columns.hint() : partition::KernelPlan::kMostColumnsInRow;
    }
    return layout;
  }

  // Visits each store's vectors of totals, in a scope whose cursors point to where they belong.
  void for_each_total(Scope scope,
                      const std::function<void(size_t, Totals&, const Scope&)>& visit) {
    const Body body = [&](const Scope& at) {
      for (auto& [store, totals] : totals_) visit(store, totals, at);
    };
    if (keeps_columns()) {
      scope.depth = *shape_.vector_loop;
      emit_vector_loop(scope, frame_.block, body);
    } else {
      body(scope);
    }
  }

  void emit_loop_in_stretches(const Scope& scope) {
    const int64_t length = Totals::kLongestFloatSum * (reduces_across_lanes() ? shape_.lanes : 1);
    frame_.loop(number(0), iteration_count(scope), length, [&](Value* begin) {
      emit_loop(scope, Window{begin, b_.CreateAdd(begin, number(length))});
      for_each_total(
          scope, [](size_t, Totals& totals, const Scope& at) { totals.end_stretch(at.column); });
    });
  }

  const KernelFrame& frame_;
  llvm::IRBuilder<>& b_;
  const partition::LoopNest& nest_;
  const CpuPlan::Pass& shape_;
  CpuVectors vectors_;
  ElementEmitter elements_;
  size_t first_serial_ = 0;
  size_t last_serial_ = 0;
  std::vector<size_t> depths_;  // how many loops each instruction stands in
  std::vector<Value*> values_;
  std::map<size_t, Totals> totals_;  // by store
  Index tile_index_;
};

}  // namespace

void emit_pass(const KernelFrame& frame, size_t pass) { PassEmitter(frame, pass).emit(); }

}  // namespace framejit::codegen
