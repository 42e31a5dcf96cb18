#include "codegen/cpu_vectors.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <bit>
#include <numeric>
#include <string>

#include "codegen/cpu_frame.h"
#include "codegen/host_target.h"
#include "codegen/jit.h"

namespace framejit::codegen {
namespace {

using llvm::Value;

// Up to this stride it is faster to load the gaps too than to gather.
constexpr int64_t kLargestShuffledStride = 4;

llvm::Align align_of(llvm::Type* type) { return llvm::Align(type->getScalarSizeInBits() / 8); }

// Without an instruction for it, LLVM would branch on each lane.
bool has_masked_access(llvm::Type* element) {
  return host_target().vector_bytes == 64 || element->getScalarSizeInBits() >= 32;
}

unsigned lane_count(Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

std::string sleef_name(ir::Primitive function, bool is_double, unsigned lanes) {
  std::string name =
      "Sleef_" + std::string(info(function).name) + (is_double ? "d" : "f") + std::to_string(lanes);
  // Eager also settles for 3.5 units in the last place here, at a third of the cost.
  const bool is_circular = function == ir::Primitive::kSin || function == ir::Primitive::kCos;
  if (function != ir::Primitive::kRem) name += is_circular ? "_u35" : "_u10";
  return name;
}

}  // namespace

Value* CpuVectors::mask(Lanes lanes) {
  if (lanes.varying_active != nullptr) {
    Value* active = spread(b_.CreateTrunc(lanes.varying_active, b_.getInt32Ty()), lanes.count);
    return b_.CreateICmpSLT(b_.CreateTrunc(ramp(lanes.count, 1), active->getType()), active);
  }
  std::vector<llvm::Constant*> bits(lanes.count, b_.getFalse());
  std::fill_n(bits.begin(), lanes.active, b_.getTrue());
  return llvm::ConstantVector::get(bits);
}

Value* CpuVectors::keep_active(Value* vector, Value* otherwise, Lanes lanes) {
  return lanes.are_all_active() ? vector : b_.CreateSelect(mask(lanes), vector, otherwise);
}

Value* CpuVectors::ramp(unsigned count, const ir::Size& step) {
  if (!step.is_constant()) return b_.CreateMul(ramp(count, 1), spread(sizes_.emit(step), count));
  std::vector<uint64_t> values(count);
  for (unsigned lane = 0; lane < count; ++lane) values[lane] = lane * step.hint();
  return llvm::ConstantDataVector::get(b_.getContext(), values);
}

Value* CpuVectors::spread(Value* value, unsigned count) {
  return count == 1 || value->getType()->isVectorTy() ? value : b_.CreateVectorSplat(count, value);
}

void CpuVectors::copy_active(llvm::Type* element, Value* from, Value* to, Lanes lanes) {
  const llvm::Align align = align_of(element);
  b_.CreateMemCpy(to, align, from, align,
                  b_.CreateMul(lanes.varying_active, b_.getInt64(align.value())));
}

Value* CpuVectors::load_adjacent(llvm::Type* element, Value* address, Lanes lanes) {
  auto* type = llvm::FixedVectorType::get(element, lanes.count);
  Value* zeros = llvm::Constant::getNullValue(type);
  if (lanes.are_all_active()) return b_.CreateAlignedLoad(type, address, align_of(element));
  if (lanes.varying_active == nullptr || has_masked_access(element)) {
    return b_.CreateMaskedLoad(type, address, align_of(element), mask(lanes), zeros);
  }
  Value* staging = allocate(b_, type);
  b_.CreateStore(zeros, staging);
  copy_active(element, address, staging, lanes);
  return b_.CreateLoad(type, staging);
}

Value* CpuVectors::load_backwards(llvm::Type* element, Value* address, Lanes lanes) {
  if (lanes.varying_active != nullptr)
    return gather(element, address, ramp(lanes.count, -1), lanes);
  Value* lowest =
      b_.CreateGEP(element, address, b_.getInt64(1 - static_cast<int64_t>(lanes.active)));
  std::vector<int> reversed(lanes.count, 0);
  std::iota(reversed.rend() - lanes.active, reversed.rend(), 0);
  return b_.CreateShuffleVector(load_adjacent(element, lowest, lanes), reversed);
}

Value* CpuVectors::load(llvm::Type* element, Value* address, const ir::Size& stride, Lanes lanes) {
  if (lanes.count == 1) return b_.CreateAlignedLoad(element, address, align_of(element));
  if (stride == 1) return load_adjacent(element, address, lanes);
  if (stride == -1) return load_backwards(element, address, lanes);
  if (!stride.is_constant() || stride.hint() < 1 || stride.hint() > kLargestShuffledStride) {
    return gather(element, address, ramp(lanes.count, stride), lanes);
  }
  const auto step = static_cast<unsigned>(stride.hint());
  Lanes span{lanes.count * step, ((lanes.active - 1) * step) + 1};
  if (lanes.varying_active != nullptr) {
    span.varying_active =
        b_.CreateSub(b_.CreateMul(lanes.varying_active, b_.getInt64(step)), b_.getInt64(step - 1));
  }
  return b_.CreateShuffleVector(load_adjacent(element, address, span),
                                llvm::createStrideMask(0, step, lanes.count));
}

Value* CpuVectors::gather(llvm::Type* element, Value* address, Value* offsets, Lanes lanes) {
  auto* type = llvm::FixedVectorType::get(element, lanes.count);
  if (lanes.varying_active != nullptr && element->getScalarSizeInBits() < 32) {
    // These are loaded one by one. Loading the first again is cheaper than a branch.
    Value* first = spread(b_.CreateExtractElement(offsets, uint64_t{0}), lanes.count);
    offsets = b_.CreateSelect(mask(lanes), offsets, first);
    lanes.varying_active = nullptr;
  }
  return b_.CreateMaskedGather(type, b_.CreateGEP(element, address, offsets), align_of(element),
                               mask(lanes), llvm::Constant::getNullValue(type));
}

void CpuVectors::store_varying_part(Value* vector, Value* address, const ir::Size& stride,
                                    Lanes lanes) {
  llvm::Type* element = vector->getType()->getScalarType();
  if (stride != 1) {
    b_.CreateMaskedScatter(vector, b_.CreateGEP(element, address, ramp(lanes.count, stride)),
                           align_of(element), mask(lanes));
  } else if (has_masked_access(element)) {
    b_.CreateMaskedStore(vector, address, align_of(element), mask(lanes));
  } else {
    Value* staging = allocate(b_, vector->getType());
    b_.CreateStore(vector, staging);
    copy_active(element, staging, address, lanes);
  }
}

void CpuVectors::store(Value* vector, Value* address, const ir::Size& stride, Lanes lanes) {
  llvm::Type* element = vector->getType()->getScalarType();
  if (lanes.varying_active != nullptr) {
    store_varying_part(vector, address, stride, lanes);
  } else if (lanes.count > 1 && stride != 1) {
    // Scatter instructions are no faster than this, where they exist.
    for (unsigned lane = 0; lane < lanes.active; ++lane) {
      b_.CreateAlignedStore(b_.CreateExtractElement(vector, lane),
                            b_.CreateGEP(element, address, sizes_.emit(stride * lane)),
                            align_of(element));
    }
  } else if (lanes.active == lanes.count) {
    b_.CreateAlignedStore(vector, address, align_of(element));
  } else {
    // Not a masked store: LLVM 22 drops the truncation from one that has a single active lane, and
    // writes past it. Whole pieces are also faster to load again.
    for (unsigned first = 0; first < lanes.active;) {
      const unsigned count = std::bit_floor(lanes.active - first);
      b_.CreateAlignedStore(
          b_.CreateShuffleVector(vector, llvm::createSequentialMask(first, count, 0)),
          b_.CreateGEP(element, address, b_.getInt64(first)), align_of(element));
      first += count;
    }
  }
}

void CpuVectors::prefetch(llvm::Type* element, Value* address, Lanes lanes) {
  constexpr uint64_t kCacheLine = 64;
  Value* for_reading = b_.getInt32(0);
  Value* into_second_level = b_.getInt32(2);
  Value* as_data = b_.getInt32(1);
  for (uint64_t byte = 0; byte < lanes.active * align_of(element).value(); byte += kCacheLine) {
    b_.CreateIntrinsic(
        llvm::Intrinsic::prefetch, {b_.getPtrTy()},
        {b_.CreatePtrAdd(address, b_.getInt64(byte)), for_reading, into_second_level, as_data});
  }
}

std::vector<Value*> CpuVectors::transpose(std::vector<Value*> rows) {
  // Interleaving each row with the one half way on, log2(n) times over, is a transpose.
  const size_t count = rows.size();
  const auto both = llvm::createInterleaveMask(count, 2);
  for (size_t done = 1; done < count; done *= 2) {
    std::vector<Value*> next;
    for (size_t row = 0; row < count / 2; ++row) {
      for (const auto half :
           {llvm::ArrayRef(both).take_front(count), llvm::ArrayRef(both).take_back(count)}) {
        next.push_back(b_.CreateShuffleVector(rows[row], rows[row + (count / 2)], half));
      }
    }
    rows = std::move(next);
  }
  return rows;
}

Value* CpuVectors::call_by_lanes(ir::Primitive function, std::span<Value* const> operands) {
  llvm::Type* type = operands[0]->getType();
  if (!type->isVectorTy()) {
    const std::vector<llvm::Type*> parameters(operands.size(), type);
    const std::string name = std::string(info(function).name) + (type->isFloatTy() ? "f" : "");
    return b_.CreateCall(b_.GetInsertBlock()->getModule()->getOrInsertFunction(
                             name, llvm::FunctionType::get(type, parameters, false)),
                         llvm::ArrayRef(operands.data(), operands.size()));
  }
  Value* result = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < lane_count(operands[0]); ++lane) {
    std::vector<Value*> scalars;
    for (Value* operand : operands) scalars.push_back(b_.CreateExtractElement(operand, lane));
    result = b_.CreateInsertElement(result, call_by_lanes(function, scalars), lane);
  }
  return result;
}

Value* CpuVectors::call_math(ir::Primitive function, std::span<Value* const> operands) {
  llvm::Type* type = operands[0]->getType();
  llvm::Type* element = type->getScalarType();
  // For floats, SLEEF's sinh and cosh overflow before eager's do.
  if (function == ir::Primitive::kSinh || function == ir::Primitive::kCosh) {
    element = b_.getDoubleTy();
  }
  // SLEEF's remainder fails on huge quotients. Those of floats are not huge as doubles.
  if (function == ir::Primitive::kRem) {
    if (element->isDoubleTy()) return call_by_lanes(function, operands);
    element = b_.getDoubleTy();
  }
  const unsigned native = 8 * host_target().vector_bytes / element->getScalarSizeInBits();
  const std::string name = sleef_name(function, element->isDoubleTy(), native);
  if (!type->isVectorTy() || !make_callable(name)) return call_by_lanes(function, operands);

  auto* piece_type = llvm::FixedVectorType::get(element, native);
  const std::vector<llvm::Type*> parameters(operands.size(), piece_type);
  const llvm::FunctionCallee callee = b_.GetInsertBlock()->getModule()->getOrInsertFunction(
      name, llvm::FunctionType::get(piece_type, parameters, false));
  const unsigned count = lane_count(operands[0]);
  std::vector<Value*> pieces;
  for (unsigned first = 0; first < count; first += native) {
    std::vector<int> lanes(native);
    for (unsigned lane = 0; lane < native; ++lane) lanes[lane] = (first + lane) % count;
    std::vector<Value*> arguments;
    for (Value* operand : operands) {
      arguments.push_back(b_.CreateFPCast(b_.CreateShuffleVector(operand, lanes), piece_type));
    }
    pieces.push_back(b_.CreateCall(callee, arguments));
  }
  Value* joined = pieces.size() == 1 ? pieces[0] : llvm::concatenateVectors(b_, pieces);
  return b_.CreateFPCast(b_.CreateShuffleVector(joined, llvm::createSequentialMask(0, count, 0)),
                         type);
}

}  // namespace framejit::codegen
