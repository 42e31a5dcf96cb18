#include "runtime/routines/launch.h"

#include <ATen/Parallel.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "codegen/host_target.h"
#include "runtime/routines/serial.h"

namespace framejit::runtime::routines {
namespace {

// Costs count multiply-adds of whole vectors.
constexpr int64_t kCostPerThread = 1 << 14;
constexpr int64_t kPackingInRows = 12;  // packing a matrix takes as long as multiplying so many
constexpr int64_t kSoftmaxInWidth = 24;

// An operand in one run.
struct View {
  float* data;
  c10::SmallVector<int64_t, 8> sizes;
  c10::SmallVector<int64_t, 8> strides;

  [[nodiscard]] Axis axis(size_t first, size_t end) const {
    Axis axis{.rank = static_cast<int>(end - first)};
    std::copy(&sizes[first], sizes.data() + end, axis.sizes.begin());
    std::copy(&strides[first], strides.data() + end, axis.strides.begin());
    return axis;
  }

  // `index` counts through the first `rank` dimensions.
  [[nodiscard]] float* item(size_t rank, int64_t index) const {
    float* item = data;
    for (size_t dim = rank; dim-- > 0; index /= sizes[dim])
      item += index % sizes[dim] * strides[dim];
    return item;
  }

  [[nodiscard]] Rows<float> head(int64_t index) const { return {item(2, index), strides[2]}; }
};
using Views = c10::ArrayRef<View>;

const Serial& serial() {
  return codegen::host_target().vector_bytes == 64 ? avx512::kSerial : avx2::kSerial;
}

// Each thread keeps the most that it has needed.
float* scratch(int64_t further_floats) {
  struct alignas(64) Line {
    std::array<float, kLineFloats> floats;
  };
  thread_local std::vector<Line> lines;
  const size_t count = parts_of(kProductScratch + further_floats, kLineFloats);
  if (lines.size() < count) lines.resize(count);
  return lines.front().floats.data();
}

int64_t threads_for(int64_t cost, int64_t tasks) {
  const int64_t useful = std::min(cost / kCostPerThread, tasks);
  return useful < 2 ? 1 : std::min<int64_t>(useful, at::get_num_threads());
}

template <typename Work>
void on_threads(int64_t threads, const Work& work) {
  if (threads == 1) return work(0);
  at::parallel_for(0, threads, 1, [&](int64_t thread, int64_t end) {
    for (; thread < end; ++thread) work(thread);
  });
}

Range share_of(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

// Calls `visit` with each matrix that has some of the rows, which count through all the matrices.
template <typename Visit>
void for_each_matrix(Range all_rows, int64_t rows, const Visit& visit) {
  for (int64_t index = all_rows.begin / rows; index * rows < all_rows.end; ++index) {
    const int64_t first = index * rows;
    const Range own{std::max<int64_t>(all_rows.begin - first, 0),
                    std::min(all_rows.end - first, rows)};
    if (own.begin < own.end) visit(index, own);
  }
}

// Threads that share columns each pack them, and threads that share rows each read them.
int64_t column_parts_for(int64_t threads, int64_t all_rows, int64_t rows, int64_t vectors) {
  int64_t best = 1;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t parts = 1; parts <= std::min(threads, vectors); ++parts) {
    const int64_t own_rows = parts_of(all_rows, threads / parts);
    const int64_t cost =
        (parts_of(vectors, parts) * (own_rows + (kPackingInRows * parts_of(own_rows, rows)))) +
        own_rows;
    if (cost < least_cost) std::tie(best, least_cost) = std::pair(parts, cost);
  }
  return best;
}

void multiply(const ir::Routine& routine, Views views) {
  const View& result = views[0];
  const View& left = views[1];
  const View& right = views[2];
  const size_t batch_rank = result.sizes.size() - 2;
  const size_t first_depth_dim = batch_rank + routine.row_rank;
  const int64_t count = c10::multiply_integers(result.sizes.begin(), result.sizes.end() - 2);
  const int64_t rows = result.sizes[batch_rank];
  const int64_t columns = result.sizes.back();
  const int64_t depth = right.sizes[batch_rank];
  const int64_t lanes = serial().lanes;
  const int64_t vectors = parts_of(columns, lanes);
  const int64_t threads =
      threads_for(count * (rows + kPackingInRows) * vectors * depth, count * rows * vectors);
  const int64_t column_parts = column_parts_for(threads, count * rows, rows, vectors);
  const int64_t row_parts = threads / column_parts;
  const auto run =
      routine.kind == ir::Routine::Kind::kProduct ? serial().multiply : serial().multiply_by_column;
  on_threads(row_parts * column_parts, [&](int64_t thread) {
    const Range own = share_of(vectors, thread % column_parts, column_parts);
    const Range own_columns{own.begin * lanes, std::min(own.end * lanes, columns)};
    const Range own_rows = share_of(count * rows, thread / column_parts, row_parts);
    for_each_matrix(own_rows, rows, [&](int64_t index, Range some_rows) {
      const Product product{
          {left.item(batch_rank, index), left.axis(batch_rank, first_depth_dim),
           left.axis(first_depth_dim, left.sizes.size())},
          {right.item(batch_rank, index), right.strides[batch_rank], right.strides.back()},
          {views.size() > 3 ? views[3].item(batch_rank, index) : nullptr},
          {result.item(batch_rank, index), result.strides[batch_rank]},
          depth};
      run(product, some_rows, own_columns, scratch(0));
    });
  });
}

// The operands that attention has in both directions: queries, keys, values and perhaps a mask.
struct Heads {
  const ir::Routine& routine;
  Views views;
  int64_t count = views[0].sizes[0] * views[0].sizes[1];
  int64_t query_count = views[0].sizes[2];
  int64_t key_count = views[1].sizes[2];

  Head operator[](int64_t index) const {
    const int64_t shared = index / (views[0].sizes[1] / views[1].sizes[1]);
    return {query_count,
            key_count,
            views[1].sizes[3],
            views[2].sizes[3],
            routine.scale.value_or(static_cast<float>(1 / std::sqrt(views[1].sizes[3]))),
            routine.is_causal,
            views[0].head(index),
            views[1].head(shared),
            views[2].head(shared),
            views.size() > 3 ? views[3].head(index) : Rows<float>{}};
  }

  [[nodiscard]] int64_t cost() const {
    return count * (query_count + kPackingInRows) * key_count *
           (views[1].sizes[3] + views[2].sizes[3] + kSoftmaxInWidth) / serial().lanes;
  }
  [[nodiscard]] int64_t score_floats() const { return kQueryBlock * score_stride(key_count); }
};

void attend(const ir::Routine& routine, Views views) {
  const Heads heads{routine, views.slice(2)};
  // Whole blocks, so that a query's sums do not depend on the number of threads.
  const int64_t blocks = parts_of(heads.query_count, kQueryBlock);
  const int64_t threads = threads_for(heads.cost(), heads.count * blocks);
  on_threads(threads, [&](int64_t thread) {
    for_each_matrix(
        share_of(heads.count * blocks, thread, threads), blocks, [&](int64_t index, Range own) {
          serial().attend(
              heads[index],
              {own.begin * kQueryBlock, std::min(own.end * kQueryBlock, heads.query_count)},
              views[0].head(index), views[1].head(index), scratch(heads.score_floats()));
        });
  });
}

void attend_backward(const ir::Routine& routine, Views views) {
  const Heads heads{routine, views.slice(6)};
  const int64_t threads = threads_for(2 * heads.cost(), heads.count);
  on_threads(threads, [&](int64_t thread) {
    for (auto [index, end] = share_of(heads.count, thread, threads); index < end; ++index) {
      serial().attend_backward(
          heads[index], views[4].head(index), views[5].head(index),
          {views[3].head(index), views[0].head(index), views[1].head(index), views[2].head(index)},
          scratch(2 * heads.score_floats()));
    }
  });
}

}  // namespace

Launch::Launch(const partition::Schedule::RunRoutine& step, const AddressNumbers& addresses,
               ir::SizeProgram& sizes)
    : routine_(step.routine) {
  for (const auto& [buffer, view] : step.operands) {
    operands_.push_back({addresses.at(buffer),
                         {view.offset, sizes},
                         {{.sizes = view.sizes, .strides = view.strides}, sizes}});
  }
}

void Launch::run(void* const* addresses, const int64_t* sizes) const {
  c10::SmallVector<View, 6> views;
  for (const auto& [address, offset, type] : operands_) {
    const Geometry geometry(type, sizes);
    views.push_back({static_cast<float*>(addresses[address]) + offset.in(sizes),
                     {geometry.sizes.begin(), geometry.sizes.end()},
                     {geometry.strides.begin(), geometry.strides.end()}});
  }
  switch (routine_.kind) {
    case ir::Routine::Kind::kProduct:
    case ir::Routine::Kind::kProductByColumn:
      return multiply(routine_, views);
    case ir::Routine::Kind::kAttention:
      return attend(routine_, views);
    case ir::Routine::Kind::kAttentionBackward:
      return attend_backward(routine_, views);
  }
}

}  // namespace framejit::runtime::routines
