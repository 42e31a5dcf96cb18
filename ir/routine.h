#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace framejit::ir {

// Float32 work for the CPU that loop nests do badly, and that the extension has code for. Operands
// are views of memory, the results first. One in brackets may be left out. The last dimension of
// every operand has stride 1, unless a note says otherwise.
struct Routine {
  enum class Kind : uint8_t {
    // result (batch..., M, N), left (batch..., rows..., depth...), right (batch..., K, N),
    // [addend (batch..., N)]. The rows of `left` count to M and its depth to K, with any strides.
    // Either of the last two dimensions of `right` has stride 1.
    kProduct,
    // The same, but column n of the result reads `left` n elements further on, as a depthwise
    // convolution does. The last dimension of `right` has stride 1.
    kProductByColumn,
    // result, log_totals, queries, keys, values, [mask]. Each is (batch, heads, length, width), and
    // heads of queries may share a head of keys and values. The mask is added to the scores.
    kAttention,
    // The gradients of queries, keys and values; then result's gradient, result, log_totals,
    // queries, keys, values, [mask].
    kAttentionBackward,
  };
  static constexpr size_t kMostDims = 4;  // of the batch, the rows and the depth, each

  Kind kind = Kind::kProduct;
  uint8_t row_rank = 0;
  bool is_causal = false;
  std::optional<float> scale;  // of the scores; by default, one over the root of the keys' width

  [[nodiscard]] size_t result_count() const {
    if (kind == Kind::kAttention) return 2;
    return kind == Kind::kAttentionBackward ? 3 : 1;
  }
};

}  // namespace framejit::ir
