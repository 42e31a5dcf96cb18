// Matrix products: as reductions when they are small, and otherwise by a routine.
#include "ir/rules/products.h"

#include <algorithm>
#include <array>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

// Multiply-adds up to which a reduction is fastest. With few rows there is no reuse to exploit, and
// a product that is larger still is a matter of reading the weights.
constexpr int64_t kSmallProduct = 1 << 16;
constexpr int64_t kSkinnyProduct = 1 << 22;
constexpr int64_t kSkinnyRows = 4;
constexpr int64_t kTinyMatrix = 64;  // elements, too few for the routine to get going
// The routine's vectors run along the columns, and it blocks for no cache beyond the second.
constexpr int64_t kFewestColumns = 4;
constexpr int64_t kLargestProduct = int64_t{1} << 33;

// A left factor is read once for each panel of columns, which is slow across so much memory.
constexpr int64_t kManyColumns = 256;
constexpr int64_t kFarApart = 1 << 19;

Shape batch_of(const Expr& matrices) {
  return {matrices.sizes().begin(), matrices.sizes().end() - 2};
}

Shape followed_by(Shape sizes, std::initializer_list<Size> more) {
  sizes.insert(sizes.end(), more);
  return sizes;
}

bool suits_reduction(const Expr& left, const Expr& right, const Size& count) {
  const Size& rows = left.size(left.rank() - 2);
  const Size matrix = right.size(right.rank() - 2) * right.sizes().back();
  if (suits_routines(right) && matrix.is_constant() && matrix.hint() <= kTinyMatrix) return true;
  const auto is_skinny = [&] {
    const std::array limits{rows <= kSkinnyRows,
                            count <= kSkinnyRows * element_count(right.sizes()),
                            count <= kSkinnyProduct};
    return !is_half(left.dtype()) && left.stride(left.rank() - 1) == 1 &&
           std::ranges::all_of(limits, &Condition::hint) &&
           std::ranges::all_of(
               limits, [&](const Condition& limit) { return left.premises().favour(limit); });
  };
  return (rows.is_constant() && is_skinny()) || left.premises().favour(count <= kSmallProduct) ||
         is_skinny();
}

Expr by_reduction(const Expr& left, const Expr& right) {
  const Expr rows = left.unsqueeze(left.rank() - 1);
  const Expr columns =
      right.transpose(right.rank() - 2, right.rank() - 1).unsqueeze(right.rank() - 2);
  const Expr terms = rows.widened() * columns.widened();
  return sum(terms, only_dim(terms.rank() - 1, terms.rank()))
      .reshape(Shape(terms.sizes().begin(), terms.sizes().end() - 1));
}

// `sizes` are the product's, and `bias` has one element for each column.
Expr by_routine(Expr left, const Expr& right, const std::optional<Expr>& bias, const Shape& sizes) {
  // One matrix for the whole batch makes it all rows of one product.
  const Shape whole_batch(sizes.begin(), sizes.end() - 2);
  const bool is_shared = element_count(batch_of(right)) == 1;
  const Shape batch = is_shared ? Shape{} : whole_batch;
  const Shape rows(sizes.begin() + std::ssize(batch), sizes.end() - 1);
  const Size depth = left.sizes().back();
  const Size& columns = sizes.back();
  require(std::max(batch.size(), rows.size()) <= Routine::kMostDims);
  require(element_count(rows) != 1);  // BLAS reads the matrix without packing it.
  const Expr matrices = (is_shared ? right.reshape({depth, columns}) : right);
  require(matrices.stride(matrices.rank() - 1) == 1 || matrices.stride(matrices.rank() - 2) == 1);
  if (columns.hint() >= kManyColumns && (depth * left.stride(left.rank() - 1)).hint() >= kFarApart)
    left = laid_out(left, contiguous_strides(left.sizes()));

  const Expr result = left.builder().routine_result(sizes, contiguous_strides(sizes));
  const Shape flat = followed_by(batch, {element_count(rows), columns});
  std::vector operands{result.restrided(flat, contiguous_strides(flat)),
                       left.expand(followed_by(whole_batch, {sizes[sizes.size() - 2], depth})),
                       matrices.expand(followed_by(batch, {depth, columns}))};
  if (bias) operands.push_back(bias->expand(followed_by(batch, {columns})));
  left.builder().run({.row_rank = static_cast<uint8_t>(rows.size())}, operands);
  return result;
}

// [..., M, K] by [..., K, N], with broadcast batches.
Expr matrix_product(const Expr& left, const Expr& right, const std::optional<Expr>& addend) {
  require(is_floating(left.dtype()) && left.dtype() == right.dtype());
  const Shape sizes = followed_by(broadcast_sizes(batch_of(left), batch_of(right)),
                                  {left.size(left.rank() - 2), right.sizes().back()});
  const Size count = element_count(sizes) * left.sizes().back();
  const auto plus_addend = [&](const Expr& product) {
    return addend ? product + *addend : product;
  };
  if (suits_reduction(left, right, count)) return plus_addend(by_reduction(left, right));
  require(suits_product_routine(right, count));
  const bool is_bias = addend && addend->sizes() == Shape{sizes.back()} && addend->stride(0) == 1;
  return is_bias ? by_routine(left, right, addend, sizes)
                 : plus_addend(by_routine(left, right, std::nullopt, sizes));
}

Expr linear(RuleCall& op) {
  require(op.tensor(1).rank() == 2);
  return matmul(op.tensor(0), op.tensor(1).transpose(0, 1),
                op.has(2) ? std::optional(op.value(2, op.result_dtype())) : std::nullopt);
}

Expr add_product(RuleCall& op) {
  require(op.is_constant(3, 1) && op.is_constant(4, 1));
  return matmul(op.tensor(1), op.tensor(2), op.value(0, op.result_dtype()));
}

Expr outer(RuleCall& op) {
  const Expr column = op.value(0, op.result_dtype()).unsqueeze(1);
  return column * op.value(1, op.result_dtype());
}

}  // namespace

Expr matmul(const Expr& left, const Expr& right, const std::optional<Expr>& addend) {
  require(left.rank() > 0 && right.rank() > 0);
  return matrix_product(left.rank() == 1 ? left.unsqueeze(0) : left,
                        right.rank() == 1 ? right.unsqueeze(1) : right, addend);
}

bool suits_product_routine(const Expr& right, const Size& multiply_adds) {
  // Either answer is right for any size, so the hints give it.
  return suits_routines(right) && right.sizes().back().hint() >= kFewestColumns &&
         multiply_adds.hint() <= kLargestProduct;
}

RuleRows product_rules() {
  return {
      {"matmul mm bmm mv dot", [](RuleCall& op) { return matmul(op.tensor(0), op.tensor(1)); }},
      {"linear", linear},
      {"addmm baddbmm", add_product},
      {"outer", outer},
  };
}

}  // namespace framejit::ir
