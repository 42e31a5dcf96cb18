#include "ir/shapes/strides.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/layout.h"

namespace framejit::ir::shapes {
namespace {

bool is_long(const Size& size) { return size.hint() > 1; }

// From the innermost out.
std::vector<size_t> dims_in_format(size_t rank, MemoryFormat format) {
  std::vector<size_t> dims(rank);
  std::iota(dims.rbegin(), dims.rend(), 0);
  if (format == MemoryFormat::kChannelsLast || format == MemoryFormat::kChannelsLast3d) {
    std::rotate(dims.begin(), dims.end() - 2, dims.end() - 1);
  }
  return dims;
}

std::vector<size_t> long_dims_by_stride(const Shape& sizes, const Shape& strides) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (is_long(sizes[dim])) dims.push_back(dim);
  }
  std::ranges::stable_sort(dims, {}, [&](size_t dim) { return strides[dim].hint(); });
  return dims;
}

bool decide_dense_in_order(Decisions& decisions, const TensorType& type,
                           const std::vector<size_t>& dims) {
  std::vector<Condition> matches;
  Size expected = 1;
  for (const size_t dim : dims) {
    if (type.sizes[dim] == 1) continue;
    matches.push_back(equal(type.strides[dim], expected));
    expected *= type.sizes[dim];
  }
  // One mismatch is reason enough, and best one that needs no check.
  const auto is_ruled_out = [](const Condition& match) { return (!match).is_certain(); };
  if (std::ranges::any_of(matches, is_ruled_out)) return false;
  const auto mismatch = std::ranges::find(matches, false, &Condition::hint);
  if (mismatch != matches.end()) return decisions.decide(*mismatch);
  for (const Condition& match : matches) decisions.decide(match);
  return true;
}

void pin_order(Decisions& decisions, Shape values) {
  std::ranges::stable_sort(values, {}, &Size::hint);
  for (size_t index = 1; index < values.size(); ++index) {
    const Size& low = values[index - 1];
    const Size& high = values[index];
    decisions.decide(low.hint() == high.hint() ? equal(low, high) : low < high);
  }
}

// Eager orders dimensions with equal strides by their sizes.
void pin_order_of_dims(Decisions& decisions, const TensorType& type, Shape landmarks) {
  landmarks.insert(landmarks.end(), type.strides.begin(), type.strides.end());
  pin_order(decisions, std::move(landmarks));
  for (size_t a = 0; a < type.sizes.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (type.strides[a].hint() == type.strides[b].hint() && type.strides[a].hint() != 0) {
        pin_order(decisions, {type.sizes[a], type.sizes[b]});
      }
    }
  }
}

// A result takes the very strides that all operands share, unless they are contiguous.
void pin_whether_strides_agree(Decisions& decisions, const Tensors& operands) {
  Decisions unused;
  const auto is_contiguous = [&](const TensorType* type) {
    return decide_contiguous(unused, *type, MemoryFormat::kContiguous);
  };
  if (std::ranges::all_of(operands, is_contiguous)) return;
  for (size_t a = 0; a < operands.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      const TensorType& first = *operands[a];
      const TensorType& second = *operands[b];
      if (!std::ranges::equal(first.sizes, second.sizes, {}, &Size::hint, &Size::hint)) continue;
      for (size_t dim = 0; dim < first.sizes.size(); ++dim) {
        if (!is_long(first.sizes[dim])) {
          decisions.decide(equal(first.strides[dim], second.strides[dim]));
        }
      }
    }
  }
}

}  // namespace

bool is_empty(const Shape& sizes) { return std::ranges::count(sizes, 0, &Size::hint) > 0; }

bool has_default_strides(const TensorType& type) {
  return type.strides == contiguous_strides(type.sizes);
}

bool decide_contiguous(Decisions& decisions, const TensorType& type, MemoryFormat format) {
  const size_t rank = type.sizes.size();
  if (format == MemoryFormat::kChannelsLast || format == MemoryFormat::kChannelsLast3d) {
    if (rank != (format == MemoryFormat::kChannelsLast ? 4 : 5)) return false;
  } else if (is_empty(type.sizes)) {
    return true;
  }
  return decide_dense_in_order(decisions, type, dims_in_format(rank, format));
}

bool decide_channels_last(Decisions& decisions, const TensorType& type) {
  const size_t rank = type.sizes.size();
  if ((rank != 4 && rank != 5) || is_empty(type.sizes)) return false;
  if (decisions.decide(equal(type.strides[1], 0))) return false;
  Size extent = 0;
  for (const size_t dim : dims_in_format(rank, MemoryFormat::kChannelsLast)) {
    if (decisions.decide(type.strides[dim] < extent)) return false;
    if (dim == 0 && decisions.decide(equal(extent, type.strides[1]))) return false;
    extent = type.strides[dim] * type.sizes[dim];
  }
  return true;
}

void pin_stride_order(Decisions& decisions, const Tensors& operands, const Shape& sizes) {
  // Density picks between two methods, which differ only at sizes of 0 and 1.
  const bool goes_by_density = !std::ranges::all_of(sizes, is_long);
  for (const TensorType* type : operands) {
    if (has_default_strides(*type)) continue;
    pin_order_of_dims(decisions, *type, {0});
    if (goes_by_density) {
      decide_dense_in_order(decisions, *type, long_dims_by_stride(type->sizes, type->strides));
    }
  }
  if (goes_by_density) pin_whether_strides_agree(decisions, operands);
}

void pin_layout(Decisions& decisions, const Tensors& operands) {
  for (const TensorType* type : operands) {
    if (has_default_strides(*type)) continue;
    Shape landmarks{0, 1};
    for (size_t dim = 0; dim < type->sizes.size(); ++dim) {
      landmarks.push_back(type->sizes[dim] * type->strides[dim]);
    }
    pin_order_of_dims(decisions, *type, std::move(landmarks));
  }
  pin_whether_strides_agree(decisions, operands);
}

Shape strides_as_observed(Decisions& decisions, const Shape& sizes, const Shape& observed,
                          const Tensors& sources) {
  cover_only_if(sizes.size() == observed.size());
  const bool has_no_elements = is_empty(sizes);
  Shape strides(sizes.size());
  Shape candidates{1};
  for (const size_t dim : long_dims_by_stride(sizes, observed)) {
    if (has_no_elements && observed[dim] == 0) continue;
    strides[dim] = candidates.back();
    candidates.push_back(strides[dim] * sizes[dim]);
  }
  for (const TensorType* source : sources) {
    for (size_t dim = 0; dim < source->sizes.size(); ++dim) {
      if (has_no_elements || !is_long(source->sizes[dim])) {
        candidates.push_back(source->strides[dim]);
      }
    }
  }
  // Where the hints fit several candidates, either may be eager's, so they must stay equal.
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (is_long(sizes[dim]) && !has_no_elements) continue;
    strides[dim] = 0;
    for (const Size& candidate : candidates) {
      if (candidate.hint() != observed[dim].hint()) continue;
      strides[dim] =
          strides[dim] == 0 ? candidate : decisions.require_equal(strides[dim], candidate);
    }
  }
  return strides;
}

}  // namespace framejit::ir::shapes
