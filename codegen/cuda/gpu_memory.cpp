#include "codegen/cuda/gpu_memory.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "codegen/branches.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using ir::DType;
using ir::Primitive;
using llvm::Value;
using std::to_string;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kSharedSpace = 3;

// An access moves words, which hold one wide element or several narrow ones.
int elements_per_word(DType dtype, int count) {
  return std::clamp<int>(4 / byte_size(dtype), 1, count);
}

char register_class(llvm::Type* type) {
  if (type->isFloatingPointTy()) return type->isFloatTy() ? 'f' : 'd';
  if (type->isIntegerTy(16)) return 'h';
  return type->isIntegerTy(32) ? 'r' : 'l';
}

}  // namespace

Value* GpuMemory::thread() { return b_.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {}); }

LaneValues GpuMemory::load(Value* address, DType dtype, int count, bool is_read_only) {
  const int per_word = elements_per_word(dtype, count);
  const int words = count / per_word;
  llvm::Type* type = b_.getIntNTy(8 * byte_size(dtype) * per_word);
  if (words > 1) type = llvm::FixedVectorType::get(type, words);
  llvm::LoadInst* loaded =
      b_.CreateAlignedLoad(type, address, llvm::Align(count * byte_size(dtype)));
  if (is_read_only) {
    loaded->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(b_.getContext(), {}));
  }
  LaneValues values;
  for (int position = 0; position < words; ++position) {
    Value* word = words > 1 ? b_.CreateExtractElement(loaded, position) : loaded;
    for (int i = 0; i < per_word; ++i) values.push_back(elements_.unpack(word, i, dtype));
  }
  return values;
}

// LLVM has no instruction with a predicate, and would sink a thread's loads into a branch.
void GpuMemory::emit_guarded(const std::string& opcode, Value* condition, Value* address,
                             const LaneValues& operands) {
  std::vector<Value*> arguments{address};
  std::string constraints = "l";
  std::string list;
  for (Value* operand : operands) {
    list += (list.empty() ? "$" : ", $") + to_string(arguments.size());
    arguments.push_back(operand);
    constraints += {',', register_class(operand->getType())};
  }
  std::string text = opcode + " [$0], " + (operands.size() > 1 ? "{" + list + "}" : list) + ";";
  if (condition != b_.getTrue()) {
    text = "@$" + to_string(arguments.size()) + " " + text;
    arguments.push_back(condition);
    constraints += ",b";
  }
  std::vector<llvm::Type*> types(arguments.size());
  std::ranges::transform(arguments, types.begin(), &Value::getType);
  auto* signature = llvm::FunctionType::get(b_.getVoidTy(), types, false);
  b_.CreateCall(llvm::InlineAsm::get(signature, text, constraints + ",~{memory}", true), arguments);
}

void GpuMemory::store(Value* condition, Value* address, DType dtype, const LaneValues& values) {
  const int per_word = elements_per_word(dtype, values.size());
  const int64_t bits = 8 * byte_size(dtype) * per_word;
  LaneValues words;
  for (size_t first = 0; first < values.size(); first += per_word) {
    Value* word = elements_.pack(std::span(values).subspan(first, per_word), dtype);
    words.push_back(b_.CreateZExtOrTrunc(word, b_.getIntNTy(std::max<int64_t>(bits, 16))));
  }
  const std::string vector = words.size() > 1 ? ".v" + to_string(words.size()) : "";
  emit_guarded("st.global" + vector + ".b" + to_string(bits), condition, address, words);
}

void GpuMemory::combine_atomically(Value* condition, Value* address, Primitive combine, DType dtype,
                                   const LaneValues& values) {
  if (combine == Primitive::kOr) {  // of bools, where all writers agree
    store(b_.CreateAnd(condition, values[0]), address, dtype, {b_.getTrue()});
  } else if (combine == Primitive::kAdd && byte_size(dtype) >= 4) {
    const std::string vector = values.size() > 1 ? ".v" + to_string(values.size()) : "";
    const std::string type = (is_floating(dtype) ? ".f" : ".u") + to_string(8 * byte_size(dtype));
    emit_guarded("red.global.add" + vector + type, condition, address, values);
  } else {
    // LLVM makes a loop of compare-and-swap, on the word around a narrow element.
    using Operation = llvm::AtomicRMWInst::BinOp;
    const Operation extreme =
        combine == Primitive::kMax ? Operation::FMaximum : Operation::FMinimum;
    only_if(b_, condition, [&] {
      b_.CreateAtomicRMW(combine == Primitive::kAdd ? Operation::Add : extreme, address, values[0],
                         llvm::Align(byte_size(dtype)), llvm::AtomicOrdering::Monotonic,
                         b_.getContext().getOrInsertSyncScopeID("device"));
    });
  }
}

Value* GpuMemory::to_word(Value* value) {
  const unsigned bits = value->getType()->getPrimitiveSizeInBits();
  return b_.CreateZExt(b_.CreateBitCast(value, b_.getIntNTy(bits)),
                       b_.getIntNTy(std::max(bits, 32U)));
}

Value* GpuMemory::from_word(Value* word, llvm::Type* type) {
  return b_.CreateBitCast(b_.CreateTrunc(word, b_.getIntNTy(type->getPrimitiveSizeInBits())), type);
}

// The value of the thread whose number in the warp differs in the bit `distance`.
Value* GpuMemory::shuffle(Value* value, int distance) {
  const auto exchange = [&](Value* part) {
    Value* every_lane = b_.getInt32(~0U);
    Value* other = b_.CreateIntrinsic(intrinsic::nvvm_shfl_sync_bfly_i32, {},
                                      {every_lane, b_.CreateTrunc(part, b_.getInt32Ty()),
                                       b_.getInt32(distance), b_.getInt32(kWarpSize - 1)});
    return b_.CreateZExt(other, part->getType());
  };
  Value* word = to_word(value);
  Value* result = exchange(word);
  if (word->getType()->isIntegerTy(64)) {
    result = b_.CreateOr(result, b_.CreateShl(exchange(b_.CreateLShr(word, 32)), 32));
  }
  return from_word(result, value->getType());
}

// Two arrays take turns, so that the barrier of one exchange also ends the reads of the last.
Value* GpuMemory::next_shared_array(int64_t bytes) {
  std::swap(shared_[0], shared_[1]);
  llvm::GlobalVariable* old = shared_[0];
  if (old != nullptr && static_cast<int64_t>(old->getValueType()->getArrayNumElements()) >= bytes) {
    return old;
  }
  auto* type = llvm::ArrayType::get(b_.getInt8Ty(), bytes);
  shared_[0] =
      new llvm::GlobalVariable(*b_.GetInsertBlock()->getModule(), type, false,
                               llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(type),
                               "totals", nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  shared_[0]->setAlignment(llvm::Align(kWidestAccess));
  if (old != nullptr) {
    old->replaceAllUsesWith(shared_[0]);
    old->eraseFromParent();
  }
  return shared_[0];
}

LaneValues GpuMemory::reduce_across_team(Primitive combine, DType dtype, LaneValues values,
                                         int size, int spacing) {
  const int span = size * spacing;
  for (int distance = spacing; distance < std::min(span, kWarpSize); distance *= 2) {
    for (Value*& value : values) {
      value = elements_.combine(combine, dtype, value, shuffle(value, distance));
    }
  }
  const int gap = std::max(spacing, kWarpSize);
  if (span <= gap) return values;

  // Each thread reads the totals of all its team's warps in one order, so all get the same bits.
  llvm::Type* word = to_word(values[0])->getType();
  Value* array = next_shared_array(values.size() * threads_ * word->getIntegerBitWidth() / 8);
  Value* own = b_.CreateGEP(word, array, thread());
  Value* first =
      b_.CreateGEP(word, array, b_.CreateAnd(thread(), ~static_cast<uint32_t>(span - gap)));
  for (size_t i = 0; i < values.size(); ++i) {
    b_.CreateStore(to_word(values[i]), b_.CreateConstGEP1_32(word, own, i * threads_));
  }
  b_.CreateIntrinsic(intrinsic::nvvm_barrier_cta_sync_aligned_all, {}, {b_.getInt32(0)});
  for (size_t i = 0; i < values.size(); ++i) {
    for (int other = 0; other < span; other += gap) {
      Value* address = b_.CreateConstGEP1_32(word, first, (i * threads_) + other);
      Value* part = from_word(b_.CreateLoad(word, address), values[i]->getType());
      values[i] = other == 0 ? part : elements_.combine(combine, dtype, values[i], part);
    }
  }
  return values;
}

void GpuMemory::assert_not(Value* has_failed) {
  if (has_failed == b_.getFalse()) return;
  only_if(b_, has_failed, [&] {
    const auto text = [&](llvm::StringRef characters) {
      return b_.CreateAddrSpaceCast(b_.CreateGlobalString(characters, "text", kGlobalSpace),
                                    b_.getPtrTy());
    };
    llvm::Type* pointer = b_.getPtrTy();
    llvm::Function* kernel = b_.GetInsertBlock()->getParent();
    // The driver supplies it. It takes a message, a file, a line, a function and the size of a
    // char.
    const llvm::FunctionCallee fail =
        kernel->getParent()->getOrInsertFunction("__assertfail", b_.getVoidTy(), pointer, pointer,
                                                 b_.getInt32Ty(), pointer, b_.getInt64Ty());
    b_.CreateCall(fail, {text("index out of bounds"), text("framejit"), b_.getInt32(0),
                         text(kernel->getName()), b_.getInt64(1)});
  });
}

}  // namespace framejit::codegen
