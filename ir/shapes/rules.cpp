#include "ir/shapes/rules.h"

#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

bool add_if_operand(ShapeCall& call, const Shape& sizes) {
  if (!call.returns_operand()) return false;
  const TensorType& operand = call.returned_operand();
  call.require_equal(operand.sizes, sizes);
  call.add_same(operand);
  return true;
}

void add_as_observed(ShapeCall& call, const Shape& settled, const Tensors& sources) {
  call.add_new(settled, strides_as_observed(call, settled, call.observed().type->strides, sources));
}

// Operators reshape inside, and an empty tensor then keeps its strides only if its sizes stay.
void exclude_empty_views(const ShapeCall& call, const Shape& sizes) {
  if (!is_empty(sizes)) return;
  for (const TensorType* operand : call.operands()) {
    cover_only_if(operand == nullptr || !is_empty(operand->sizes) || has_default_strides(*operand));
  }
}

}  // namespace

void add_dense(ShapeCall& call, const Shape& sizes) {
  if (add_if_operand(call, sizes)) return;
  exclude_empty_views(call, sizes);
  add_as_observed(call, call.settle(sizes), {});
}

void add_elementwise(ShapeCall& call, const Shape& sizes, const Tensors& operands) {
  if (add_if_operand(call, sizes)) return;
  pin_stride_order(call, operands, sizes);
  add_as_observed(call, call.settle(sizes), operands);
}

void add_laid_out(ShapeCall& call, const Shape& sizes, const Tensors& operands) {
  if (add_if_operand(call, sizes)) return;
  exclude_empty_views(call, sizes);
  pin_layout(call, operands);
  add_as_observed(call, call.settle(sizes), operands);
}

Rule dense(SizesRule sizes) {
  return [sizes = std::move(sizes)](ShapeCall& call) {
    const Shape common = sizes(call);
    while (call.needs_results()) add_dense(call, common);
  };
}

Rule laid_out(SizesRule sizes, std::vector<size_t> positions) {
  return [sizes = std::move(sizes), positions = std::move(positions)](ShapeCall& call) {
    const Shape common = sizes(call);
    Tensors operands;
    for (const size_t position : positions) {
      if (call.has(position)) operands.push_back(&call.tensor(position));
    }
    while (call.needs_results()) add_laid_out(call, common, operands);
  };
}

Shape sizes_of_self(ShapeCall& call) { return call.tensor(0).sizes; }

Shape broadcast(Decisions& decisions, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(decisions, b, a);
  Shape sizes = a;
  for (size_t dim = 0; dim < b.size(); ++dim) {
    Size& size = sizes[a.size() - b.size() + dim];
    if (b[dim] != 1) size = size == 1 ? b[dim] : decisions.require_equal(size, b[dim]);
  }
  return sizes;
}

void require_expands(Decisions& decisions, const Shape& from, const Shape& to) {
  decisions.require_equal(broadcast(decisions, to, from), to);
}

Size divide_evenly(Decisions& decisions, const Size& size, int64_t divisor) {
  decisions.require(equal(floor_mod(size, divisor), 0));
  return floor_div(size, divisor);
}

const Size& size_at(const Shape& sizes, int64_t dim) {
  cover_only_if(!sizes.empty());
  return sizes[wrap_dim(dim, sizes.size())];
}

Shape without_dim(Shape sizes, size_t dim) {
  cover_only_if(dim < sizes.size());
  sizes.erase(sizes.begin() + dim);
  return sizes;
}

Shape with_size(Shape sizes, size_t dim, const Size& size) {
  cover_only_if(dim < sizes.size());
  sizes[dim] = size;
  return sizes;
}

Shape first_dims(const Shape& sizes, size_t count) {
  cover_only_if(count <= sizes.size());
  return {sizes.begin(), sizes.begin() + count};
}

Shape last_dims(const Shape& sizes, size_t count) {
  cover_only_if(count <= sizes.size());
  return {sizes.end() - count, sizes.end()};
}

Shape without_last_dims(const Shape& sizes, size_t count) {
  cover_only_if(count <= sizes.size());
  return {sizes.begin(), sizes.end() - count};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace framejit::ir::shapes
