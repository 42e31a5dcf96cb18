#include "runtime/preconditions.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "ir/layout.h"
#include "runtime/workspace.h"

namespace framejit::runtime {
namespace {

// With more written inputs than this, sorting beats comparing every pair.
constexpr size_t kMostPairwise = 6;

struct Bytes {
  uintptr_t begin;
  uintptr_t end;
  bool is_written;
};

}  // namespace

Preconditions::Preconditions(const ir::Graph& graph, const partition::Schedule& schedule,
                             ir::SizeProgram& sizes)
    : leaves_memory_undefined_(schedule.leaves_memory_undefined),
      scatters_in_any_order_(schedule.scatters_in_any_order) {
  for (const auto [input, dtype] : schedule.number_ranges) {
    const auto kind = std::get<ir::NumberKind>(graph.inputs[input]);
    if (dtype == ir::DType::kFloat64 || dtype == ir::DType::kBool ||
        (dtype == ir::DType::kInt64 && kind == ir::NumberKind::kInt)) {
      continue;
    }
    if (is_floating(dtype)) {
      numbers_.push_back({input, kind, -largest_finite(dtype), largest_finite(dtype), true});
    } else {
      const double count = std::ldexp(1, static_cast<int>(8 * byte_size(dtype)));
      const double lowest = is_signed(dtype) ? -count / 2 : 0;
      numbers_.push_back(
          {input, kind, lowest, std::floor(std::nextafter(lowest + count, 0)), false});
    }
  }
  if (schedule.written_inputs.empty()) return;
  for (ir::GraphValue input = 0; input < graph.inputs.size(); ++input) {
    const auto* type = std::get_if<ir::TensorType>(&graph.inputs[input]);
    // CUDA shares the host's address space. Other devices' tensors are only used by calls, which
    // keep their order.
    if (type == nullptr || (type->device.kind != ir::DeviceKind::kCpu && !type->device.is_cuda()) ||
        ir::element_count(type->sizes) == 0) {
      continue;
    }
    extents_.push_back({input,
                        {ir::span_of(type->sizes, type->strides), sizes},
                        std::ranges::binary_search(schedule.written_inputs, input)});
  }
  written_count_ =
      std::ranges::stable_partition(extents_, &Extent::is_written).begin() - extents_.begin();
}

bool Preconditions::hold(const GraphInput* inputs, const int64_t* sizes) const {
  if (leaves_memory_undefined_ && at::globalContext().deterministicAlgorithms() &&
      at::globalContext().deterministicFillUninitializedMemory()) {
    return false;
  }
  if (scatters_in_any_order_ && at::globalContext().deterministicAlgorithms()) return false;
  for (const NumberLimits& limits : numbers_) {
    const GraphInput& input = inputs[limits.input];
    const double value =
        limits.kind == ir::NumberKind::kInt ? static_cast<double>(input.integer) : input.real;
    const bool fits = std::isfinite(value) ? value >= limits.lowest && value <= limits.highest
                                           : limits.allows_non_finite;
    if (!fits) return false;
  }
  return writes_overlap_nothing(inputs, sizes);
}

bool Preconditions::writes_overlap_nothing(const GraphInput* inputs, const int64_t* sizes) const {
  const Workspace memory(extents_.size() * sizeof(Bytes));
  const std::span ranges(reinterpret_cast<Bytes*>(memory.data()), extents_.size());
  auto next = ranges.begin();

  for (const Extent& extent : extents_) {
    const at::Tensor& tensor = *inputs[extent.input].tensor;
    const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    *next++ = {begin, begin + (extent.elements.in(sizes)*tensor.itemsize()), extent.is_written};
  }
  if (written_count_ <= kMostPairwise) {
    for (size_t written = 0; written < written_count_; ++written) {
      for (size_t other = written + 1; other < ranges.size(); ++other) {
        if (ranges[written].begin < ranges[other].end &&
            ranges[other].begin < ranges[written].end) {
          return false;
        }
      }
    }
    return true;
  }
  std::ranges::sort(ranges, {}, &Bytes::begin);
  uintptr_t any_end = 0;
  uintptr_t written_end = 0;
  for (const Bytes& range : ranges) {
    if (range.begin < (range.is_written ? any_end : written_end)) return false;
    any_end = std::max(any_end, range.end);
    if (range.is_written) written_end = range.end;
  }
  return true;
}

}  // namespace framejit::runtime
