#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "ir/sizes/size.h"

namespace framejit::ir {

// Numbered as c10::ScalarType, so a cast converts. Types without a name here keep their number.
enum class DType : int8_t {
  kUInt8 = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kFloat32 = 6,
  kFloat64 = 7,
  kBool = 11,
  kBFloat16 = 15,
};

// Numbered as c10::DeviceType.
enum class DeviceKind : int8_t { kCpu = 0, kCuda = 1 };

struct Device {
  DeviceKind kind = DeviceKind::kCpu;
  int8_t index = -1;
  auto operator<=>(const Device&) const = default;

  [[nodiscard]] bool is_cuda() const { return kind == DeviceKind::kCuda; }
};

// Sizes or strides, in elements.
using Shape = std::vector<Size>;

// Numbered as c10::MemoryFormat.
enum class MemoryFormat : int8_t { kContiguous, kPreserve, kChannelsLast, kChannelsLast3d };

// What a trace knows about a strided tensor. Its address and storage offset vary between calls.
struct TensorType {
  DType dtype = DType::kFloat32;
  Device device;
  Shape sizes;
  Shape strides;
  bool requires_grad = false;
  bool operator==(const TensorType&) const = default;
};

template <typename T, typename Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

// Calls `visit` on each size and stride.
template <MaybeConst<TensorType> Type, typename Visit>
void for_each_size(Type& type, const Visit& visit) {
  for (auto& size : type.sizes) visit(size);
  for (auto& stride : type.strides) visit(stride);
}

}  // namespace framejit::ir
