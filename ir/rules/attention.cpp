// Scaled dot-product attention, by routines.
#include <limits>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

// The routines keep the scores of a block of queries against all keys in the second cache.
constexpr int64_t kMostKeys = 2048;

// Where an overload has its arguments. Keys and values follow the queries.
struct Positions {
  size_t queries;
  size_t mask;
  size_t dropout;
  size_t is_causal;
  size_t scale;
};

Expr with_adjacent_columns(const Expr& heads) {
  require(heads.rank() == 4 && suits_routines(heads));
  const bool is_ready = heads.stride(3) == 1 || heads.size(3) == 1;
  return is_ready ? heads : laid_out(heads, contiguous_strides(heads.sizes()));
}

Expr additive_mask(const Expr& mask, const Shape& scores) {
  require(mask.rank() >= 2 && mask.rank() <= 4 &&
          mask.premises().rely_on_equal(mask.sizes().back(), scores.back()));
  // Each element of a mask that was expanded is converted once.
  Shape sizes(4 - mask.rank(), 1);
  Shape strides(sizes.size(), 0);
  for (size_t dim = 0; dim < mask.rank(); ++dim) {
    sizes.push_back(mask.stride(dim) == 0 && dim + 1 < mask.rank() ? 1 : mask.size(dim));
    strides.push_back(mask.stride(dim));
  }
  Expr distinct = mask.restrided(sizes, strides);
  if (mask.dtype() == DType::kBool) {
    const Expr zero = mask.builder().real(0, DType::kFloat32);
    distinct = where(distinct, zero, zero.constant(-std::numeric_limits<double>::infinity()));
  }
  return with_adjacent_columns(distinct).expand(scores);
}

Expr result_in_recorded_layout(const RuleCall& op, size_t position) {
  const TensorType& type = *op.recorded().results[position].type;
  require(type.sizes.size() == 3 || type.strides.back() == 1);
  return op.builder().routine_result(type.sizes, type.strides);
}

// `operands` are those that come before the queries.
void run(Routine::Kind kind, std::vector<Expr> operands, const RuleCall& op, const Positions& at) {
  const Expr queries = with_adjacent_columns(op.tensor(at.queries));
  const Expr keys = with_adjacent_columns(op.tensor(at.queries + 1));
  const Expr values = with_adjacent_columns(op.tensor(at.queries + 2));
  const auto agree = [&](const Expr& a, const Expr& b, size_t dim) {
    return op.premises().rely_on_equal(a.size(dim), b.size(dim));
  };
  require(op.is_constant(at.dropout, 0) && keys.size(2).hint() <= kMostKeys);
  require(agree(queries, keys, 0) && agree(queries, keys, 3) && agree(keys, values, 0) &&
          agree(keys, values, 1) && agree(keys, values, 2));
  require(agree(queries, keys, 1) ||
          (kind == Routine::Kind::kAttention && divide_exactly(queries.size(1), keys.size(1))));

  operands.insert(operands.end(), {queries, keys, values});
  if (op.has(at.mask)) {
    operands.push_back(additive_mask(
        op.tensor(at.mask), {queries.size(0), queries.size(1), queries.size(2), keys.size(2)}));
  }
  Routine routine{.kind = kind, .is_causal = op.flag(at.is_causal)};
  if (op.has(at.scale)) routine.scale = static_cast<float>(op.real(at.scale));
  op.builder().run(routine, operands);
}

Expr attention(RuleCall& op) {
  require(op.result_sizes().size() == 4);
  const Shape rows(op.result_sizes().begin(), op.result_sizes().end() - 1);
  Expr result = result_in_recorded_layout(op, 0);
  const Expr log_totals = op.builder().routine_result(rows, contiguous_strides(rows));
  run(Routine::Kind::kAttention, {result, log_totals.unsqueeze(3)}, op, {0, 3, 4, 5, 6});
  return result;
}

RuleResults attention_for_training(RuleCall& op) {
  const Expr result = result_in_recorded_layout(op, 0);
  const Expr log_totals = result_in_recorded_layout(op, 1);
  run(Routine::Kind::kAttention, {result, log_totals.unsqueeze(3)}, op, {0, 5, 3, 4, 6});
  return {result, log_totals};
}

RuleResults attention_backward(RuleCall& op) {
  const Expr of_queries = result_in_recorded_layout(op, 0);
  const Expr of_keys = result_in_recorded_layout(op, 1);
  const Expr of_values = result_in_recorded_layout(op, 2);
  run(Routine::Kind::kAttentionBackward,
      {of_queries, of_keys, of_values, with_adjacent_columns(op.tensor(0)),
       with_adjacent_columns(op.tensor(4)), with_adjacent_columns(op.tensor(5).unsqueeze(3))},
      op, {1, 8, 6, 7, 9});
  return {of_queries, of_keys, of_values};
}

}  // namespace

RuleRows attention_rules() {
  return {
      {"scaled_dot_product_attention", attention},
      {"_scaled_dot_product_flash_attention_for_cpu", attention_for_training},
      {"_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward},
  };
}

}  // namespace framejit::ir
