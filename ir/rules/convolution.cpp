// Convolution of images, as the product of their windows with the filters.
#include "ir/layout.h"
#include "ir/rules/products.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

// Pixels that are a multiple of this apart compete for a few sets of the first cache.
constexpr int64_t kCriticalPitch = 128;
constexpr int64_t kLineFloats = 16;
// With fewer, vectors are better run along the pixels, as oneDNN's are.
constexpr int64_t kFewestFilters = 12;

Expr with_channels_last(const Expr& images) {
  Size pitch = images.size(1);  // in whole lines, unless that is mostly waste
  if (pitch.hint() > kLineFloats) pitch = ceil_div(pitch, kLineFloats) * kLineFloats;
  if (floor_mod(pitch, kCriticalPitch) == 0) pitch += kLineFloats;
  const Size row = images.size(3) * pitch;
  return laid_out(images, {images.size(2) * row, 1, row, pitch});
}

// (groups, batch, height, width, channels in a group, filter's height, filter's width)
Expr windows_of(const RuleCall& op, const Expr& filters, int64_t groups, bool is_depthwise) {
  const auto step = pair_of(op.integers(3));
  const auto dilation = pair_of(op.integers(5));
  const bool is_named = op.get_if<std::string>(4) != nullptr;
  const auto padding = pair_of(is_named ? Shape{0} : op.integers(4));
  Expr x = op.tensor(0);
  for (size_t i = 2; i-- > 0;) {
    const Size total = is_named && op.string(4) == "same" ? dilation[i] * (filters.size(2 + i) - 1)
                                                          : 2 * padding[i];
    x = pad_with(x, 2 + i, floor_div(total, 2), ceil_div(total, 2), x.constant(0));
  }
  if (x.sizes() != op.tensor(0).sizes() || (is_depthwise && x.stride(1) != 1))
    x = with_channels_last(x);
  const Shape& result = op.result_sizes();
  return x.restrided(
      {groups, result[0], result[2], result[3], filters.size(1), filters.size(2), filters.size(3)},
      {x.stride(1) * filters.size(1), x.stride(0), x.stride(2) * step[0], x.stride(3) * step[1],
       x.stride(1), x.stride(2) * dilation[0], x.stride(3) * dilation[1]});
}

// `matrices` has one for each group, with a column for each of its filters.
Expr run(const RuleCall& op, Routine::Kind kind, const Expr& windows, const Expr& matrices) {
  const Shape& sizes = op.result_sizes();
  const Size& groups = matrices.size(0);
  const Size& columns = matrices.size(2);
  const Size rows = sizes[0] * sizes[2] * sizes[3];
  require(suits_product_routine(matrices, rows * element_count(matrices.sizes())));
  Expr result = op.builder().routine_result(sizes, channels_last_strides(sizes));
  std::vector operands{result.restrided({groups, rows, columns}, {columns, sizes[1], 1}), windows,
                       matrices};
  if (op.has(2)) {
    require(op.tensor(2).has_strides({1}));
    operands.push_back(op.tensor(2).restrided({groups, columns}, {columns, 1}));
  }
  op.builder().run({.kind = kind, .row_rank = 3}, operands);
  return result;
}

Expr across_channels(const RuleCall& op, Expr windows, Expr filters) {
  if (filters.stride(1) == 1 && filters.size(1) != 1) {  // Their channels are last.
    windows = windows.transpose(4, 5).transpose(5, 6);
    filters = filters.transpose(1, 2).transpose(2, 3);
  }
  const Shape dense = contiguous_strides(filters.sizes());
  if (!filters.has_strides(dense)) filters = laid_out(filters, dense);
  const Size& groups = windows.size(0);
  const Size& depth = dense[0];
  const Size columns = floor_div(filters.size(0), groups.hint());
  return run(op, Routine::Kind::kProduct, windows,
             filters.restrided({groups, depth, columns}, {columns * depth, 1, depth}));
}

// Each channel has a filter of its own.
Expr depthwise(const RuleCall& op, const Expr& windows, const Expr& filters) {
  require(op.premises().rely_on_equal(filters.size(0), windows.size(0)));
  const Size& channels = windows.size(0);
  const Size depth = filters.size(2) * filters.size(3);
  const Expr weights = laid_out(filters, {1, 0, filters.size(3) * channels, channels});
  return run(op, Routine::Kind::kProductByColumn, windows.narrow(0, 0, 1),
             weights.restrided({1, depth, channels}, {0, channels, 1}));
}

// Whether the filters take a matrix of (channels, pixels) to another, in the result's layout.
bool is_plain_product(const RuleCall& op, const Expr& filters) {
  const Expr x = op.tensor(0);
  const Shape& sizes = op.result_sizes();
  return filters.size(2) * filters.size(3) == 1 && pair_of(op.integers(3)) == pair_of({1}) &&
         x.size(2) == sizes[2] && x.size(3) == sizes[3] &&
         (sizes[2] * sizes[3]).hint() >= kLineFloats &&
         x.has_strides(contiguous_strides(x.sizes())) &&
         op.result_type().strides == contiguous_strides(sizes);
}

Expr plain_product(const RuleCall& op, const Expr& filters) {
  const Expr x = op.tensor(0);
  const Shape matrices{x.size(0), x.size(1), x.size(2) * x.size(3)};
  const Expr product = matmul(filters.reshape({filters.size(0), filters.size(1)}),
                              x.restrided(matrices, contiguous_strides(matrices)),
                              op.has(2) ? std::optional(op.tensor(2).unsqueeze(1)) : std::nullopt);
  return product.has_strides(contiguous_strides(product.sizes()))
             ? product.restrided(op.result_sizes(), op.result_type().strides)
             : product;
}

Expr convolution(RuleCall& op) {
  const Expr filters = op.tensor(1);
  require(op.tensor(0).rank() == 4 && suits_routines(filters));
  const int64_t groups = op.integer(6);
  if (groups == 1 && is_plain_product(op, filters)) return plain_product(op, filters);
  require(groups > 1 || filters.size(0).hint() >= kFewestFilters);
  const bool is_depthwise = groups > 1 && filters.size(0).hint() == groups && filters.size(1) == 1;
  const Expr windows = windows_of(op, filters, groups, is_depthwise);
  return is_depthwise ? depthwise(op, windows, filters) : across_channels(op, windows, filters);
}

}  // namespace

RuleRows convolution_rules() { return {{"conv2d conv2d.padding", convolution}}; }

}  // namespace framejit::ir
