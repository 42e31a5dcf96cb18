#pragma once

#include <array>
#include <cstdint>

#include "ir/routine.h"

// Float32 routines as one thread runs them. They are compiled with the extension, once for each
// width of vector, so a graph that uses them waits for no compiler. No size may be zero.
namespace framejit::runtime::routines {

constexpr int64_t kLineFloats = 16;  // in a cache line

constexpr int64_t parts_of(int64_t count, int64_t part) { return (count + part - 1) / part; }

// Several dimensions that are counted through as one, the last fastest.
struct Axis {
  int rank = 1;
  std::array<int64_t, ir::Routine::kMostDims> sizes{1};
  std::array<int64_t, ir::Routine::kMostDims> strides{0};
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// A matrix whose elements may lie anywhere, as the windows of a convolution do.
struct Gathered {
  const float* data;
  Axis rows;
  Axis columns;
};

struct Strided {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
};

// A matrix whose columns are adjacent.
template <typename Element>
struct Rows {
  Element* data = nullptr;
  int64_t stride = 0;

  Element* operator[](int64_t row) const { return data + (row * stride); }
  [[nodiscard]] Rows from(int64_t row) const { return {(*this)[row], stride}; }
  operator Rows<const Element>() const { return {data, stride}; }  // NOLINT(*-explicit-*)
};

// result = left * right + addend. The addend may be absent, or be the result.
struct Product {
  Gathered left;
  Strided right;
  Rows<const float> addend;
  Rows<float> result;
  int64_t depth;
};

// One head of scaled dot-product attention.
struct Head {
  int64_t query_count;
  int64_t key_count;
  int64_t key_width;
  int64_t value_width;
  float scale;
  bool is_causal;
  Rows<const float> queries;
  Rows<const float> keys;
  Rows<const float> values;
  Rows<const float> mask;  // added to the scores, if present
};

struct HeadGradients {
  Rows<const float> of_result;
  Rows<float> of_queries;
  Rows<float> of_keys;
  Rows<float> of_values;
};

// Floats, aligned to a cache line, that every routine needs at the start of `scratch`.
constexpr int64_t kProductScratch = 37 << 10;
// Attention works on so many queries at a time. Going forward it needs a further `score_stride`
// floats for each, and going back twice that.
constexpr int64_t kQueryBlock = 48;
constexpr int64_t score_stride(int64_t key_count) {
  return (parts_of(key_count, kLineFloats) | 1) * kLineFloats;  // odd, to use all sets of a cache
}

struct Serial {
  int64_t lanes;
  void (*multiply)(const Product& product, Range rows, Range columns, float* scratch);
  void (*multiply_by_column)(const Product& product, Range rows, Range columns, float* scratch);
  // `log_totals` gets the logarithm of each softmax's denominator.
  void (*attend)(const Head& head, Range queries, Rows<float> result, Rows<float> log_totals,
                 float* scratch);
  void (*attend_backward)(const Head& head, Rows<const float> result, Rows<const float> log_totals,
                          const HeadGradients& gradients, float* scratch);
};

namespace avx2 {
extern const Serial kSerial;
}
namespace avx512 {
extern const Serial kSerial;
}

}  // namespace framejit::runtime::routines
