#include "ir/shapes/rules.h"

namespace framejit::ir::shapes {
namespace {

// Takes the pieces' lengths, one after the other.
void add_pieces(ShapeCall& call, size_t dim, const Shape& lengths) {
  const TensorType& self = call.tensor(0);
  Size start = 0;
  for (const Size& length : lengths) {
    const Shape sizes = with_size(self.sizes, dim, length);
    call.add_view(self, sizes, self.strides, start * self.strides[dim]);
    start += length;
  }
}

size_t split_dim(ShapeCall& call, size_t position) {
  const size_t rank = call.tensor(0).sizes.size();
  cover_only_if(rank > 0 && call.result_count() > 0);
  return call.dim(position, rank);
}

void split_evenly(ShapeCall& call, size_t dim, const Size& length) {
  Shape lengths(call.result_count() - 1, length);
  const Size last = call.tensor(0).sizes[dim] - length * std::ssize(lengths);
  call.require(last <= length);
  lengths.push_back(last);
  add_pieces(call, dim, lengths);
}

void split(ShapeCall& call) { split_evenly(call, split_dim(call, 2), call.size(1)); }

void chunk(ShapeCall& call) {
  const size_t dim = split_dim(call, 2);
  const Size& size = call.tensor(0).sizes[dim];
  const int64_t count = call.integer(1);
  // Equal pieces are usually combined, and kernels need to see that they are equal.
  if (size.hint() % count == 0) {
    add_pieces(call, dim, Shape(call.result_count(), divide_evenly(call, size, count)));
  } else {
    split_evenly(call, dim, ceil_div(size, count));
  }
}

void split_with_sizes(ShapeCall& call) {
  const size_t dim = split_dim(call, 2);
  const Shape lengths = call.sizes(1);
  Size total = 0;
  for (const Size& length : lengths) total += length;
  call.require_equal(total, call.tensor(0).sizes[dim]);
  add_pieces(call, dim, lengths);
}

void split_into_sections(ShapeCall& call) {
  const size_t dim = split_dim(call, 2);
  const Size& size = call.tensor(0).sizes[dim];
  const int64_t count = call.integer(1);
  const int64_t longer = call.specialize(floor_mod(size, count));
  Shape lengths(count, floor_div(size, count));
  for (int64_t index = 0; index < longer; ++index) lengths[index] += 1;
  add_pieces(call, dim, lengths);
}

// Covers indices that rise within the dimension, since no piece may have a negative length.
void split_at_indices(ShapeCall& call) {
  const size_t dim = split_dim(call, 2);
  Shape lengths;
  Size start = 0;
  for (const Size& end : joined(call.sizes(1), {call.tensor(0).sizes[dim]})) {
    lengths.push_back(end - start);
    start = end;
  }
  add_pieces(call, dim, lengths);
}

void unbind(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  const size_t dim = call.dim(1, self.sizes.size());
  const int64_t count = call.specialize(size_at(self.sizes, dim));
  for (int64_t index = 0; index < count; ++index) {
    call.add_view(self, without_dim(self.sizes, dim), without_dim(self.strides, dim),
                  self.strides[dim] * index);
  }
}

}  // namespace

RuleRows split_rules() {
  return {
      {"split.Tensor unsafe_split.Tensor", split},
      {"chunk unsafe_chunk", chunk},
      {"split.sizes split_with_sizes unsafe_split_with_sizes", split_with_sizes},
      {"tensor_split.sections", split_into_sections},
      {"tensor_split.indices", split_at_indices},
      {"unbind.int", unbind},
  };
}

}  // namespace framejit::ir::shapes
