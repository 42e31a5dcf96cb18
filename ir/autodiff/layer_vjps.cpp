// Derivatives of products, convolution, attention, normalisation, pooling and losses.
#include "ir/autodiff/vjp.h"
#include "ir/layout.h"

namespace framejit::ir::autodiff {
namespace {

Value as_rows(const Value& x) {
  return x.reshape({element_count({x.sizes().begin(), x.sizes().end() - 1}), x.sizes().back()});
}

// The product, in the layout of the matrix whose gradient it is.
Value matmul_like(const Value& model, const Value& left, const Value& right) {
  const bool is_by_columns = model.type().strides[0] == 1 && model.size(0) != 1;
  return is_by_columns
             ? matmul(right.transposed_matrices(), left.transposed_matrices()).transposed_matrices()
             : matmul(left, right);
}

// For rows [..., K] times a matrix [K, N]. The matrix goes first, as that frees the rows.
std::pair<Value, Value> matrix_and_rows_gradients(const Value& rows, const Value& matrix,
                                                  const Value& g) {
  const Value for_matrix = matmul_like(matrix, as_rows(rows).transposed_matrices(), g);
  return {for_matrix, matmul(g, matrix.transposed_matrices()).reshape(rows.sizes())};
}

void give_product(Vjp& vjp, size_t left_at, size_t right_at) {
  const Value left = vjp.tensor(left_at);
  const Value right = vjp.tensor(right_at);
  const Value g = vjp.gradient();
  if (right.rank() <= 2) {
    const Value matrix = right.rank() == 1 ? right.unsqueeze(1) : right;
    const auto [for_matrix, for_rows] = matrix_and_rows_gradients(
        left, matrix, as_rows(right.rank() == 1 ? g.unsqueeze(g.rank()) : g));
    vjp.give(right_at, for_matrix.reshape(right.sizes()));
    vjp.give(left_at, for_rows);
    return;
  }
  require(left.rank() > 2);  // Otherwise eager folds the batch into one product.
  vjp.give(right_at, matmul(left.transposed_matrices(), g));
  vjp.give(left_at, matmul(g, right.transposed_matrices()));
}

void linear(Vjp& vjp) {
  require(vjp.tensor(1).rank() == 2);
  const Value g = as_rows(vjp.gradient());
  vjp.give(2, g.reshape(vjp.gradient().sizes()));
  const auto [for_matrix, for_rows] =
      matrix_and_rows_gradients(vjp.tensor(0), vjp.tensor(1).transposed_matrices(), g);
  vjp.give(1, for_matrix.transposed_matrices());
  vjp.give(0, for_rows);
}

void add_product(Vjp& vjp) {
  require(vjp.is_constant(3, 1) && vjp.is_constant(4, 1));
  vjp.give(0, vjp.gradient());
  give_product(vjp, 1, 2);
}

std::vector<bool> first_three_wanted(const Vjp& vjp) {
  return {vjp.wants(0), vjp.wants(1), vjp.wants(2)};
}

void give_first_three(Vjp& vjp, const std::vector<Value>& gradients) {
  for (size_t position = 0; position < 3; ++position) vjp.give(position, gradients[position]);
}

// ATen leaves undefined the gradients that are not asked for.
std::vector<Result> wanted_results(const Vjp& vjp, const Value& layout) {
  std::vector<Result> results(3);
  for (size_t position = 0; position < results.size(); ++position) {
    if (!vjp.wants(position)) continue;
    const Shape& sizes = vjp.tensor(position).sizes();
    results[position].type = sizes.size() == layout.rank() ? layout.type_in_same_order(sizes)
                                                           : layout.contiguous_type(sizes);
  }
  return results;
}

void convolution(Vjp& vjp) {
  const Value weight = vjp.tensor(1);
  require(vjp.tensor(0).rank() == weight.rank());  // It has a batch dimension.
  const Actual bias_sizes = vjp.has(2) ? Actual(vjp.tensor(2).sizes()) : kNone;
  give_first_three(vjp, call("convolution_backward",
                             {vjp.gradient(), vjp[0], weight, bias_sizes, vjp[3], vjp[4], vjp[5],
                              false, Shape(weight.rank() - 2, 0), vjp[6], first_three_wanted(vjp)},
                             wanted_results(vjp, vjp.result())));
}

void flash_attention(Vjp& vjp) {
  std::vector<Result> results;
  for (size_t position = 0; position < 3; ++position) {
    const Shape& sizes = vjp.tensor(position).sizes();  // batch, heads, length, width
    TensorType type = vjp.result().contiguous_type(sizes);
    type.strides = {type.strides[0], sizes[3], sizes[1] * sizes[3], 1};
    results.push_back({type});
  }
  give_first_three(vjp, call("_scaled_dot_product_flash_attention_for_cpu_backward",
                             {vjp.gradient(), vjp[0], vjp[1], vjp[2], vjp.result(0), vjp.result(1),
                              vjp[3], vjp[4], vjp[5], vjp[6]},
                             results));
}

// A kernel needs all three results to have types, and computes only those that are used. So a
// normalisation without a scale gets one of ones.
Value scale_or_ones(const Vjp& vjp, size_t position, const Shape& sizes) {
  return vjp.has(position) ? vjp.tensor(position) : vjp.gradient().new_full(sizes, 1);
}

std::vector<Result> norm_gradient_types(const Vjp& vjp, const Shape& scale_sizes) {
  const TensorType for_scale = vjp.result().contiguous_type(scale_sizes);
  return {{vjp.result().dense_type()}, {for_scale}, {for_scale}};
}

void layer_norm(Vjp& vjp) {
  const Shape sizes = vjp.integers(1);
  const Value scale = scale_or_ones(vjp, 2, sizes);
  const std::vector<Value> gradients =
      call("native_layer_norm_backward",
           {vjp.gradient(), vjp[0], sizes, vjp.result(1), vjp.result(2), scale,
            vjp.has(3) ? vjp.tensor(3) : scale, std::vector(3, true)},
           norm_gradient_types(vjp, sizes));
  vjp.give(0, gradients[0]);
  vjp.give(2, gradients[1]);
  vjp.give(3, gradients[2]);
}

// The sizes in which a value for each channel broadcasts against `x`.
Shape channel_column(const Value& x) {
  Shape column(x.rank() - 1, 1);
  column[0] = x.size(1);
  return column;
}

Value sum_per_channel(const Value& x) { return x.sum_to(channel_column(x)).reshape({x.size(1)}); }

// Each group of each sample is a row of a layer norm, with the scale applied afterwards.
void group_norm(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const Value g = vjp.gradient();
  const Shape groups{x.size(0), vjp.integer(6), 1};
  const Shape row{floor_div(x.size(1), groups[1]) * vjp.size(5)};
  const Value rows = x.reshape({groups[0], groups[1], row[0]});
  const Value centre = vjp.result(1).reshape(groups);
  const Value scale = vjp.result(2).reshape(groups);

  const Value weighted = vjp.has(1) ? g * vjp.tensor(1).reshape(channel_column(x)) : g;
  const Value ones = g.new_full(row, 1);
  const Result like_rows{x.contiguous_type(rows.sizes())};
  const Result like_row{ones.type()};
  const Value for_rows = call(
      "native_layer_norm_backward",
      {weighted.reshape(rows.sizes()), rows, row, centre, scale, ones, ones, std::vector(3, true)},
      {like_rows, like_row, like_row})[0];
  vjp.give(0, for_rows.reshape(x.sizes()));

  // The saved statistics have no history, which a second derivative would need.
  const Result statistic{x.contiguous_type(groups)};
  const Value standard = vjp.builds_graph()
                             ? call("native_layer_norm", {rows, row, kNone, kNone, vjp[7]},
                                    {like_rows, statistic, statistic})[0]
                             : (rows - centre) * scale;
  vjp.give(1, sum_per_channel(g * standard.reshape(x.sizes())));
  vjp.give(2, sum_per_channel(g));
}

void batch_norm_in_training(Vjp& vjp) {
  require(vjp.flag(5));
  const Shape channels{vjp.tensor(0).size(1)};
  give_first_three(vjp, call("native_batch_norm_backward",
                             {vjp.gradient(), vjp[0], scale_or_ones(vjp, 1, channels), kNone, kNone,
                              vjp.result(1), vjp.result(2), true, vjp[7], std::vector(3, true)},
                             norm_gradient_types(vjp, channels)));
}

void batch_norm_in_evaluation(Vjp& vjp) {
  const Value g = vjp.gradient();
  require(!vjp.flag(5) && !is_half(g.dtype()));
  const Shape column = channel_column(g);
  const Value inverse_deviation = pointwise("rsqrt", {vjp.tensor(4) + vjp[7]});
  const Value scale = vjp.has(1) ? inverse_deviation * vjp[1] : inverse_deviation;
  vjp.give(0, g * scale.reshape(column));
  vjp.give(
      1, sum_per_channel(g * (vjp.tensor(0) - vjp.tensor(3).reshape(column))) * inverse_deviation);
  vjp.give(2, sum_per_channel(g));
}

void max_pool(Vjp& vjp) {
  vjp.give(0, call("max_pool2d_with_indices_backward",
                   {vjp.gradient(), vjp[0], vjp[1], vjp[2], vjp[3], vjp[4], vjp[5], vjp.result(1)},
                   vjp.tensor(0).dense_type()));
}

void average_pool(Vjp& vjp) {
  vjp.give(0, call("avg_pool2d_backward",
                   {vjp.gradient(), vjp[0], vjp[1], vjp[2], vjp[3], vjp[4], vjp[5], vjp[6]},
                   vjp.tensor(0).dense_type()));
}

void global_average_pool(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const size_t height = x.rank() - 2;
  require(vjp.result().size(height) == 1 && vjp.result().size(height + 1) == 1);
  vjp.give(0,
           vjp.gradient().divided_by_count(x.size(height) * x.size(height + 1)).expand(x.sizes()));
}

// Arguments: scores [rows, classes], labels, class weights, reduction, label to ignore.
void label_loss(Vjp& vjp) {
  const Value scores = vjp.tensor(0);
  const Value labels = vjp.tensor(1);
  require(scores.rank() == 2 && labels.dtype() == DType::kInt64 && !vjp.has(2));
  require(!is_half(scores.dtype()));
  const Value counts = compare("ne", labels, vjp.integer(4));
  Value g = -vjp.gradient();
  if (static_cast<LossReduction>(vjp.integer(3)) == LossReduction::kMean) {
    g = g / counts.to(g.dtype()).sum_to({});
  }
  const Value classes = labels.new_range(scores.size(1));
  vjp.give(0, zero_unless(compare("eq", labels.unsqueeze(1), classes),
                          zero_unless(counts, g).unsqueeze(1)));
}

void squared_error(Vjp& vjp) {
  const Value prediction = vjp.floating(0);
  require(prediction.sizes() == vjp.floating(1).sizes() && !is_half(prediction.dtype()));
  Value g = vjp.gradient() * 2;
  if (static_cast<LossReduction>(vjp.integer(2)) == LossReduction::kMean) {
    g = g.divided_by_count(element_count(prediction.sizes()));
  }
  vjp.give(0, (prediction - vjp[1]) * g);
  vjp.give(1, (vjp.tensor(1) - prediction) * g);
}

}  // namespace

VjpRows layer_vjps() {
  return {
      {"matmul mm bmm", [](Vjp& vjp) { give_product(vjp, 0, 1); }},
      {"addmm baddbmm", add_product},
      {"linear", linear},
      {"conv1d conv2d conv3d", convolution},
      {"_scaled_dot_product_flash_attention_for_cpu", flash_attention},
      {"native_layer_norm", layer_norm},
      {"native_group_norm", group_norm},
      {"native_batch_norm", batch_norm_in_training},
      {"batch_norm", batch_norm_in_evaluation},
      {"max_pool2d_with_indices", max_pool},
      {"avg_pool2d", average_pool},
      {"adaptive_avg_pool2d", global_average_pool},
      {"nll_loss_nd", label_loss},
      {"mse_loss", squared_error},
  };
}

}  // namespace framejit::ir::autodiff
