#include "ir/autodiff/composites.h"

#include <algorithm>
#include <limits>

#include "ir/layout.h"
#include "ir/operator_table.h"

// An expansion calls `require` before it writes anything.
namespace framejit::ir::autodiff {
namespace {

using CompositeRow = OperatorRow<Value (*)(const Arguments&)>;

bool has_one_dtype(const Arguments& op, std::initializer_list<size_t> positions) {
  return std::ranges::all_of(positions, [&](size_t position) {
    return !op.has(position) || op.tensor(position).dtype() == op.result_type().dtype;
  });
}

// The second operand only lends its sizes or dtype, and gets no gradient.
Value without_model(const Arguments& op, std::string_view name, Actuals arguments) {
  require(op.tensor(0).type().device == op.result_type().device);
  return call(name, arguments, op.recorded().results).front();
}

Value reshape_as(const Arguments& op) {
  return without_model(op, "reshape", {op[0], op.result_type().sizes});
}

Value expand_as(const Arguments& op) {
  return without_model(op, "expand", {op[0], op.result_type().sizes, false});
}

Value type_as(const Arguments& op) {
  return without_model(op, "_to_copy",
                       {op[0], op.result_type().dtype, kNone, kNone, kNone, false, kNone});
}

// Eager copies a factor whose leading dimensions do not fold into one, and saves that copy.
bool folds(const Value& x, size_t kept_dims) {
  if (x.rank() <= kept_dims + 1) return true;
  const auto split = x.sizes().end() - static_cast<ptrdiff_t>(kept_dims);
  Shape sizes{element_count({x.sizes().begin(), split})};
  sizes.insert(sizes.end(), split, x.sizes().end());
  return x.can_view_as(sizes);
}

Value linear(const Arguments& op) {
  require(!folds(op.tensor(0), 1));
  return call("linear", {op.tensor(0).contiguous_copy(), op[1], op[2]}, op.result_type());
}

Value product(const Arguments& op) {
  const Value left = op.tensor(0);
  const Value right = op.tensor(1);
  const auto batch_of = [](const Shape& sizes) {
    return element_count({sizes.begin(), sizes.end() - 2});
  };
  const auto is_copied = [&](const Value& x) {
    if (right.rank() <= 2 || left.rank() <= 2) return !folds(x, 1);
    const Size batch = batch_of(x.sizes());
    return !folds(x, 2) || (batch != 1 && batch != batch_of(op.result_type().sizes));
  };
  require(is_copied(left) || is_copied(right));
  const auto factor = [&](const Value& x) { return is_copied(x) ? x.contiguous_copy() : x; };
  return call("matmul", {factor(left), factor(right)}, op.result_type());
}

Value layer_norm(const Arguments& op) {
  const Value x = op.tensor(0);
  require(has_one_dtype(op, {0, 2, 3}) && !is_half(x.dtype()));
  Shape rows = x.sizes();
  std::fill_n(rows.rbegin(), op.integers(1).size(), 1);
  const Result statistic{x.contiguous_type(rows)};
  return call("native_layer_norm", {x, op[1], op[2], op[3], op[4]},
              {{op.result_type()}, statistic, statistic})[0];
}

Value group_norm(const Arguments& op) {
  const Value x = op.tensor(0);
  require(has_one_dtype(op, {0, 2, 3}) && !is_half(x.dtype()) &&
          x.type().strides == contiguous_strides(x.sizes()) &&
          op.result_type().strides == x.type().strides);
  const Size positions = element_count({x.sizes().begin() + 2, x.sizes().end()});
  const Result statistic{x.contiguous_type({x.size(0), op.integer(1)})};
  return call("native_group_norm", {x, op[2], op[3], x.size(0), x.size(1), positions, op[1], op[4]},
              {{op.result_type()}, statistic, statistic})[0];
}

Value rms_norm(const Arguments& op) {
  const Value x = op.tensor(0);
  require(has_one_dtype(op, {0, 2}) && !is_half(x.dtype()) &&
          x.type().device.kind == DeviceKind::kCpu);
  const double epsilon = op.has(3)                      ? op.real(3)
                         : x.dtype() == DType::kFloat32 ? std::numeric_limits<float>::epsilon()
                                                        : std::numeric_limits<double>::epsilon();
  Shape rows = x.sizes();
  std::vector<size_t> dims;
  for (size_t dim = x.rank() - op.integers(1).size(); dim < x.rank(); ++dim) {
    dims.push_back(dim);
    rows[dim] = 1;
  }
  const Value mean_square =
      call("mean.dim", {pointwise("square", {x}), dims, true, kNone}, x.contiguous_type(rows));
  const Value scale = pointwise("rsqrt", {mean_square + epsilon});
  return op.has(2) ? call("mul.Tensor", {x * scale, op[2]}, op.result_type())
                   : call("mul.Tensor", {x, scale}, op.result_type());
}

Value batch_norm(const Arguments& op) {
  const Value x = op.tensor(0);
  require(op.flag(5) && has_one_dtype(op, {0, 1, 2, 3, 4}) && !is_half(x.dtype()));
  const Result statistic{x.contiguous_type({x.size(1)})};
  const Value y = call("native_batch_norm", {x, op[1], op[2], op[3], op[4], true, op[6], op[7]},
                       {{op.result_type()}, statistic, statistic})[0];
  y.writer().note_write(op[3]);
  y.writer().note_write(op[4]);
  return y;
}

Value max_pool(const Arguments& op) {
  TensorType positions = op.result_type();
  positions.dtype = DType::kInt64;
  return call("max_pool2d_with_indices", {op[0], op[1], op[2], op[3], op[4], op[5]},
              std::vector<Result>{{op.result_type()}, {positions}})[0];
}

Value cross_entropy(const Arguments& op) {
  const Value scores = op.tensor(0);
  require(scores.rank() == 2 && op.tensor(1).dtype() == DType::kInt64 && !op.has(2) &&
          op.is_constant(5, 0));
  const Value logs =
      call("log_softmax.int", {scores, 1, kNone}, scores.contiguous_type(scores.sizes()));
  const Value loss = call("nll_loss_nd", {logs, op[1], kNone, op[3], op[4]}, op.result_type());
  loss.writer().last_call().may_raise = true;
  return loss;
}

Value absolute_error(const Arguments& op) {
  const Value x = op.tensor(0);
  require(has_one_dtype(op, {0, 1}) && !is_half(x.dtype()));
  const auto reduction = static_cast<LossReduction>(op.integer(2));
  const Value error = x - op[1];
  if (reduction == LossReduction::kNone) return call("abs", {error}, op.result_type());
  return call(reduction == LossReduction::kMean ? "mean" : "sum",
              {pointwise("abs", {error}), kNone}, op.result_type());
}

// Draws as eager does on the CPU, but keeps a byte for each element instead of a float.
Value dropout(const Arguments& op) {
  const Value x = op.tensor(0);
  const double keep = 1 - op.real(1);
  require(op.flag(2) && keep > 0 && keep < 1 && !is_half(x.dtype()) &&
          x.type().device.kind == DeviceKind::kCpu &&
          x.type().strides == contiguous_strides(x.sizes()));
  GraphWriter& writer = x.writer();
  const TensorType type = x.contiguous_type(x.sizes());
  const Value noise = writer.call(
      "empty.memory_format",
      {x.sizes(), x.dtype(), kNone, Actual({type.device}, writer), kNone, kNone}, {{type}})[0];
  writer.call("bernoulli_.float", {noise, keep, kNone}, {{type, Alias{0, 0, true}}});
  writer.note_write(noise);
  writer.last_call().is_random = true;
  const double scale = x.dtype() == DType::kFloat32 ? 1 / static_cast<float>(keep) : 1 / keep;
  return call("mul.Tensor", {x * compare("ne", noise, 0), scale}, op.result_type());
}

bool suits_flash_attention(const Value& mask, const Value& query, const Value& key) {
  if (mask.type().requires_grad || (mask.rank() != 2 && mask.rank() != 4)) return false;
  const Shape scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  return (mask.dtype() == DType::kBool || mask.dtype() == query.dtype()) &&
         std::equal(mask.sizes().rbegin(), mask.sizes().rend(), scores.rbegin(),
                    [](const Size& size, const Size& full) { return size == full || size == 1; });
}

Actual additive_mask(const Arguments& op) {
  if (!op.has(3) || op.tensor(3).dtype() != DType::kBool) return op[3];
  const Value keeps = op.tensor(3);
  const Value lowest = op.tensor(0).new_full({}, -std::numeric_limits<double>::infinity());
  return zero_if(keeps, lowest);
}

// Only where eager is certain to choose the CPU's flash kernel.
Value attention(const Arguments& op) {
  const Value query = op.tensor(0);
  const Value key = op.tensor(1);
  require(query.type().device.kind == DeviceKind::kCpu && op.is_constant(4, 0));
  for (const Value& x : {query, key, op.tensor(2)}) {
    require(x.rank() == 4 && x.type().strides[3] == 1);
    require(x.size(0) == query.size(0) && x.size(1) == query.size(1) && x.size(3) == query.size(3));
  }
  require(!op.has(3) || suits_flash_attention(op.tensor(3), query, key));
  const Shape& sizes = query.sizes();
  const TensorType log_totals{widened(query.dtype()),
                              query.type().device,
                              {sizes[0], sizes[1], sizes[2]},
                              {sizes[1] * sizes[2], 1, sizes[1]}};
  return call("_scaled_dot_product_flash_attention_for_cpu",
              {query, key, op[2], 0.0, op[5], additive_mask(op), op[6]},
              std::vector<Result>{{op.result_type()}, {log_totals}})[0];
}

const OperatorTable<CompositeRow>& composite_table() {
  static const auto* const table = new OperatorTable<CompositeRow>({std::vector<CompositeRow>{
      {"view_as reshape_as", reshape_as},
      {"expand_as", expand_as},
      {"type_as", type_as},
      {"linear", linear},
      {"matmul", product},
      {"layer_norm", layer_norm},
      {"group_norm", group_norm},
      {"rms_norm", rms_norm},
      {"batch_norm", batch_norm},
      {"max_pool2d", max_pool},
      {"cross_entropy_loss", cross_entropy},
      {"l1_loss", absolute_error},
      {"dropout", dropout},
      {"scaled_dot_product_attention", attention},
  }});
  return *table;
}

}  // namespace

std::vector<std::string> composite_operators() { return composite_table().names(); }

std::optional<Value> expand_composite(const Arguments& arguments) {
  const CompositeRow* row = composite_table().find(arguments.recorded().name);
  if (row == nullptr) return std::nullopt;
  try {
    const TensorType& result = arguments.result_type();
    require(result.requires_grad && is_known(result.dtype) && element_count(result.sizes) != 0 &&
            element_count(arguments.tensor(0).sizes()) != 0);
    return row->rule(arguments);
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

}  // namespace framejit::ir::autodiff
