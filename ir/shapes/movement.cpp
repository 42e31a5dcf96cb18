#include <algorithm>

#include "ir/layout.h"
#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

Shape concatenated(Decisions& decisions, const std::vector<Shape>& parts, int64_t named_dim) {
  cover_only_if(!parts.empty());
  const size_t dim = wrap_dim(named_dim, parts.front().size());
  Shape sizes = with_size(parts.front(), dim, 0);
  Size length = 0;
  for (const Shape& part : parts) {
    sizes = decisions.require_equal(sizes, with_size(part, dim, 0));
    length += part[dim];
  }
  return with_size(sizes, dim, length);
}

void concatenate_along(ShapeCall& call, int64_t dim) {
  std::vector<Shape> parts;
  for (const TensorType* part : call.tensors(0)) {
    decide_channels_last(call, *part);
    // An empty vector goes with any sizes.
    if (part->sizes != Shape{0}) parts.push_back(part->sizes);
  }
  add_dense(call, concatenated(call, parts, dim));
}

void concatenate(ShapeCall& call) { concatenate_along(call, call.integer(1)); }

size_t common_rank(const Tensors& parts) {
  cover_only_if(!parts.empty());
  const size_t rank = parts.front()->sizes.size();
  for (const TensorType* part : parts) cover_only_if(part->sizes.size() == rank);
  return rank;
}

void stack_along(ShapeCall& call, int64_t named_dim) {
  const Tensors parts = call.tensors(0);
  const size_t dim = wrap_dim(named_dim, common_rank(parts) + 1);
  Shape sizes = parts.front()->sizes;
  for (const TensorType* part : parts) sizes = call.require_equal(sizes, part->sizes);
  sizes.insert(sizes.begin() + dim, std::ssize(parts));
  // Memory formats are for ranks 4 and 5 only.
  if (sizes.size() < 4) return add_dense(call, sizes);
  for (const TensorType* part : parts) pin_layout(call, {part});
  add_dense(call, sizes);
}

void stack(ShapeCall& call) { stack_along(call, call.integer(1)); }

void stack_rows(ShapeCall& call) {
  if (common_rank(call.tensors(0)) == 1) return stack_along(call, 0);
  concatenate_along(call, 0);
}

void stack_sideways(ShapeCall& call) {
  concatenate_along(call, common_rank(call.tensors(0)) == 1 ? 0 : 1);
}

void stack_as_columns(ShapeCall& call) {
  if (common_rank(call.tensors(0)) == 1) return stack_along(call, 1);
  concatenate_along(call, 1);
}

Shape repeated(ShapeCall& call) {
  Shape sizes = call.tensor(0).sizes;
  const Shape counts = call.sizes(1);
  if (counts.size() > sizes.size()) sizes.insert(sizes.begin(), counts.size() - sizes.size(), 1);
  for (size_t dim = 0; dim < counts.size(); ++dim) {
    sizes[sizes.size() - counts.size() + dim] *= call.settle(counts[dim]);
  }
  return sizes;
}

Shape interleaved(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const Shape source = call.has(2) ? sizes : Shape{element_count(sizes)};
  const size_t dim = call.has(2) ? call.dim(2, sizes.size()) : 0;
  const Size length = size_at(source, dim) * call.settle(call.size(1));
  if (call.has(3)) call.require_equal(length, call.size(3));
  return with_size(source, dim, length);
}

// The pieces that eager joins may or may not look channels-last, depending on the shift.
Shape rolled(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  cover_only_if(self.sizes.size() < 4 || has_default_strides(self));
  call.ignore(1);
  return self.sizes;
}

Shape triangle(ShapeCall& call) {
  call.ignore(1);
  return call.tensor(0).sizes;
}

// Visits each padded dimension with the amounts before and after it, and gives the padded sizes.
Shape padded(ShapeCall& call,
             const std::function<void(const Size&, const Size&, const Size&)>& check) {
  Shape sizes = call.tensor(0).sizes;
  const Shape amounts = call.sizes(1);
  cover_only_if(amounts.size() % 2 == 0 && amounts.size() <= 2 * sizes.size());
  for (size_t pair = 0; 2 * pair < amounts.size(); ++pair) {
    Size& size = sizes[sizes.size() - 1 - pair];
    check(size, amounts[2 * pair], amounts[2 * pair + 1]);
    size += amounts[2 * pair] + amounts[2 * pair + 1];
  }
  return sizes;
}

void pad_with_constant(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  bool crops = false;
  const Shape sizes = padded(call, [&](Size size, const Size& before, const Size& after) {
    for (const Size& amount : {before, after}) {
      if (call.decide(amount >= 0)) continue;
      crops = true;
      size += amount;
      call.require(size >= 0);
    }
  });
  if (!crops && has_default_strides(self)) return add_dense(call, sizes);
  // If nothing is added, the result is a clone of what is left.
  const auto adds = [&](const Size& amount) { return call.decide(amount > 0); };
  if (std::ranges::any_of(call.sizes(1), adds)) return add_laid_out(call, sizes, {&self});
  const TensorType cropped{.sizes = call.settle(sizes), .strides = self.strides};
  add_elementwise(call, cropped.sizes, {&cropped});
}

void pad_from_edges(ShapeCall& call, std::string_view mode) {
  const Shape sizes = padded(call, [&](const Size& size, const Size& before, const Size& after) {
    for (const Size& amount : {before, after}) {
      call.require(amount >= 0);
      if (mode == "reflect") call.require(amount < size);
      if (mode == "circular") call.require(amount <= size);
    }
  });
  add_laid_out(call, sizes, {&call.tensor(0)});
}

void pad(ShapeCall& call) {
  if (call.string(2) == "constant") return pad_with_constant(call);
  pad_from_edges(call, call.string(2));
}

Shape shuffled_pixels(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const int64_t factor = call.integer(1);
  return joined(without_last_dims(sizes, 3),
                {divide_evenly(call, size_at(sizes, -3), factor * factor),
                 size_at(sizes, -2) * factor, size_at(sizes, -1) * factor});
}

Shape unshuffled_pixels(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const int64_t factor = call.integer(1);
  return joined(without_last_dims(sizes, 3), {size_at(sizes, -3) * factor * factor,
                                              divide_evenly(call, size_at(sizes, -2), factor),
                                              divide_evenly(call, size_at(sizes, -1), factor)});
}

// For operators that combine two slices of their operand.
void add_combined_slices(ShapeCall& call, size_t dim, const Size& length) {
  const TensorType& self = call.tensor(0);
  const TensorType slice{.sizes = with_size(self.sizes, dim, call.settle(length)),
                         .strides = self.strides};
  add_elementwise(call, slice.sizes, {&slice});
}

void gated_halves(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const size_t dim = call.dim(1, sizes.size());
  add_combined_slices(call, dim, divide_evenly(call, size_at(sizes, dim), 2));
}

void differences(ShapeCall& call) {
  cover_only_if(call.integer(1) == 1 && !call.has(3) && !call.has(4));
  const Shape& sizes = call.tensor(0).sizes;
  const size_t dim = call.dim(2, sizes.size());
  add_combined_slices(call, dim, size_at(sizes, dim) - 1);
}

Shape diagonal_matrices(ShapeCall& call) {
  Shape sizes = call.tensor(0).sizes;
  const Size length = size_at(sizes, -1) + std::abs(call.integer(1));
  const size_t rank = sizes.size() + 1;
  const size_t row = call.has(2) ? call.dim(2, rank) : 0;
  const size_t column = call.has(3) ? call.dim(3, rank) : 1;
  sizes.pop_back();
  sizes.insert(sizes.begin() + std::min(row, column), length);
  sizes.insert(sizes.begin() + std::max(row, column), length);
  return sizes;
}

Shape diagonal_or_matrix(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  if (sizes.size() == 1) return diagonal_matrices(call);
  cover_only_if(sizes.size() == 2 && call.integer(1) == 0);
  return {call.decide(sizes[0] <= sizes[1]) ? sizes[0] : sizes[1]};
}

}  // namespace

RuleRows movement_rules() {
  return {
      {"cat concat concatenate", concatenate},
      {"stack", stack},
      {"row_stack vstack", stack_rows},
      {"hstack", stack_sideways},
      {"column_stack", stack_as_columns},
      {"repeat tile", dense(repeated)},
      {"repeat_interleave.self_int", dense(interleaved)},
      {"flip fliplr flipud", laid_out(sizes_of_self)},
      {"roll", laid_out(rolled)},
      {"tril triu", dense(triangle)},
      {"pad", pad},
      {"constant_pad_nd", pad_with_constant},
      {"pixel_shuffle", laid_out(shuffled_pixels)},
      {"pixel_unshuffle", laid_out(unshuffled_pixels)},
      {"glu", gated_halves},
      {"diff", differences},
      {"diag_embed", dense(diagonal_matrices)},
      {"diag", dense(diagonal_or_matrix)},
  };
}

}  // namespace framejit::ir::shapes
