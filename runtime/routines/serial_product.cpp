// A panel of the right factor is packed, and a tile of sums in registers goes down the rows. The
// left factor is read an element at a time, through tables of offsets, so it is never copied.
#include "runtime/routines/serial_product.h"

#include <algorithm>

namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kDepthBlock = 512;
constexpr int64_t kRowBlock = 1024;
// So few rows read the right factor too seldom to pay for a copy of it.
constexpr int64_t kFewRows = int64_t{3} * kTileRows;

struct Scratch {
  std::array<float, kDepthBlock * kTileVectors * kLanes> panel;
  std::array<int64_t, kRowBlock> row_offsets;
  std::array<int64_t, kDepthBlock> depth_offsets;
  std::array<int64_t, kDepthBlock> line_offsets;  // see `lines_of`
};
static_assert(sizeof(Scratch) <= kProductScratch * sizeof(float));

// Cuts the range into as few pieces as `most` allows, of nearly one length and in whole units.
template <typename Visit>
[[gnu::always_inline]] inline void for_each_piece(Range range, int64_t most, int64_t unit,
                                                  Visit visit) {
  const int64_t units = parts_of(range.end - range.begin, unit);
  const int64_t pieces = parts_of(units, most / unit);
  const int64_t shortest = units / pieces;
  const int64_t longer = units % pieces;
  for (int64_t piece = 0, begin = range.begin; piece < pieces; ++piece) {
    const int64_t length = (shortest + (piece < longer ? 1 : 0)) * unit;
    visit(begin, std::min(length, range.end - begin));
    begin += length;
  }
}

void list_offsets(const Axis& axis, int64_t first, int64_t count, int64_t* offsets) {
  const int last = axis.rank - 1;
  std::array<int64_t, ir::Routine::kMostDims> at{};
  int64_t offset = 0;
  for (int dim = last; dim >= 0 && first != 0; --dim) {
    at[dim] = first % axis.sizes[dim];
    first /= axis.sizes[dim];
    offset += at[dim] * axis.strides[dim];
  }
  for (const int64_t* const end = offsets + count; offsets != end;) {
    const int64_t run = std::min(end - offsets, axis.sizes[last] - at[last]);
    for (int64_t i = 0; i < run; ++i, offset += axis.strides[last]) *offsets++ = offset;
    at[last] += run;
    for (int dim = last; dim > 0 && at[dim] == axis.sizes[dim]; --dim) {
      offset += axis.strides[dim - 1] - (std::exchange(at[dim], 0) * axis.strides[dim]);
      ++at[dim - 1];
    }
  }
}

[[gnu::always_inline]] inline void pack_square(const Strided& from, int64_t depth, int64_t columns,
                                               Rows<float> to) {
  std::array<Floats, kLanes> square;
#pragma GCC unroll 16
  for (int column = 0; column < kLanes; ++column) {
    square[column] =
        column < columns ? load(from.data + (column * from.column_stride), depth) : Floats{};
  }
  transpose(square);
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) store(to[row], square[row]);
}

// Fills whole vectors, and whole squares of them.
void pack(const Strided& from, int64_t depth, int64_t columns, Rows<float> to) {
  if (from.column_stride == 1) {
    for (int64_t row = 0; row < depth; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes)
        store(to[row] + column,
              load(from.data + (row * from.row_stride) + column, columns - column));
    }
    return;
  }
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < depth; row += kLanes) {
      const Strided corner{from.data + (column * from.column_stride) + row, 1, from.column_stride};
      const Rows<float> target{to[row] + column, to.stride};
      if (depth - row >= kLanes && columns - column >= kLanes) {
        pack_square(corner, kLanes, kLanes, target);
      } else {
        pack_square(corner, depth - row, columns - column, target);
      }
    }
  }
}

// The cache lines of as many columns as a line has floats.
Axis lines_of(const Strided& matrix, int64_t depth) {
  if (matrix.column_stride == 1) return {1, {depth}, {matrix.row_stride}};
  return {2, {kLineFloats, parts_of(depth, kLineFloats)}, {matrix.column_stride, kLineFloats}};
}

// Some rows of a block, from `first_row` on.
struct Tile {
  const float* left;
  const Scratch* scratch;
  int64_t first_row;
  int64_t depth;
  int64_t columns;
  Rows<const float> right;
  Rows<const float> addend;
  Rows<float> result;
  const float* ahead;  // a part of the next panel, to fetch meanwhile

  [[nodiscard]] Tile narrowed(int64_t column, int64_t width, int64_t right_stride) const {
    Tile tile = *this;
    tile.columns = width;
    tile.right.data += column * right_stride;
    tile.result.data += column;
    if (addend.data != nullptr) tile.addend.data += column;
    return tile;
  }

  [[gnu::always_inline]] void finish(int64_t row, int64_t column, Floats sums,
                                     int64_t lanes) const {
    if (addend.data != nullptr) sums += load(addend[first_row + row] + column, lanes);
    store(result[first_row + row] + column, sums, lanes);
  }
};

template <int kRows, int kVectors>
void multiply_tile(const Tile& tile) {
  std::array<const float*, kRows> left;
  std::array<std::array<Floats, kVectors>, kRows> sums{};
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    left[row] = tile.left + tile.scratch->row_offsets[tile.first_row + row];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors * kLanes; i += kLineFloats)
      __builtin_prefetch(tile.result[tile.first_row + row] + i, 1);
  }
  const float* right = tile.right.data;
  int64_t step = 0;
  do {
    __builtin_prefetch(tile.ahead + tile.scratch->line_offsets[step], 0, 2);
    std::array<Floats, kVectors> factors;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) factors[i] = load(right + (i * kLanes));
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(left[row][tile.scratch->depth_offsets[step]]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[row][i] += factor * factors[i];
    }
    right += tile.right.stride;
  } while (++step != tile.depth);

  const Tile own = tile;  // which the stores are known to leave alone
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i)
      own.finish(row, i * kLanes, sums[row][i],
                 i + 1 < kVectors ? kLanes : own.columns - (i * kLanes));
  }
}

// At most one vector wide.
template <int kRows>
void multiply_tile_by_column(const Tile& tile) {
  std::array<const float*, kRows> left;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row)
    left[row] = tile.left + tile.scratch->row_offsets[tile.first_row + row];
  const Tile own = tile;
  std::array<Floats, kRows> sums{};
  for (int64_t step = 0; step < own.depth; ++step) {
    const Floats factors = load(own.right[step], own.columns);
    const int64_t offset = own.scratch->depth_offsets[step];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row)
      sums[row] += load(left[row] + offset, own.columns) * factors;
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) own.finish(row, 0, sums[row], own.columns);
}

constexpr auto kTiles = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_tile<(kIndex % kTileRows) + 1, (kIndex / kTileRows) + 1>...};
}(std::make_integer_sequence<int, kTileRows * kTileVectors>{});

constexpr auto kTilesByColumn = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_tile_by_column<kIndex + 1>...};
}(std::make_integer_sequence<int, kTileRows>{});

// Calls `visit` with each part of the product that the tables of offsets have room for, and the
// number of its rows. The parts after the first in depth add to the result.
template <typename Visit>
void for_each_block(const Product& product, Range rows, Scratch& scratch, Visit visit) {
  for_each_piece(rows, kRowBlock, 1, [&](int64_t first_row, int64_t row_count) {
    list_offsets(product.left.rows, first_row, row_count, scratch.row_offsets.data());
    for_each_piece({0, product.depth}, kDepthBlock, kLanes, [&](int64_t first, int64_t depth) {
      list_offsets(product.left.columns, first, depth, scratch.depth_offsets.data());
      Tile block{.left = product.left.data,
                 .scratch = &scratch,
                 .depth = depth,
                 .right = Rows{product.right.data, product.right.row_stride}.from(first),
                 .addend = product.addend.from(first_row),
                 .result = product.result.from(first_row)};
      if (first != 0) block.addend = block.result;
      visit(block, row_count);
    });
  });
}

}  // namespace

void multiply(const Product& product, Range rows, Range columns, float* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const int64_t row_stride = product.right.row_stride;
  const int64_t column_stride = product.right.column_stride;
  for_each_block(product, rows, scratch, [&](const Tile& block, int64_t row_count) {
    list_offsets(lines_of(product.right, block.depth), 0, block.depth, scratch.line_offsets.data());
    for_each_piece(columns, kTileVectors * kLanes, kLanes, [&](int64_t column, int64_t width) {
      const int64_t vectors = parts_of(width, kLanes);
      Tile tile = block.narrowed(column, width, column_stride);
      const float* const next = column + width < columns.end
                                    ? tile.right.data + (width * column_stride)
                                    : block.right[block.depth] + (columns.begin * column_stride);
      if (column_stride != 1 || width % kLanes != 0 || row_count > kFewRows) {
        const Rows<float> panel{scratch.panel.data(), vectors * kLanes};
        pack({tile.right.data, row_stride, column_stride}, tile.depth, width, panel);
        tile.right = panel;
      }
      int64_t fetched = 0;
      for_each_piece({0, row_count}, kTileRows, 1, [&](int64_t row, int64_t height) {
        tile.first_row = row;
        tile.ahead = next + (std::min(fetched, width - 1) * column_stride);
        fetched += kLineFloats;
        kTiles[((vectors - 1) * kTileRows) + height - 1](tile);
      });
    });
  });
}

void multiply_by_column(const Product& product, Range rows, Range columns, float* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  for_each_block(product, rows, scratch, [&](const Tile& block, int64_t row_count) {
    // Overlapping windows of one vector's columns stay in the first cache.
    for_each_piece(columns, kLanes, kLanes, [&](int64_t column, int64_t width) {
      Tile tile = block.narrowed(column, width, 1);
      tile.left += column;
      for_each_piece({0, row_count}, kTileRows, 1, [&](int64_t row, int64_t height) {
        tile.first_row = row;
        kTilesByColumn[height - 1](tile);
      });
    });
  });
}

}  // namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET
