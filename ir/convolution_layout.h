#pragma once

#include "ir/graph.h"

namespace framejit::ir {

// oneDNN's convolution with a packed weight, whose result always has its channels innermost.
inline constexpr const char* kPackedConvolution = "mkldnn::_convolution_pointwise";
bool can_take_packed_weight(const TensorType& image, const TensorType& result);

// Gives convolutions on the CPU their images with the channels innermost, where that spares them
// reordering, and keeps that layout through the operators between them. Inputs and outputs keep
// their strides. The copies that this adds are meant to fuse with their neighbours.
Graph lay_out_for_convolutions(const Graph& graph);

}  // namespace framejit::ir
