#include <cmath>

#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

// From this batch size on, eager may hand a convolution to NNPACK, which ignores memory formats.
constexpr int64_t kNnpackBatch = 16;
// Multiplying a size by a whole number of these fractions is exact in floating point.
constexpr int64_t kScaleDenominator = 1024;

// An argument that has a value for each spatial dimension, or one for all.
Shape per_dim(ShapeCall& call, size_t position, size_t count, int64_t least) {
  Shape values = call.sizes(position);
  if (values.size() == 1) values.resize(count, Size(values.front()));
  cover_only_if(values.size() == count);
  for (const Size& value : values) call.require(value >= least);
  return values;
}

Size reach(const Size& kernel, const Size& dilation) { return dilation * (kernel - 1) + 1; }

Size window_count(Decisions& decisions, const Size& padded, const Size& reach, const Size& stride) {
  decisions.require(padded >= reach);
  return floor_div(padded - reach, stride) + 1;
}

// Where the arguments are, after the input, weight, bias, stride and padding.
struct Convolution {
  size_t dilation;
  size_t groups;
  size_t output_padding = 0;  // only if it is transposed
  bool has_named_padding = false;

  [[nodiscard]] Size channels(ShapeCall& call, const Size& given) const {
    const Shape& weight = call.tensor(1).sizes;
    const Size count = call.size(groups);
    call.require(count > 0);
    call.require(equal(floor_mod(weight[0], count), 0));
    const bool is_transposed = output_padding != 0;
    call.require_equal(given, is_transposed ? weight[0] : weight[1] * count);
    Size made = is_transposed ? weight[1] * count : weight[0];
    if (call.has(2)) call.require_equal(call.tensor(2).sizes, Shape{made});
    return made;
  }

  [[nodiscard]] Shape spatial_sizes(ShapeCall& call, Shape sizes) const {
    const size_t count = sizes.size();
    const Shape kernel = last_dims(call.tensor(1).sizes, count);
    const Shape strides = per_dim(call, 3, count, 1);
    const Shape dilations = per_dim(call, dilation, count, 1);
    const Shape padding = has_named_padding ? Shape(count) : per_dim(call, 4, count, 0);
    for (size_t dim = 0; dim < count; ++dim) {
      const Size span = reach(kernel[dim], dilations[dim]);
      if (has_named_padding && call.string(4) == "same") {
        call.require_equal(strides[dim], 1);
        // Eager pads a copy of the input otherwise.
        call.require(equal(floor_mod(span, 2), 1));
      } else if (output_padding == 0) {
        sizes[dim] = window_count(call, sizes[dim] + 2 * padding[dim], span, strides[dim]);
      } else {
        const Size extra = per_dim(call, output_padding, count, 0)[dim];
        call.require(extra < strides[dim]);
        sizes[dim] = (sizes[dim] - 1) * strides[dim] - 2 * padding[dim] + span + extra;
      }
    }
    return sizes;
  }

  void operator()(ShapeCall& call) const {
    const TensorType& input = call.tensor(0);
    const TensorType& weight = call.tensor(1);
    cover_only_if(weight.sizes.size() > 2);
    const size_t count = weight.sizes.size() - 2;
    const Shape batch = without_last_dims(input.sizes, count + 1);
    const Size made = channels(call, input.sizes[batch.size()]);
    const Shape spatial = spatial_sizes(call, last_dims(input.sizes, count));
    pin_memory_format(call, input, weight);
    add_dense(call, joined(joined(batch, {made}), spatial));
  }

  static void pin_memory_format(Decisions& decisions, const TensorType& input,
                                const TensorType& weight) {
    const size_t rank = weight.sizes.size();
    if (rank == 3 || input.sizes.size() < rank) {
      // Eager adds a dimension before it looks at the strides.
      cover_only_if(rank < 5 || (has_default_strides(input) && has_default_strides(weight)));
      return pin_layout(decisions, {&input, &weight});
    }
    if (!decide_channels_last(decisions, input) && !decide_channels_last(decisions, weight)) return;
    if (input.device.kind != DeviceKind::kCpu) return;
    // In three dimensions only the back end for large inputs keeps the format.
    cover_only_if(rank == 4);
    decisions.decide(input.sizes[0] >= kNnpackBatch);
  }
};

void any_convolution(ShapeCall& call) {
  Convolution{.dilation = 5, .groups = 8, .output_padding = call.flag(6) ? 7U : 0U}(call);
}

Size pooled_size(Decisions& decisions, const Size& size, const Size& span, const Size& stride,
                 const Size& padding, bool rounds_up) {
  const Size slack = rounds_up ? stride - 1 : 0;
  const Size count = window_count(decisions, size + 2 * padding + slack, span, stride);
  // The last window must start before the padding does.
  return rounds_up && decisions.decide((count - 1) * stride >= size + padding) ? count - 1 : count;
}

Rule pooling(size_t count, bool has_dilation) {
  return laid_out([=](ShapeCall& call) {
    const Shape& sizes = call.tensor(0).sizes;
    const Shape kernel = per_dim(call, 1, count, 1);
    const Shape strides = call.sizes(2).empty() ? kernel : per_dim(call, 2, count, 1);
    const Shape padding = per_dim(call, 3, count, 0);
    const Shape dilations = has_dilation ? per_dim(call, 4, count, 1) : Shape(count, 1);
    const bool rounds_up = call.flag(has_dilation ? 5 : 4);
    Shape spatial = last_dims(sizes, count);
    for (size_t dim = 0; dim < count; ++dim) {
      call.require(2 * padding[dim] <= kernel[dim]);
      if (count == 3 && !has_dilation) call.require(spatial[dim] >= kernel[dim]);
      spatial[dim] = pooled_size(call, spatial[dim], reach(kernel[dim], dilations[dim]),
                                 strides[dim], padding[dim], rounds_up);
    }
    return joined(without_last_dims(sizes, count), spatial);
  });
}

Shape resized(ShapeCall& call) {
  const Shape spatial = call.sizes(1);
  return joined(without_last_dims(call.tensor(0).sizes, spatial.size()), spatial);
}

Shape resized_or_scaled(ShapeCall& call) {
  if (call.has(1)) return resized(call);
  Shape sizes = call.tensor(0).sizes;
  const std::vector<double> scales = call.reals(call.argument_count() - 1);
  cover_only_if(scales.size() + 2 == sizes.size());
  for (size_t dim = 0; dim < scales.size(); ++dim) {
    const double numerator = scales[dim] * kScaleDenominator;
    cover_only_if(numerator == std::trunc(numerator) && scales[dim] <= kScaleDenominator);
    sizes[dim + 2] = floor_div(sizes[dim + 2] * static_cast<int64_t>(numerator), kScaleDenominator);
  }
  return sizes;
}

Shape sampled(ShapeCall& call) {
  const Shape& input = call.tensor(0).sizes;
  const Shape& grid = call.tensor(1).sizes;
  const size_t count = without_last_dims(input, 2).size();
  call.require_equal(size_at(grid, -1), static_cast<int64_t>(count));
  return joined({call.require_equal(input[0], grid[0]), input[1]},
                last_dims(without_last_dims(grid, 1), count));
}

Shape columns(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const Shape kernel = per_dim(call, 1, 2, 1);
  const Shape dilations = per_dim(call, 2, 2, 1);
  const Shape padding = per_dim(call, 3, 2, 0);
  const Shape strides = per_dim(call, 4, 2, 1);
  Size windows = 1;
  for (size_t dim = 0; dim < 2; ++dim) {
    windows *= window_count(call, last_dims(sizes, 2)[dim] + 2 * padding[dim],
                            reach(kernel[dim], dilations[dim]), strides[dim]);
  }
  return joined(without_last_dims(sizes, 3), {size_at(sizes, -3) * kernel[0] * kernel[1], windows});
}

}  // namespace

RuleRows window_rules() {
  return {
      {"conv1d conv2d conv3d", Convolution{.dilation = 5, .groups = 6}},
      {"conv1d.padding conv2d.padding conv3d.padding",
       Convolution{.dilation = 5, .groups = 6, .has_named_padding = true}},
      {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
       Convolution{.dilation = 7, .groups = 6, .output_padding = 5}},
      {"convolution", any_convolution},
      {"max_pool1d max_pool1d_with_indices", pooling(1, true)},
      {"max_pool2d max_pool2d_with_indices", pooling(2, true)},
      {"max_pool3d max_pool3d_with_indices", pooling(3, true)},
      {"avg_pool1d", pooling(1, false)},
      {"avg_pool2d", pooling(2, false)},
      {"avg_pool3d", pooling(3, false)},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
       "adaptive_max_pool2d adaptive_max_pool3d",
       laid_out(resized)},
      {"_upsample_bicubic2d_aa.vec _upsample_bilinear2d_aa.vec _upsample_nearest_exact1d.vec "
       "_upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec upsample_bicubic2d.vec "
       "upsample_bilinear2d.vec upsample_linear1d.vec upsample_nearest1d.vec "
       "upsample_nearest2d.vec upsample_nearest3d.vec upsample_trilinear3d.vec",
       laid_out(resized_or_scaled)},
      {"grid_sampler", dense(sampled)},
      {"im2col", dense(columns)},
  };
}

}  // namespace framejit::ir::shapes
