#pragma once

#include <functional>
#include <vector>

#include "ir/operator_table.h"
#include "ir/shapes/shape_call.h"

// The table of shape rules, and the steps that its parts share.
namespace framejit::ir::shapes {

// Requires what eager checks about sizes, and adds the results.
using Rule = std::function<void(ShapeCall&)>;
// "add.*" names every overload of `add`. A row serves the in-place forms too.
using RuleRows = std::vector<OperatorRow<Rule>>;

// The table's parts, one file each.
RuleRows factory_rules();
RuleRows indexing_rules();
RuleRows layer_rules();
RuleRows loss_rules();
RuleRows movement_rules();
RuleRows pointwise_rules();
RuleRows product_rules();
RuleRows reduction_rules();
RuleRows reshape_rules();
RuleRows split_rules();
RuleRows view_rules();
RuleRows window_rules();

// Each of these adds a new dense result, or else the operand that eager returned in its place.
// The order of its dimensions does not depend on strides, other than as already decided:
void add_dense(ShapeCall& call, const Shape& sizes);
// It is that of an elementwise operator on `operands`:
void add_elementwise(ShapeCall& call, const Shape& sizes, const Tensors& operands);
// It depends on the operands' layouts in any way, but not on how large they are:
void add_laid_out(ShapeCall& call, const Shape& sizes, const Tensors& operands);

// Rules for operators whose results all have the same sizes.
using SizesRule = std::function<Shape(ShapeCall&)>;
Rule dense(SizesRule sizes);
// By the layouts of the tensors at these positions.
Rule laid_out(SizesRule sizes, std::vector<size_t> positions = {0});

Shape sizes_of_self(ShapeCall& call);
Shape broadcast(Decisions& decisions, const Shape& a, const Shape& b);
void require_expands(Decisions& decisions, const Shape& from, const Shape& to);
Size divide_evenly(Decisions& decisions, const Size& size, int64_t divisor);

// These do not cover a dimension that is not there.
const Size& size_at(const Shape& sizes, int64_t dim);
Shape without_dim(Shape sizes, size_t dim);
Shape with_size(Shape sizes, size_t dim, const Size& size);
Shape first_dims(const Shape& sizes, size_t count);
Shape last_dims(const Shape& sizes, size_t count);
Shape without_last_dims(const Shape& sizes, size_t count);
Shape joined(Shape first, const Shape& second);

}  // namespace framejit::ir::shapes
