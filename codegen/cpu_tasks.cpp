#include "codegen/cpu_tasks.h"

#include <span>

#include "codegen/branches.h"
#include "codegen/cpu_pass.h"

namespace framejit::codegen {
namespace {

using llvm::Value;
using Digits = std::vector<Value*>;

Value* loop_size(const KernelFrame& frame, size_t loop) {
  return frame.sizes.emit(frame.plan.kernel.passes.front().loops[loop].size);
}

void emit_rows(KernelFrame& frame) {
  const partition::KernelPlan& kernel = frame.plan.kernel;
  if (frame.counters.size() >= kernel.row_depth) {
    for (size_t pass = 0; pass < kernel.passes.size(); ++pass) emit_pass(frame, pass);
    return;
  }
  Value* size = loop_size(frame, frame.counters.size());
  frame.loop(frame.builder.getInt64(0), size, 1, [&](Value* counter) {
    frame.counters.push_back(counter);
    emit_rows(frame);
  });
}

Window nth_block(llvm::IRBuilder<>& b, Value* block, Value* length) {
  Value* begin = b.CreateMul(block, length);
  return {begin, b.CreateAdd(begin, length)};
}

// The most significant first.
Digits digits_of(llvm::IRBuilder<>& b, Value* number, std::span<Value* const> radices) {
  Digits digits(radices.size());
  for (size_t place = radices.size(); place-- > 0;) {
    digits[place] = place == 0 ? number : b.CreateURem(number, radices[place]);
    if (place != 0) number = b.CreateUDiv(number, radices[place]);
  }
  return digits;
}

void emit_fixed_task(KernelFrame& frame, Value* task) {
  llvm::IRBuilder<>& b = frame.builder;
  const CpuPlan& plan = frame.plan;
  Digits radices;
  for (size_t loop = 0; loop < plan.task_depth; ++loop) radices.push_back(loop_size(frame, loop));
  if (plan.block_size != 0) radices.push_back(b.getInt64(plan.block_count));
  frame.counters = digits_of(b, task, radices);
  if (plan.block_size != 0) {
    frame.block = nth_block(b, frame.counters.back(), b.getInt64(plan.block_size));
    frame.counters.pop_back();
  }
  emit_rows(frame);
}

// Counts from `begin` to `end` in a mixed radix. The last digit is a plain loop, and the others
// carry as in an odometer, so that short rows pay for no division.
void count_in_digits(const KernelFrame& frame, Value* begin, Value* end, const Digits& radices,
                     const std::function<void(Digits)>& body) {
  llvm::IRBuilder<>& b = frame.builder;
  if (radices.size() == 1) {
    frame.loop(begin, end, 1, [&](Value* counter) { body({counter}); });
    return;
  }
  Value* lap_length = radices.back();
  Value* first_lap = b.CreateUDiv(begin, lap_length);
  std::vector<llvm::AllocaInst*> wheels;
  for (Value* digit : digits_of(b, first_lap, std::span(radices).first(radices.size() - 1))) {
    b.CreateStore(digit, wheels.emplace_back(allocate(b, b.getInt64Ty())));
  }
  frame.loop(first_lap, frame.ceil_div(end, lap_length), 1, [&](Value* lap) {
    Digits digits;
    for (llvm::AllocaInst* wheel : wheels) digits.push_back(b.CreateLoad(b.getInt64Ty(), wheel));
    Value* start = b.CreateMul(lap, lap_length);
    frame.loop(frame.max(b.CreateSub(begin, start), b.getInt64(0)),
               frame.min(b.CreateSub(end, start), lap_length), 1, [&](Value* counter) {
                 digits.push_back(counter);
                 body(digits);
               });
    Value* carry = b.getTrue();
    for (size_t place = wheels.size(); place-- > 0;) {
      Value* next = b.CreateAdd(digits[place], b.CreateZExt(carry, b.getInt64Ty()));
      carry = b.CreateICmpEQ(next, radices[place]);
      b.CreateStore(b.CreateSelect(carry, b.getInt64(0), next), wheels[place]);
    }
  });
}

// Even blocks, as few as give the threads enough to share.
Value* varying_block_length(const KernelFrame& frame, Value* size, Value* rows) {
  llvm::IRBuilder<>& b = frame.builder;
  const CpuPlan& plan = frame.plan;
  Value* count = frame.ceil_div(b.getInt64(plan.wanted_blocks), rows);
  if (plan.block_size != CpuPlan::kAnyBlockSize) {
    count = frame.max(count, frame.ceil_div(size, b.getInt64(plan.block_size)));
  }
  Value* lanes = b.getInt64(plan.passes.front().lanes);
  Value* length = b.CreateMul(frame.ceil_div(frame.ceil_div(size, count), lanes), lanes);
  return frame.max(length, b.getInt64(CpuPlan::kSmallestBlock));
}

void emit_varying_tasks(KernelFrame& frame, Value* first_share, Value* end_share) {
  llvm::IRBuilder<>& b = frame.builder;
  const CpuPlan& plan = frame.plan;
  Digits radices;
  Value* count = b.getInt64(1);
  for (size_t loop = 0; loop < plan.task_depth; ++loop) {
    count = b.CreateMul(count, radices.emplace_back(loop_size(frame, loop)));
  }
  Value* block_length = nullptr;
  if (plan.block_size != 0) {
    Value* size = loop_size(frame, *plan.passes.front().vector_loop);
    block_length = varying_block_length(frame, size, count);
    radices.insert(radices.begin(), frame.ceil_div(size, block_length));
    count = b.CreateMul(count, radices.front());
  }
  const auto boundary = [&](Value* share) {
    return b.CreateUDiv(b.CreateMul(count, share), b.getInt64(plan.task_count));
  };
  Value* begin = boundary(first_share);
  Value* end = boundary(end_share);
  only_if(b, b.CreateICmpSLT(begin, end), [&] {
    count_in_digits(frame, begin, end, radices, [&](Digits digits) {
      if (block_length != nullptr) {
        frame.block = nth_block(b, digits.front(), block_length);
        digits.erase(digits.begin());
      }
      frame.counters = std::move(digits);
      emit_rows(frame);
    });
  });
}

}  // namespace

void emit_tasks(KernelFrame& frame, Value* begin, Value* end) {
  if (frame.plan.task_count == 1) {
    emit_fixed_task(frame, frame.builder.getInt64(0));
  } else if (frame.plan.has_varying_work) {
    emit_varying_tasks(frame, begin, end);
  } else {
    frame.loop(begin, end, 1, [&](Value* task) { emit_fixed_task(frame, task); });
  }
}

}  // namespace framejit::codegen
