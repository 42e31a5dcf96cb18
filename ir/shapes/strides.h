#pragma once

#include "ir/shapes/shape_call.h"

// What eager asks about strides when it lays out a result.
namespace framejit::ir::shapes {

bool is_empty(const Shape& sizes);
// Whether the strides are those of a new row-major tensor, at sizes of 1 too.
bool has_default_strides(const TensorType& type);
bool decide_contiguous(Decisions& decisions, const TensorType& type, MemoryFormat format);
// As `Tensor::suggest_memory_format` does.
bool decide_channels_last(Decisions& decisions, const TensorType& type);

// Pins all that TensorIterator and `empty_like` go by for a result of these sizes.
void pin_stride_order(Decisions& decisions, const Tensors& operands, const Shape& sizes);
// Pins how all strides and the extents of all dimensions compare, and with that also the memory
// formats of a tensor and its views, and which of its dimensions can be merged.
void pin_layout(Decisions& decisions, const Tensors& operands);

// The strides of a dense result whose dimensions are in the order that eager gave them. At a size
// of 1, it may instead have the stride of one of `sources`.
Shape strides_as_observed(Decisions& decisions, const Shape& sizes, const Shape& observed,
                          const Tensors& sources);

}  // namespace framejit::ir::shapes
