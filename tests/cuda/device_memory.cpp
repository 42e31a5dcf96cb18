#include "tests/cuda/device_memory.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "tests/cuda/driver_double.h"

namespace framejit::simulator {
namespace {

constexpr size_t kGuardBytes = 256;  // and the alignment
constexpr size_t kLeftUntouched = size_t{1}
                                  << 31;  // for tests of addresses, which use little of it

struct Allocation {
  size_t bytes;
  int device;
};

// Never destroyed, since tensors may outlive this library's statics.
std::mutex& mutex = *new std::mutex;
std::map<uint64_t, Allocation>& allocations = *new std::map<uint64_t, Allocation>;

class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = bytes == 0 ? nullptr : double_allocate(bytes, kAnyDevice);
    return {memory, memory, double_free, c10::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return double_free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

std::vector<Region> regions_for(std::span<const uint64_t> parameters, int device) {
  const std::scoped_lock lock(mutex);
  std::vector<Region> regions;
  for (const uint64_t parameter : parameters) {
    const auto after = allocations.upper_bound(parameter);
    if (after == allocations.begin()) continue;
    const auto& [begin, allocation] = *std::prev(after);
    if (parameter < begin + allocation.bytes &&
        (allocation.device == kAnyDevice || allocation.device == device)) {
      regions.push_back({begin, begin + allocation.bytes});
    }
  }
  return regions;
}

}  // namespace framejit::simulator

using namespace framejit::simulator;

void* double_allocate(size_t bytes, int device) {
  auto* memory =
      static_cast<std::byte*>(::operator new(bytes + kGuardBytes, std::align_val_t{kGuardBytes}));
  if (bytes < kLeftUntouched) std::memset(memory, 0xff, bytes + kGuardBytes);
  const std::scoped_lock lock(mutex);
  allocations[reinterpret_cast<uint64_t>(memory)] = {bytes, device};
  return memory;
}

void double_free(void* memory) {
  {
    const std::scoped_lock lock(mutex);
    allocations.erase(reinterpret_cast<uint64_t>(memory));
  }
  ::operator delete(memory, std::align_val_t{kGuardBytes});
}

void double_serve_cpu_tensors(bool is_on) {
  static auto* const allocator = new TensorAllocator;
  c10::SetCPUAllocator(is_on ? allocator : c10::GetDefaultCPUAllocator());
}
