#pragma once

#include "ir/graph.h"

namespace framejit::ir {

// Gives convolutions on the CPU their images with the channels innermost, where that spares them
// reordering, and keeps that layout through the operators between them. Inputs and outputs keep
// their strides. The copies that this adds are meant to fuse with their neighbours.
Graph lay_out_for_convolutions(const Graph& graph);

}  // namespace framejit::ir
