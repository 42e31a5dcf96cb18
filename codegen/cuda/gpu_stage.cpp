#include "codegen/cuda/gpu_stage.h"

#include <algorithm>

namespace framejit::codegen {

size_t GpuStage::parameter_count() const {
  return buffers.size() + sizes.size() -
         std::ranges::count(buffers, GpuBuffer::Kind::kRegisters, &GpuBuffer::kind);
}

ir::Size GpuStage::item_count() const {
  ir::Size count = 1;
  for (size_t loop = 0; loop < kernel.row_depth; ++loop) count *= kernel.passes[0].loops[loop].size;
  return count;
}

std::optional<size_t> GpuStage::vector_loop(const partition::LoopNest& pass) const {
  if (layout == Layout::kRows) {
    return pass.loops.size() > kernel.row_depth ? std::optional(pass.loops.size() - 1)
                                                : std::nullopt;
  }
  return kernel.row_depth > 0 ? std::optional(kernel.row_depth - 1) : std::nullopt;
}

std::string print(const GpuStage& stage) {
  std::string text = print(stage.kernel);
  const auto add = [&](auto number) { text += std::to_string(static_cast<int>(number)) + " "; };
  add(stage.layout);
  for (const int choice : {stage.width, stage.height, stage.threads, stage.team, stage.repeats,
                           stage.turns, stage.parts}) {
    add(choice);
  }
  add(stage.table_rows);
  add(stage.is_looped);
  add(stage.wraps_vectors);
  add(stage.has_wide_indices);
  for (const GpuBuffer& buffer : stage.buffers) add(buffer.kind);
  for (const std::vector<int>& lengths : stage.access_lengths) {
    for (const int length : lengths) add(length);
  }
  return text;
}

}  // namespace framejit::codegen
