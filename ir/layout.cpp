#include "ir/layout.h"

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>
#include <utility>

namespace framejit::ir {
namespace {

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int64_t bytes;
  bool is_floating;
};

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kFloat32, "f32", 4, true},
    {DType::kInt64, "i64", 8, false},
    {DType::kBool, "bool", 1, false},
    {DType::kFloat64, "f64", 8, true},
    {DType::kBFloat16, "bf16", 2, true},
    {DType::kFloat16, "f16", 2, true},
    {DType::kInt32, "i32", 4, false},
    {DType::kInt16, "i16", 2, false},
    {DType::kInt8, "i8", 1, false},
    {DType::kUInt8, "u8", 1, false},
});

const DTypeInfo& info(DType dtype) {
  const auto* row = std::ranges::find(kDTypes, dtype, &DTypeInfo::dtype);
  if (row == kDTypes.end()) throw std::logic_error("framejit: a dtype that kernels do not know");
  return *row;
}

}  // namespace

bool is_known(DType dtype) {
  return std::ranges::find(kDTypes, dtype, &DTypeInfo::dtype) != kDTypes.end();
}

std::string_view name_of(DType dtype) { return info(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* row = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  return row == kDTypes.end() ? std::nullopt : std::optional(row->dtype);
}

int64_t byte_size(DType dtype) { return info(dtype).bytes; }
bool is_floating(DType dtype) { return info(dtype).is_floating; }
bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
bool is_signed(DType dtype) { return dtype != DType::kUInt8 && dtype != DType::kBool; }

double largest_finite(DType dtype) {
  if (dtype == DType::kFloat16) return 65504;
  if (dtype == DType::kBFloat16) return 0x1.FEp127;
  return dtype == DType::kFloat32 ? std::numeric_limits<float>::max()
                                  : std::numeric_limits<double>::max();
}

std::vector<int64_t> hints_of(const Shape& shape) {
  std::vector<int64_t> hints(shape.size());
  std::ranges::transform(shape, hints.begin(), &Size::hint);
  return hints;
}

Size element_count(const Shape& sizes) {
  Size count = 1;
  for (const Size& size : sizes) count *= size;
  return count;
}

Shape contiguous_strides(const Shape& sizes) {
  Shape strides(sizes.size());
  Size stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = stride;
    if (sizes[dim] != 0) stride *= sizes[dim];
  }
  return strides;
}

Shape channels_last_strides(const Shape& sizes) {
  return {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]};
}

Size span_of(const Shape& sizes, const Shape& strides) {
  if (element_count(sizes) == 0) return 0;
  Size span = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) span += (sizes[dim] - 1) * strides[dim];
  return span;
}

bool has_distinct_elements(const Shape& sizes, const Shape& strides, Premises& premises) {
  std::vector<std::pair<int64_t, size_t>> by_stride;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != 0 && sizes[dim] != 1) by_stride.emplace_back(strides[dim].hint(), dim);
  }
  std::ranges::sort(by_stride);
  Size covered = 1;
  for (const auto& [hint, dim] : by_stride) {
    if (!premises.rely_on(strides[dim] >= covered)) return false;
    covered += (sizes[dim] - 1) * strides[dim];
  }
  return true;
}

bool is_dense(const Shape& sizes, const Shape& strides, Premises& premises) {
  return premises.rely_on_equal(span_of(sizes, strides), element_count(sizes)) &&
         has_distinct_elements(sizes, strides, premises);
}

}  // namespace framejit::ir
