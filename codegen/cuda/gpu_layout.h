#pragma once

#include "codegen/cuda/gpu_stage.h"

namespace framejit::codegen {

// Decides how threads share a stage's kernel, and fills in its layout and grid. Orders the
// loops of a single pass. False if several passes cannot share a launch, or would leave the GPU
// idle; one pass always gets a layout.
bool choose_layout(GpuStage& stage, const GpuTarget& target);

// Lists the sizes that are parameters, and picks the width of indices and of each access. Call it
// once the stage's kernel is final.
void finish_stage(GpuStage& stage);

}  // namespace framejit::codegen
