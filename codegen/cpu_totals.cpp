#include "codegen/cpu_totals.h"

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>

#include "codegen/cpu_frame.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using ir::DType;
using ir::Primitive;
using llvm::Value;

constexpr int64_t kLongestSumOfHalves = 2048;

}  // namespace

Totals::Totals(llvm::IRBuilder<>& builder, CpuVectors& vectors, ElementEmitter& elements,
               const partition::LoopNest& nest, const partition::Store& store, const Layout& layout)
    : b_(builder),
      vectors_(vectors),
      elements_(elements),
      store_(store),
      term_(nest.body[store.value]),
      layout_(layout),
      dtype_(term_.dtype) {
  if (store.combine == Primitive::kAdd && term_.dtype == DType::kFloat32) {
    const bool adds_halves =
        term_.primitive == Primitive::kCast && is_half(nest.body[term_.operands[0]].dtype);
    if (!layout.additions.is_constant()) stretch_ = new_vectors(DType::kFloat32, layout.lanes);
    if (has_stretches() ||
        layout.additions.hint() > (adds_halves ? kLongestSumOfHalves : kLongestFloatSum)) {
      dtype_ = DType::kFloat64;
    }
  }
  totals_ = new_vectors(dtype_, has_stretches() && layout.is_across_lanes ? 1 : layout.lanes);
}

llvm::AllocaInst* Totals::new_vectors(DType dtype, unsigned lanes) {
  llvm::Type* type = elements_.register_type(dtype);
  if (lanes > 1) type = llvm::FixedVectorType::get(type, lanes);
  return allocate(b_, type, std::max<int64_t>((layout_.most_columns + lanes - 1) / lanes, 1));
}

void Totals::reset(llvm::AllocaInst* vectors, DType dtype, Value* column) {
  const unsigned lanes = vectors->getAllocatedType()->isVectorTy() ? layout_.lanes : 1;
  b_.CreateStore(vectors_.spread(elements_.identity(store_.combine, dtype), lanes),
                 address(vectors, column));
}

// One value if the lanes are parts of one total.
Value* Totals::joined_lanes(Value* vector, DType dtype) {
  if (!layout_.is_across_lanes || !vector->getType()->isVectorTy()) return vector;
  for (unsigned half = layout_.lanes / 2; half > 0; half /= 2) {
    Value* low = b_.CreateShuffleVector(vector, llvm::createSequentialMask(0, half, 0));
    Value* high = b_.CreateShuffleVector(vector, llvm::createSequentialMask(half, half, 0));
    vector = combine(dtype, low, high);
  }
  return b_.CreateExtractElement(vector, uint64_t{0});
}

Value* Totals::combine(DType dtype, Value* first, Value* second) {
  return elements_.apply(store_.combine, dtype, std::array{first, second});
}

Value* Totals::address(llvm::AllocaInst* vectors, Value* column) {
  if (layout_.most_columns == 0) return vectors;
  return b_.CreateGEP(vectors->getAllocatedType(), vectors,
                      b_.CreateExactUDiv(column, b_.getInt64(layout_.lanes)));
}

Value* Totals::load(llvm::AllocaInst* vectors, Value* column) {
  return b_.CreateLoad(vectors->getAllocatedType(), address(vectors, column));
}

void Totals::start(Value* column) {
  reset(totals_, dtype_, column);
  if (has_stretches()) reset(stretch_, term_.dtype, column);
}

void Totals::add(std::span<Value* const> values, Lanes lanes, Value* column) {
  const auto vector = [&](partition::ValueId id) {
    return vectors_.spread(values[id], layout_.lanes);
  };
  llvm::AllocaInst* target = has_stretches() ? stretch_ : totals_;
  const DType dtype = has_stretches() ? term_.dtype : dtype_;
  Value* total = load(target, column);
  Value* updated = nullptr;
  if (dtype != term_.dtype) {
    updated = combine(dtype, total, elements_.cast(vector(store_.value), term_.dtype, dtype));
  } else if (store_.combine == Primitive::kAdd && term_.primitive == Primitive::kMul) {
    updated =
        elements_.apply(Primitive::kMulAdd, dtype,
                        std::array{vector(term_.operands[0]), vector(term_.operands[1]), total});
  } else {
    updated = combine(dtype, total, vector(store_.value));
  }
  if (layout_.is_across_lanes) updated = vectors_.keep_active(updated, total, lanes);
  b_.CreateStore(updated, address(target, column));
}

void Totals::end_stretch(Value* column) {
  if (!has_stretches()) return;
  Value* stretch =
      elements_.cast(joined_lanes(load(stretch_, column), term_.dtype), term_.dtype, dtype_);
  b_.CreateStore(combine(dtype_, load(totals_, column), stretch), address(totals_, column));
  reset(stretch_, term_.dtype, column);
}

Value* Totals::result(Value* column) {
  Value* total = joined_lanes(load(totals_, column), dtype_);
  return dtype_ == term_.dtype ? total : elements_.cast(total, dtype_, term_.dtype);
}

}  // namespace framejit::codegen
