// A block of queries at a time: its scores against all the keys that it sees, a softmax of each
// row in place, and a product with the values. Going back, the weights are computed again.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "runtime/routines/serial_product.h"

namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Floats greater_of(Floats a, Floats b) { return a > b ? a : b; }

// For x of at most about 0, or NaN. Weights below the normal range are 0.
Floats weight_of(Floats x) {
  constexpr float kLowest = -87.3F;
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves a biased exponent in the low bits
  constexpr float kLn2High = 355.0F / 512;     // short enough that its multiples are exact
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats rounded = (x * std::numbers::log2e_v<float>)+kRounder;
  const Floats exponent = rounded - kRounder;
  const Floats rest = x - (exponent * kLn2High) - (exponent * kLn2Low);
  Floats series = splat(1.0F / 5040);
#pragma GCC unroll 8
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F})
    series = (series * rest) + (1 / factorial);
  const auto power = reinterpret_cast<Floats>(reinterpret_cast<Unsigned>(rounded) << 23);
  return x < kLowest ? Floats{} : series * power;
}

Strided as_is(Rows<const float> matrix) { return {matrix.data, matrix.stride, 1}; }
Strided transposed(Rows<const float> matrix) { return {matrix.data, 1, matrix.stride}; }

struct Extents {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

void multiply_whole(const Strided& left, const Strided& right, Rows<const float> addend,
                    Rows<float> result, Extents sizes, float* scratch) {
  const Gathered gathered{
      left.data, {1, {sizes.rows}, {left.row_stride}}, {1, {sizes.depth}, {left.column_stride}}};
  multiply({gathered, right, addend, result, sizes.depth}, {0, sizes.rows}, {0, sizes.columns},
           scratch);
}

// Some queries, and their scores.
struct Block {
  Block(const Head& head, int64_t first, int64_t end, float* scratch)
      : head(head),
        first(first),
        count(std::min(kQueryBlock, end - first)),
        key_count(keys_seen_by(count - 1)),
        scores{scratch + kProductScratch, score_stride(key_count)} {
    multiply_whole(as_is(head.queries.from(first)), transposed(head.keys), {}, scores,
                   {count, key_count, head.key_width}, scratch);
  }

  [[nodiscard]] int64_t keys_seen_by(int64_t row) const {
    return head.is_causal ? std::min(head.key_count, first + row + 1) : head.key_count;
  }

  // Calls `visit` with the place and the value of each vector of the row's scaled, masked scores.
  template <typename Visit>
  void for_each_score(int64_t row, Visit visit) const {
    const int64_t seen = keys_seen_by(row);
    const float* const mask = head.mask.data != nullptr ? head.mask[first + row] : nullptr;
    const float scale = head.scale;
    float* const line = scores[row];
    for (int64_t key = 0, end = key_count; key < end; key += kLanes) {
      Floats score = load(line + key) * scale;
      if (mask != nullptr) score += load(mask + key, end - key);
      const auto lanes = static_cast<int32_t>(seen - key);
      visit(line + key, kLaneNumbers < lanes ? score : splat(-kInfinity));
    }
  }

  const Head& head;
  int64_t first;
  int64_t count;
  int64_t key_count;  // that the last query sees
  Rows<float> scores;
};

// Gives the greatest. As in eager, a query that sees no key gets zeros rather than NaN.
float mask_scores(const Block& block, int64_t row) {
  Floats peaks = splat(-kInfinity);
  block.for_each_score(row, [&](float* place, Floats score) {
    store(place, score);
    peaks = greater_of(score, peaks);
  });
  const float peak = fold(peaks, greater_of);
  return peak == -kInfinity ? 0 : peak;
}

// Gives their sum.
float make_weights(float* scores, int64_t count, float peak) {
  Floats totals{};
  for (int64_t key = 0; key < count; key += kLanes) {
    const Floats weights = weight_of(load(scores + key) - peak);
    store(scores + key, weights);
    totals += weights;
  }
  const float total = fold(totals, std::plus{});
  return total == 0 ? 1 : total;
}

void attend(const Head& head, Range queries, Rows<float> result, Rows<float> log_totals,
            float* scratch) {
  for (int64_t first = queries.begin; first < queries.end; first += kQueryBlock) {
    const Block block(head, first, queries.end, scratch);
    // A loop for each step, so that the processor overlaps the rows.
    std::array<float, kQueryBlock> peaks;
    std::array<float, kQueryBlock> totals;
    for (int64_t row = 0; row < block.count; ++row) peaks[row] = mask_scores(block, row);
    for (int64_t row = 0; row < block.count; ++row)
      totals[row] = make_weights(block.scores[row], block.key_count, peaks[row]);
    multiply_whole(as_is(block.scores), as_is(head.values), {}, result.from(first),
                   {block.count, head.value_width, block.key_count}, scratch);
    for (int64_t row = 0; row < block.count; ++row) {
      float* const line = result[first + row];
      const float share = 1 / totals[row];
      for (int64_t i = 0, end = head.value_width; i < end; i += kLanes)
        store(line + i, load(line + i, end - i) * share, end - i);
      *log_totals[first + row] = peaks[row] + std::log(totals[row]);
    }
  }
}

float dot(const float* a, const float* b, int64_t count) {
  Floats sums{};
  for (int64_t i = 0; i < count; i += kLanes)
    sums += load(a + i, count - i) * load(b + i, count - i);
  return fold(sums, std::plus{});
}

void attend_backward(const Head& head, Rows<const float> result, Rows<const float> log_totals,
                     const HeadGradients& gradients, float* scratch) {
  for (int64_t key = 0; key < head.key_count; ++key) {
    std::fill_n(gradients.of_keys[key], head.key_width, 0.0F);
    std::fill_n(gradients.of_values[key], head.value_width, 0.0F);
  }
  for (int64_t first = 0; first < head.query_count; first += kQueryBlock) {
    const Block block(head, first, head.query_count, scratch);
    const Rows<const float> of_result = gradients.of_result.from(first);
    const Rows<float> of_scores = block.scores.from(block.count);
    multiply_whole(as_is(of_result), transposed(head.values), {}, of_scores,
                   {block.count, block.key_count, head.value_width}, scratch);
    for (int64_t row = 0; row < block.count; ++row) {
      const float log_total = *log_totals[first + row];
      const float expected = dot(of_result[row], result[first + row], head.value_width);
      const int64_t distance = of_scores.data - block.scores.data;
      block.for_each_score(row, [=, scale = head.scale](float* place, Floats score) {
        const Floats weights = weight_of(score - log_total);
        store(place, weights);
        store(place + distance, weights * (load(place + distance) - expected) * scale);
      });
    }
    multiply_whole(transposed(block.scores), as_is(of_result), gradients.of_values,
                   gradients.of_values, {block.key_count, head.value_width, block.count}, scratch);
    multiply_whole(transposed(of_scores), as_is(head.queries.from(first)), gradients.of_keys,
                   gradients.of_keys, {block.key_count, head.key_width, block.count}, scratch);
    multiply_whole(as_is(of_scores), as_is(head.keys), {}, gradients.of_queries.from(first),
                   {block.count, head.key_width, block.key_count}, scratch);
  }
}

}  // namespace

const Serial kSerial{kLanes, multiply, multiply_by_column, attend, attend_backward};

}  // namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET
