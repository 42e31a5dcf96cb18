#include "codegen/cuda/gpu_parameters.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "codegen/cuda/gpu_memory.h"

namespace framejit::codegen {
namespace {

using llvm::Value;

std::vector<llvm::Type*> parameter_types(llvm::IRBuilder<>& b, const GpuStage& stage) {
  std::vector<llvm::Type*> types;
  for (const GpuBuffer& buffer : stage.buffers) {
    if (buffer.kind == GpuBuffer::Kind::kValue) {
      types.push_back(b.getInt64Ty());
    } else if (buffer.kind != GpuBuffer::Kind::kRegisters) {
      types.push_back(b.getPtrTy(kGlobalSpace));
    }
  }
  types.insert(types.end(), stage.sizes.size(), b.getInt64Ty());
  return types;
}

// Finds the last row that starts at or before `block`, and counts `block` from there. All threads
// of a block read the same words, which the constant cache serves at once.
std::vector<Value*> read_row(llvm::IRBuilder<>& b, const GpuStage& stage, Value* table,
                             Value*& block) {
  const auto word_at = [&](Value* from, Value* position) {
    return b.CreateInBoundsGEP(b.getInt64Ty(), from, b.CreateZExt(position, b.getInt64Ty()));
  };
  const auto last_row = static_cast<uint32_t>(stage.table_rows - 1);
  Value* row = b.getInt32(0);
  Value* first_block = b.getInt32(0);
  for (uint32_t step = std::bit_floor(last_row); step > 0; step /= 2) {
    Value* next = b.CreateAdd(row, b.getInt32(step));
    if (!std::has_single_bit(last_row + 1)) {
      next = b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, next, b.getInt32(last_row));
    }
    Value* start = b.CreateLoad(b.getInt32Ty(), word_at(table, next));
    Value* has_started = b.CreateICmpULE(start, block);
    row = b.CreateSelect(has_started, next, row);
    first_block = b.CreateSelect(has_started, start, first_block);
  }
  block = b.CreateSub(block, first_block);

  Value* words = word_at(table, b.CreateMul(row, b.getInt32(stage.parameter_count())));
  std::vector<Value*> values;
  for (llvm::Type* type : parameter_types(b, stage)) {
    values.push_back(
        b.CreateLoad(type, word_at(words, b.getInt64(stage.table_rows + values.size()))));
  }
  return values;
}

}  // namespace

llvm::Function* declare_kernel(llvm::Module& module, llvm::StringRef name, const GpuStage& stage) {
  llvm::IRBuilder<> b(module.getContext());
  const std::vector<llvm::Type*> types =
      stage.table_rows == 0 ? parameter_types(b, stage) : std::vector<llvm::Type*>{b.getPtrTy()};
  auto* function = llvm::Function::Create(llvm::FunctionType::get(b.getVoidTy(), types, false),
                                          llvm::Function::ExternalLinkage, name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  if (stage.table_rows != 0) {
    llvm::Type* table =
        llvm::ArrayType::get(b.getInt64Ty(), stage.table_rows * (1 + stage.parameter_count()));
    function->addParamAttr(0, llvm::Attribute::getWithByValType(b.getContext(), table));
    function->addParamAttr(0, llvm::Attribute::getWithAlignment(b.getContext(), llvm::Align(8)));
  }
  return function;
}

GpuParameters read_parameters(llvm::IRBuilder<>& builder, const GpuStage& stage) {
  GpuParameters parameters{
      .block = builder.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {})};
  std::vector<Value*> values;
  for (llvm::Argument& argument : builder.GetInsertBlock()->getParent()->args()) {
    values.push_back(&argument);
  }
  if (stage.table_rows != 0) values = read_row(builder, stage, values.front(), parameters.block);
  auto next = values.begin();
  for (const GpuBuffer& buffer : stage.buffers) {
    parameters.buffers.push_back(buffer.kind == GpuBuffer::Kind::kRegisters ? nullptr : *next++);
  }
  parameters.sizes.assign(next, values.end());
  return parameters;
}

}  // namespace framejit::codegen
