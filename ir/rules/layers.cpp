// Normalisation, pooling and losses.
#include <array>
#include <limits>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

using enum Primitive;

Expr softmax(RuleCall& op) {
  const Expr x = op.floating(0);
  const DimSet dims = only_dim(op.dim(1, x.rank()), x.rank());
  const Expr weights = exp(x - reduce(kMax, x, dims));
  return weights * (1 / sum(weights, dims));
}

// The two terms that log_softmax subtracts. Adding them first would lose the smaller.
std::pair<Expr, Expr> log_softmax_terms(const Expr& x, size_t dim) {
  const DimSet dims = only_dim(dim, x.rank());
  const Expr peak = reduce(kMax, x, dims);
  return {peak, log(sum(exp(x - peak), dims))};
}

Expr log_softmax(RuleCall& op) {
  const Expr x = op.floating(0);
  const auto [peak, log_total] = log_softmax_terms(x, op.dim(1, x.rank()));
  // A fresh copy, so that the difference is computed again rather than kept.
  return copy_of(x) - peak - log_total;
}

struct Normalized {
  Expr y;
  Expr centre;
  Expr residue;  // what rounding left of the mean, which matters when the spread is tiny
  Expr scale;    // the reciprocal of the deviation

  [[nodiscard]] RuleResults with_statistics() const { return {y, centre + residue, scale}; }
};

Normalized standardize(const Expr& x, const DimSet& dims, const Expr& epsilon) {
  const Expr centre = mean(x, dims);
  const Expr deviation = x - centre;
  const Expr squares = mean(deviation * deviation, dims);
  const Expr residue = mean(deviation, dims);
  const Expr scale = 1 / sqrt(maximum(squares - (residue * residue), 0) + epsilon);
  return {(copy_of(x) - centre - residue) * scale, centre, residue, scale};
}

Normalized layer_norm(RuleCall& op) {
  const Expr x = op.floating(0);
  Normalized norm =
      standardize(x, trailing_dims(op.integers(1).size(), x.rank()), op.value(4, x.dtype()));
  if (op.has(2)) norm.y = norm.y * op.value(2, x.dtype());
  if (op.has(3)) norm.y = norm.y + op.value(3, x.dtype());
  return norm;
}

Expr rms_norm(RuleCall& op) {
  const Expr x = op.floating(0);
  const Expr epsilon =
      op.has(3) ? op.value(3, x.dtype())
                : x.constant(x.dtype() == DType::kFloat32 ? std::numeric_limits<float>::epsilon()
                                                          : std::numeric_limits<double>::epsilon());
  Expr y = x * (1 / sqrt(mean(x * x, trailing_dims(op.integers(1).size(), x.rank())) + epsilon));
  if (!op.has(2)) return y;
  require(op.tensor(2).dtype() == op.tensor(0).dtype());  // otherwise eager warns
  return y * op.value(2, x.dtype());
}

// The bias follows the weight.
Normalized group_norm(RuleCall& op, size_t groups_at, size_t weight_at, size_t epsilon_at) {
  const Expr x = op.floating(0);
  const int64_t groups = op.integer(groups_at);
  Shape sizes = x.sizes();
  Shape strides = x.view().strides;
  sizes[1] = floor_div(sizes[1], groups);
  strides.insert(strides.begin() + 1, strides[1] * sizes[1]);
  sizes.insert(sizes.begin() + 1, groups);
  const DimSet dims = trailing_dims(x.rank() - 1, x.rank() + 1);
  Normalized norm = standardize(x.restrided(sizes, strides), dims, op.value(epsilon_at, x.dtype()));
  const auto per_channel = [&](size_t position) {
    return op.value(position, x.dtype()).along(1, x.rank());
  };
  norm.y = norm.y.reshape(x.sizes());
  if (op.has(weight_at)) norm.y = norm.y * per_channel(weight_at);
  if (op.has(weight_at + 1)) norm.y = norm.y + per_channel(weight_at + 1);
  return norm;
}

// It is told the numbers of samples and channels, which need not be the tensor's.
RuleResults native_group_norm(RuleCall& op) {
  const Shape sizes = op.floating(0).sizes();
  require(sizes.size() >= 2 && sizes[0] == op.size(3) && sizes[1] == op.size(4));
  return group_norm(op, 6, 1, 7).with_statistics();
}

Expr batch_norm(RuleCall& op) {
  require(!op.flag(5));  // training updates the statistics
  const Expr x = op.floating(0);
  Expr scale = 1 / sqrt(op.value(4, x.dtype()) + op.value(7, x.dtype()));
  if (op.has(1)) scale = scale * op.value(1, x.dtype());
  const Expr moved = op.value(3, x.dtype()) * scale;
  const Expr shift = op.has(2) ? op.value(2, x.dtype()) - moved : -moved;
  return mul_add(x, scale.along(1, x.rank()), shift.along(1, x.rank()));
}

struct Window {
  std::array<Size, 2> size;
  std::array<Size, 2> step;
  std::array<Size, 2> padding{0, 0};
  std::array<Size, 2> dilation{1, 1};
  bool may_overhang = false;  // the last one, past the padding
};

Window window_of(const RuleCall& op) {
  return {pair_of(op.integers(1)), pair_of(op.integers(op.integers(2).empty() ? 1 : 2)),
          pair_of(op.integers(3))};
}

// Combines the elements of each window over the last two dimensions.
Expr pool(Primitive combine, Expr x, const Window& window, const Shape& result_sizes, double fill) {
  const size_t first = x.rank() - 2;
  for (size_t i = 2; i-- > 0;) {
    const Size reach = ((result_sizes[first + i] - 1) * window.step[i]) +
                       ((window.size[i] - 1) * window.dilation[i]) + 1;
    const Size needed = reach - window.padding[i] - x.size(first + i);
    // Where the need varies, padding for the worst case serves every size.
    const Size after = needed.is_constant()
                           ? std::max<int64_t>(needed.hint(), 0)
                           : window.padding[i] + (window.may_overhang ? window.step[i] - 1 : 0);
    require(x.premises().rely_on(needed <= after));
    x = pad_with(x, first + i, window.padding[i], after, x.constant(fill));
  }
  Shape sizes = result_sizes;
  Shape strides = x.view().strides;
  for (size_t i = 0; i < 2; ++i) {
    sizes.push_back(window.size[i]);
    strides.push_back(x.stride(first + i) * window.dilation[i]);
    strides[first + i] *= window.step[i];
  }
  return reduce(combine, x.restrided(sizes, strides), trailing_dims(2, sizes.size()));
}

Expr average_windows(const Expr& x, const Window& window, const Shape& result_sizes) {
  const Expr total = pool(kAdd, x, window, result_sizes, 0);
  return total / total.number(window.size[0] * window.size[1]);
}

Expr max_pool(RuleCall& op) {
  Window window = window_of(op);
  window.dilation = pair_of(op.integers(4));
  window.may_overhang = op.flag(5);
  return pool(kMax, op.floating(0), window, op.result_sizes(),
              -std::numeric_limits<double>::infinity());
}

Expr average_pool(RuleCall& op) {
  const Window window = window_of(op);
  const bool is_padded = window.padding[0] != 0 || window.padding[1] != 0;
  require(!op.flag(4) && (op.flag(5) || !is_padded) && !op.has(6));  // one divisor for all
  return average_windows(op.floating(0), window, op.result_sizes());
}

Expr adaptive_average_pool(RuleCall& op) {
  const Expr x = op.floating(0);
  Window window{};
  for (size_t i = 0; i < 2; ++i) {
    const size_t dim = x.rank() - 2 + i;
    require(op.premises().favour(equal(floor_mod(x.size(dim), op.result_sizes()[dim]), Size(0))));
    window.size[i] = window.step[i] = floor_div(x.size(dim), op.result_sizes()[dim]);
  }
  return average_windows(x, window, op.result_sizes());
}

// Arguments: scores [rows, classes], labels, class weights, reduction, label to ignore.
Expr label_loss(RuleCall& op, bool takes_logits) {
  const Expr scores = op.tensor(0);
  const Expr labels = op.tensor(1);
  require(scores.rank() == 2 && labels.rank() == 1 && labels.dtype() == DType::kInt64);
  require(!op.has(2) && !is_half(scores.dtype()));
  const Expr counts = not_equal(labels, op.value(4, DType::kInt64));
  op.fail_if(counts & ((labels < 0) | (labels >= labels.number(scores.size(1)))));

  const std::array label{IndexedDim{labels, {scores.size(1), scores.stride(1)}}};
  Expr picked = gather(scores.restrided({scores.size(0)}, {scores.stride(0)}), label);
  if (takes_logits) {
    const auto [peak, log_total] = log_softmax_terms(scores, 1);
    picked = picked - peak.reshape(labels.sizes()) - log_total.reshape(labels.sizes());
  }
  Expr losses = where(counts, -picked, picked.constant(0));
  const auto reduction = static_cast<LossReduction>(op.integer(3));
  if (reduction == LossReduction::kNone) return losses;
  const Expr total = sum(losses, {true});
  return reduction == LossReduction::kSum ? total : total / sum(counts.to(total.dtype()), {true});
}

Expr cross_entropy(RuleCall& op) {
  require(op.is_constant(5, 0));  // no label smoothing
  return label_loss(op, true);
}

Rule distance_loss(Expr (*distance)(const Expr&)) {
  return [distance](RuleCall& op) {
    require(!is_half(op.result_dtype()));
    const Expr prediction = op.floating(0);
    Expr losses = distance(prediction - op.value(1, op.result_dtype()));
    const auto reduction = static_cast<LossReduction>(op.integer(2));
    if (reduction == LossReduction::kNone) return losses;
    const DimSet all(losses.rank(), true);
    return reduction == LossReduction::kSum ? sum(losses, all) : mean(losses, all);
  };
}

}  // namespace

std::array<Size, 2> pair_of(const Shape& values) {
  require(values.size() == 1 || values.size() == 2);
  return {values.front(), values.back()};
}

DimSet trailing_dims(size_t count, size_t rank) {
  DimSet dims(rank - count, false);
  dims.resize(rank, true);
  return dims;
}

RuleRows layer_rules() {
  return {
      {"softmax.int _softmax", softmax},
      {"log_softmax.int _log_softmax", log_softmax},
      {"layer_norm", [](RuleCall& op) { return layer_norm(op).y; }},
      {"native_layer_norm", [](RuleCall& op) { return layer_norm(op).with_statistics(); }},
      {"rms_norm", rms_norm},
      {"group_norm", [](RuleCall& op) { return group_norm(op, 1, 2, 4).y; }},
      {"native_group_norm", native_group_norm},
      {"batch_norm", batch_norm},
      {"max_pool2d", max_pool},
      {"avg_pool2d", average_pool},
      {"adaptive_avg_pool2d", adaptive_average_pool},
      {"cross_entropy_loss", cross_entropy},
      {"nll_loss nll_loss_nd", [](RuleCall& op) { return label_loss(op, false); }},
      {"mse_loss", distance_loss([](const Expr& error) { return error * error; })},
      {"l1_loss", distance_loss(abs)},
  };
}

}  // namespace framejit::ir
