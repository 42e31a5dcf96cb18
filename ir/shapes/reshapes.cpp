#include <algorithm>
#include <optional>

#include "ir/layout.h"
#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

// Fills in a size of -1.
Shape complete_sizes(Decisions& decisions, Shape sizes, const Size& count) {
  std::optional<size_t> open;
  Size known = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim].hint() < 0) {
      decisions.specialize(sizes[dim]);
      open = dim;
    } else {
      sizes[dim] = decisions.settle(sizes[dim]);
      known *= sizes[dim];
    }
  }
  if (!open) {
    decisions.require_equal(known, count);
    return sizes;
  }
  const Size rest = floor_div(count, known);
  decisions.require_equal(rest * known, count);
  sizes[*open] = decisions.settle(rest);
  return sizes;
}

Shape strides_of_empty_view(Decisions& decisions, const TensorType& base, const Shape& sizes) {
  const auto is_equal = [&](const Size& a, const Size& b) { return decisions.decide(equal(a, b)); };
  return std::ranges::equal(base.sizes, sizes, is_equal) ? base.strides : contiguous_strides(sizes);
}

// Each run of dimensions that lie end to end in memory is shared out among the new ones.
std::optional<Shape> strides_of_view(Decisions& decisions, const TensorType& base,
                                     const Shape& sizes) {
  if (is_empty(base.sizes)) return strides_of_empty_view(decisions, base, sizes);
  if (has_default_strides(base)) return contiguous_strides(sizes);
  Shape strides(sizes.size());
  size_t unassigned = sizes.size();
  Size run_stride = base.strides.back();
  Size run_length = 1;
  for (size_t dim = base.sizes.size(); dim-- > 0;) {
    run_length *= base.sizes[dim];
    if (dim > 0 && (base.sizes[dim - 1] == 1 ||
                    decisions.decide(equal(base.strides[dim - 1], run_length * run_stride)))) {
      continue;
    }
    // The hints may steer: all sizes exceed 1, so only one prefix can have the run's length.
    Size shared = 1;
    while (unassigned > 0 && (shared.hint() < run_length.hint() || sizes[unassigned - 1] == 1)) {
      strides[--unassigned] = shared * run_stride;
      shared *= sizes[unassigned];
      if (shared.hint() > run_length.hint()) {
        decisions.require(shared > run_length);
        decisions.require(*divide_exactly(shared, sizes[unassigned]) < run_length);
        return std::nullopt;
      }
    }
    decisions.require_equal(shared, run_length);
    if (dim > 0) run_stride = base.strides[dim - 1];
    run_length = 1;
  }
  return strides;
}

// `view` differs only in that it raises where this copies, and then there is no call to cover.
void add_reshaped(ShapeCall& call, const Shape& sizes) {
  const TensorType& self = call.tensor(0);
  if (const std::optional<Shape> strides = strides_of_view(call, self, sizes)) {
    call.add_view(self, sizes, *strides);
  } else {
    call.add_new(sizes, contiguous_strides(sizes));
  }
}

void reshape_to(ShapeCall& call, const Shape& sizes) {
  add_reshaped(call, complete_sizes(call, sizes, element_count(call.tensor(0).sizes)));
}

void reshape(ShapeCall& call) { reshape_to(call, call.sizes(1)); }
void reshape_as(ShapeCall& call) { reshape_to(call, call.tensor(1).sizes); }

Shape with_dims_replaced(const Shape& sizes, size_t first, size_t last, const Shape& middle) {
  return joined(joined(first_dims(sizes, first), middle),
                last_dims(sizes, sizes.size() - last - 1));
}

void flatten(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  const size_t first = call.dim(1, self.sizes.size());
  const size_t last = call.dim(2, self.sizes.size());
  if (self.sizes.empty()) return add_reshaped(call, {1});
  if (first == last) return call.add_same(self);
  const Size count = element_count(last_dims(first_dims(self.sizes, last + 1), last + 1 - first));
  add_reshaped(call, with_dims_replaced(self.sizes, first, last, {count}));
}

void unflatten(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const size_t dim = call.dim(1, sizes.size());
  const Shape parts = complete_sizes(call, call.sizes(2), size_at(sizes, dim));
  add_reshaped(call, with_dims_replaced(sizes, dim, dim, parts));
}

void ravel(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  const Shape sizes{element_count(self.sizes)};
  if (decide_contiguous(call, self, MemoryFormat::kContiguous)) return add_reshaped(call, sizes);
  add_dense(call, sizes);
}

void view_as_dtype(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  const DType dtype = call.observed().type->dtype;
  cover_only_if(is_known(dtype) && is_known(self.dtype) &&
                byte_size(dtype) == byte_size(self.dtype));
  call.add_view(self, self.sizes, self.strides);
}

// Rotary embeddings multiply pairs of reals as complex numbers.
void view_as_complex(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  call.require_equal(size_at(self.sizes, -1), 2);
  call.require_equal(self.strides.back(), 1);
  Shape strides = without_last_dims(self.strides, 1);
  for (Size& stride : strides) stride = divide_evenly(call, stride, 2);
  call.add_view(self, without_last_dims(self.sizes, 1), strides);
}

void view_as_real(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  Shape strides = self.strides;
  for (Size& stride : strides) stride *= 2;
  call.add_view(self, joined(self.sizes, {2}), joined(strides, {1}));
}

}  // namespace

RuleRows reshape_rules() {
  return {
      {"_unsafe_view reshape view", reshape},
      {"reshape_as view_as", reshape_as},
      {"flatten.using_ints", flatten},
      {"unflatten.int", unflatten},
      {"ravel", ravel},
      {"view_as_complex", view_as_complex},
      {"view_as_real", view_as_real},
      {"view.dtype", view_as_dtype},
  };
}

}  // namespace framejit::ir::shapes
